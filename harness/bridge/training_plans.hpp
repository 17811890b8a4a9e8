#pragma once

// A plan is a case with every value filled in, as the worker's plan.py reads it. So Python draws nothing.

#include <cstddef>
#include <stridecheck/suites/components/embedding_values.hpp>
#include <stridecheck/suites/training/calls.hpp>
#include <stridecheck/suites/training/starting_values.hpp>
#include <utility>
#include <vector>

#include "numbers.hpp"

namespace stridecheck::program {

inline Json call_json(const TrainingCase& drawn, const detail::LayerCall& call) {
  const Dtype dtype = detail::dtype_in(drawn, drawn.layers[call.layer]);
  Json json{{"layer", call.layer}};
  if (call.input.defined()) json["x"] = rows_json(call.input);
  if (call.source) json["source"] = *call.source;
  if (call.input.defined() && !is_floating(call.input.dtype())) {
    json["dtype"] = "int64";
  } else if (call.input.defined() || call.source) {
    json["dtype"] = name(call.has_wrong_dtype ? detail::another_dtype(dtype) : dtype);
  }
  if (call.weighting.defined()) json["weighting"] = flat_json(call.weighting);
  if (call.labels.defined()) json["labels"] = flat_json(call.labels);
  if (call.spike) json["spike"] = {call.spike->element, detail::number_text(call.spike->value)};
  return json;
}

/// By the number of updates made so far.
inline std::vector<double> rate_factors(const TrainingCase& drawn) {
  std::vector<double> factors;
  for (int updates = 0; updates <= std::ssize(drawn.steps); ++updates) factors.push_back(drawn.rate_factor(updates));
  return factors;
}

inline void add_mesh(Json& json, const TrainingCase& drawn) {
  const Mesh mesh = drawn.mesh.value_or(Mesh{.dp = drawn.world});
  json["mesh"] = detail::write_value(mesh);
  json["mesh"]["dp"] = mesh.dp;
  for (int rank = 0; rank < drawn.world; ++rank) json["data_indices"].push_back(mesh.data_index(rank));
  for (int step = 0; step < std::ssize(drawn.steps); ++step) json["worlds"].push_back(detail::world_at(drawn, step));
}

/// The keys of a plan that do not describe the model. `batch_json(batch)` is what the model is called with.
template <class BatchJson>
Json recipe_json(const TrainingCase& drawn, Device device, BatchJson batch_json) {
  const Json members = detail::write_every_member(drawn);
  Json json{{"device", name(device)},
            {"options", drawn.engine},
            {"scaling", drawn.scaling ? detail::write_every_member(*drawn.scaling) : Json()},
            {"unused_gradient_is_zero", detail::spec_of(drawn).unused_gradient_is_zero},
            {"scale_grows_late", detail::spec_of(drawn).scale_grows_late},
            {"resume_after", drawn.resume ? Json(drawn.resume->after_steps) : Json()}};
  for (const char* key : {"world", "seed", "dtype", "master_weights", "optimizer", "momentum", "weight_decay",
                          "epsilon", "clip", "accumulation", "accumulation_dtype", "communication_dtype"}) {
    json[key] = members.at(key);
  }
  for (int group = 0; group < drawn.groups; ++group) json["learning_rates"].push_back(drawn.learning_rate_of(group));
  json["rate_factors"] = rate_factors(drawn);
  add_mesh(json, drawn);
  for (const Batch& batch : detail::all_batches(drawn))
    json["steps"][static_cast<std::size_t>(batch.step)][static_cast<std::size_t>(batch.rank)].push_back(
        batch_json(batch));
  return json;
}

/// Each tensor's values for each rank, and last for a model that is about to load a checkpoint.
inline Json tensors_json(const TrainingCase& drawn, const std::vector<detail::Place>& places) {
  Json tensors = Json::array();
  for (const detail::StartingTensor& tensor : detail::starting_tensors(drawn, 0)) {
    const Layout& layout = tensor.layout;
    const char* role = places[tensor.place].spec.frozen ? "frozen" : "trained";
    if (tensor.is_buffer) role = tensor.name == detail::float32_buffer_name ? "spare buffer" : "buffer";
    tensors.push_back({{"shape", layout.shape},
                       {"dtype", name(tensor.dtype)},
                       {"strides", layout == Layout::contiguous(layout.shape) ? Json() : Json(layout.strides)},
                       {"offset", layout.offset},
                       {"role", role}});
  }
  const auto add_start = [&](int start) {
    for (std::size_t index = 0; const detail::StartingTensor& tensor : detail::starting_tensors(drawn, start))
      tensors[index++]["starts"].push_back(flat_json(tensor.elements()));
  };
  for (int rank = 0; rank < drawn.world; ++rank) add_start(detail::start_of_rank(drawn, rank));
  add_start(drawn.resume ? detail::before_loading : 0);
  return tensors;
}

/// Each layer with the positions of its tensors in `tensors_json`, which lists a buffer just after its parameter.
inline Json layers_json(const TrainingCase& drawn, const std::vector<detail::Place>& places) {
  Json layers = Json::array();
  for (const Layer& layer : drawn.layers) {
    layers.push_back({{"kind", detail::name_in_list(layer.kind)},
                      {"padding_idx", detail::write_value(layer.padding_idx)},
                      {"sparse", layer.sparse}});
  }
  std::vector<std::size_t> tensor_of_place;
  std::size_t next_tensor = 0;
  for (const detail::Place& place : places) {
    const bool is_tied = place.owner < tensor_of_place.size();
    tensor_of_place.push_back(is_tied ? tensor_of_place[place.owner] : next_tensor++);
    layers[place.layer]["tensors"].push_back(tensor_of_place.back());
    if (detail::facts(drawn.layers[place.layer].kind).has_buffer)
      layers[place.layer]["tensors"].push_back(next_tensor++);
  }
  return layers;
}

/// A micro-batch of the user's own model is a seed, from which the user's function makes the data.
inline Json own_model_plan(const TrainingCase& drawn, Device device) {
  Json json = recipe_json(drawn, device, [&](const Batch& batch) {
    const detail::WordStream seeds({drawn.seed, batch.rank, batch.step}, /*for_guards=*/false);
    return seeds(static_cast<std::uint64_t>(batch.micro_batch));
  });
  for (const Step& step : drawn.steps) json["loss_factors"].push_back(step.loss_factor);
  json["float32_buffers"] = drawn.float32_buffers;
  json["float32_norms"] = drawn.float32_norms;
  if (!drawn.subject.strategy.empty()) json["strategy"] = drawn.subject.strategy;
  if (drawn.model) json["architecture"] = detail::write_every_member(*drawn.model);
  // The model enters autocast by itself, so to the engine it is a float32 model.
  if (drawn.autocast) json["autocast_dtype"] = std::exchange(json["dtype"], "float32");
  return json;
}

inline Json plan_json(const TrainingCase& drawn, Device device) {
  if (detail::trains_own_model(drawn)) return own_model_plan(drawn, device);
  Json json = recipe_json(drawn, device, [&](const Batch& batch) {
    Json calls = Json::array();
    for (const detail::LayerCall& call : detail::calls_of(drawn, batch)) calls.push_back(call_json(drawn, call));
    return calls;
  });
  const std::vector<detail::Place> places = detail::places_of(drawn);
  json["tensors"] = tensors_json(drawn, places);
  json["layers"] = layers_json(drawn, places);
  for (const detail::Place& place : places) json["groups"].push_back(place.spec.group);
  return json;
}

inline Json plan_json(const EmbeddingCase& drawn, Device device) {
  const Layout layout = detail::id_layout_of(drawn);
  Json json = detail::write_every_member(drawn.options);
  json.update({{"device", name(device)},
               {"world", drawn.world},
               {"dtype", name(drawn.dtype)},
               {"table", rows_json(detail::embedding_table(drawn))},
               {"resized_rows", detail::write_value(drawn.resized_rows)},
               {"ids", drawn.ids},
               {"id_dtype", drawn.int32_ids ? "int32" : "int64"},
               {"shape", layout.shape},
               {"strides", layout.strides},
               {"offset", layout.offset},
               {"rows_for_ids", flat_json(detail::rows_for_ids(drawn))},
               {"cross_entropy", drawn.cross_entropy},
               {"smoothing", drawn.smoothing}});
  return json;
}

}  // namespace stridecheck::program
