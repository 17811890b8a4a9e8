#pragma once

#include <cmath>
#include <cstddef>
#include <stridecheck/collectives.hpp>
#include <stridecheck/training.hpp>
#include <string>
#include <vector>

// Cases with every value filled in, as harness/python/stridecheck/worker/plan.py reads them. So Python draws nothing.
namespace stridecheck::program {

/// Whole numbers are written as such, and what JSON lacks as text.
inline Json number_json(double value) {
  if (!std::isfinite(value)) return detail::number_text(value);
  const bool is_whole = value == std::floor(value) && std::abs(value) < 0x1p53 && (value != 0 || !std::signbit(value));
  return is_whole ? Json(static_cast<std::int64_t>(value)) : Json(value);
}

/// A flat list. A complex number gives two items.
inline Json flat_json(const at::Tensor& tensor) {
  const at::Tensor flat = detail::real_view(tensor.detach()).to(at::kCPU, at::kDouble).contiguous();
  Json list = Json::array();
  for (const double value : std::span(flat.const_data_ptr<double>(), static_cast<std::size_t>(flat.numel())))
    list.push_back(number_json(value));
  return list;
}

inline Json rows_json(const at::Tensor& tensor) {
  if (tensor.dim() < 2) return flat_json(tensor);
  Json rows = Json::array();
  for (const at::Tensor& row : tensor.unbind()) rows.push_back(flat_json(row));
  return rows;
}

inline Json call_json(const TrainingCase& plan, const detail::LayerCall& call) {
  const Dtype dtype = detail::dtype_in(plan, plan.layers[call.layer]);
  Json json{{"layer", call.layer}};
  if (call.input.defined()) json["x"] = rows_json(call.input);
  if (call.source) json["source"] = *call.source;
  if (call.input.defined() && !call.input.is_floating_point()) {
    json["dtype"] = "int64";
  } else if (call.input.defined() || call.source) {
    json["dtype"] = name(call.has_wrong_dtype ? detail::another_dtype(dtype) : dtype);
  }
  if (call.weighting.defined()) json["weighting"] = flat_json(call.weighting);
  if (call.labels.defined()) json["labels"] = flat_json(call.labels);
  if (call.spike) json["spike"] = {call.spike->element, detail::number_text(call.spike->value)};
  return json;
}

/// All but the model. `batch_json(batch)` is what the model is called with.
template <class BatchJson>
Json recipe_json(const TrainingCase& plan, Device device, BatchJson batch_json) {
  const Json members = detail::write_every_member(plan);
  Json json{{"device", name(device)},
            {"options", plan.engine},
            {"scaling", plan.scaling ? detail::write_every_member(*plan.scaling) : Json()},
            {"unused_gradient_is_zero", detail::spec_of(plan).unused_gradient_is_zero},
            {"scale_grows_late", detail::spec_of(plan).scale_grows_late},
            {"resume_after", plan.resume ? Json(plan.resume->after_steps) : Json()}};
  for (const char* key : {"world", "seed", "dtype", "master_weights", "optimizer", "momentum", "weight_decay",
                          "epsilon", "clip", "accumulation", "accumulation_dtype", "communication_dtype"}) {
    json[key] = members.at(key);
  }
  for (int group = 0; group < plan.groups; ++group) json["learning_rates"].push_back(plan.learning_rate_of(group));
  for (const Batch& batch : detail::all_batches(plan))
    json["steps"][static_cast<std::size_t>(batch.step)][static_cast<std::size_t>(batch.rank)].push_back(
        batch_json(batch));
  return json;
}

/// One for each rank, and one that is about to load a checkpoint.
inline std::vector<Model> starting_models(const TrainingCase& plan) {
  std::vector<Model> starts{Model(plan, 0, at::kCPU)};
  for (int rank = 1; rank < plan.world; ++rank)
    starts.push_back(plan.ranks_start_apart ? Model(plan, rank, at::kCPU) : starts.front());
  starts.push_back(plan.resume ? Model(plan, max_world, at::kCPU) : starts.front());
  return starts;
}

inline Json plan_json(const TrainingCase& plan, Device device) {
  Json json = recipe_json(plan, device, [&](const Batch& batch) {
    Json calls = Json::array();
    for (const detail::LayerCall& call : detail::calls_of(plan, batch)) calls.push_back(call_json(plan, call));
    return calls;
  });
  const std::vector<Model> starts = starting_models(plan);
  Json& tensors = json["tensors"] = Json::array();
  const auto add = [&](std::vector<at::Tensor> Model::* list, std::size_t index, const Layout& layout,
                       const char* role) {
    Json tensor{{"shape", layout.shape},
                {"dtype", name(detail::dtype_of((starts[0].*list)[index]))},
                {"strides", layout == Layout::contiguous(layout.shape) ? Json() : Json(layout.strides)},
                {"offset", layout.offset},
                {"role", role}};
    for (const Model& model : starts) tensor["starts"].push_back(flat_json((model.*list)[index]));
    tensors.push_back(std::move(tensor));
    return tensors.size() - 1;
  };
  for (const Layer& layer : plan.layers) {
    json["layers"].push_back({{"kind", detail::name_in_list(layer.kind)},
                              {"padding_idx", detail::write_value(layer.padding_idx)},
                              {"sparse", layer.sparse}});
  }
  std::vector<std::size_t> tensor_of_place;
  std::size_t buffers = 0;
  for (const detail::Place& place : detail::places_of(plan)) {
    const bool is_tied = place.owner < tensor_of_place.size();
    tensor_of_place.push_back(
        is_tied ? tensor_of_place[place.owner]
                : add(&Model::parameters, place.owner, place.spec.layout, place.spec.frozen ? "frozen" : "trained"));
    json["groups"].push_back(place.spec.group);
    json["layers"][place.layer]["tensors"].push_back(tensor_of_place.back());
    if (plan.layers[place.layer].kind == LayerKind::buffered_probe)
      json["layers"][place.layer]["tensors"].push_back(add(&Model::buffers, buffers++, place.spec.layout, "buffer"));
  }
  return json;
}

inline Json plan_json(const EmbeddingCase& drawn, Device device) {
  using Part = detail::EmbeddingPart;
  const Layout layout = Part::id_layout(drawn);
  Json json = detail::write_every_member(drawn.options);
  json.update({{"device", name(device)},
               {"world", drawn.world},
               {"dtype", name(drawn.dtype)},
               {"table", rows_json(Part::table_of(drawn))},
               {"resized_rows", detail::write_value(drawn.resized_rows)},
               {"ids", drawn.ids},
               {"id_dtype", drawn.int32_ids ? "int32" : "int64"},
               {"shape", layout.shape},
               {"strides", layout.strides},
               {"offset", layout.offset},
               {"rows_for_ids", flat_json(Part::rows_for_ids(drawn))},
               {"cross_entropy", drawn.cross_entropy},
               {"smoothing", drawn.smoothing}});
  return json;
}

/// Without its sequence. `storage_json(buffer, image)` stands for each storage.
template <class StorageJson>
Json plan_json(const CollectiveCase& call, Device device, StorageJson storage_json) {
  std::vector<int> members = detail::members_of(call);
  Json json{{"device", name(device)},    {"world", call.world},
            {"dtype", name(call.dtype)}, {"operation", name(call.operation)},
            {"root", call.root},         {"reduce_op", name(call.reduce_op)},
            {"peer", call.peer},         {"factor", call.reduce_op.factor},
            {"in_place", call.in_place}, {"stacked", detail::is_stacked(call)},
            {"splits", nullptr}};
  json["members"] = call.outsiders.empty() ? Json() : Json(members);
  members.push_back(detail::process_count(call));  // A root past the end stays so.
  json.update({{"global_root", members.at(static_cast<std::size_t>(call.root))},
               {"global_peer", members.at(static_cast<std::size_t>(call.peer))}});
  for (int rank = 0; rank < call.world; ++rank) {
    const auto buffers = detail::buffers_of(call, rank);
    const auto images = detail::initial_images(call, buffers);
    Json views = Json::array();
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      const Layout& layout = buffers[i].layout;
      views.push_back({{"argument", detail::argument_text(call, buffers[i].slot)},
                       {"shape", layout.shape},
                       {"strides", layout.strides},
                       {"offset", layout.offset},
                       {"conjugate", layout.conjugate},
                       {"negative", layout.negative},
                       {"storage", storage_json(buffers[i], images[i])}});
    }
    json["views"].push_back(std::move(views));
    for (int to = 0; to < call.world && !call.splits.empty(); ++to)
      json["splits"][static_cast<std::size_t>(rank)].push_back(detail::piece_shape(call, rank, to)[0]);
  }
  return json;
}

/// One for each call, in the order of issue.
template <class StorageJson>
Json plans_json(const CollectiveCase& own, Device device, StorageJson storage_json) {
  Json plans = Json::array();
  for (const CollectiveCase& call : detail::calls_of(own)) {
    Json plan = plan_json(call, device, storage_json);
    plan["mode"] = detail::name_in_list(own.sequence.mode);
    plan["label"] = detail::call_label(own.sequence, plans.size());
    for (int rank = 0; rank < own.world; ++rank) plan["waits"].push_back(detail::wait_order(own.sequence, rank));
    plans.push_back(std::move(plan));
  }
  return plans;
}

/// The storages follow the text.
inline std::string request_for(const CollectiveCase& call, Device device) {
  std::string storages(1, '\0');
  const Json plan = plans_json(call, device, [&](const detail::Buffer& /*buffer*/, const detail::StorageImage& image) {
    storages.append(reinterpret_cast<const char*>(image.bytes().data()), image.bytes().size());
    return image.bytes().size();
  });
  return Json{{"kind", "collective"}, {"plan", plan}}.dump() + storages;
}

template <class Part>
Json request_for(const detail::SuiteCase<Part>& drawn, Device device, bool on_one_device) {
  Json request{{"on_one_device", on_one_device}};
  if (const auto* plan = std::get_if<TrainingCase>(&drawn.held)) {
    request.update({{"kind", "train"}, {"plan", plan_json(*plan, device)}});
  } else if constexpr (std::is_same_v<Part, detail::EmbeddingPart>) {
    request.update({{"kind", "embedding"}, {"plan", plan_json(std::get<EmbeddingCase>(drawn.held), device)}});
  }
  return request;
}

}  // namespace stridecheck::program
