#pragma once

// The dimensions of the model: its sizes, what its blocks hold, its experts, and how its parts join.

#include <algorithm>
#include <array>
#include <stridecheck/suites/parallel/dimensions/mesh.hpp>
#include <string>
#include <vector>

namespace stridecheck::detail {

/// A member of the model that is a feature when it is true.
struct ModelSwitch {
  std::string_view name;
  bool Transformer::* member;
};

template <class Switches>
void add_switches(ParallelFeatures& features, const ParallelCase& drawn, const Switches& switches) {
  for (const auto& [name, member] : switches)
    features.add(drawn.model.*member, name, [member = member](ParallelCase& c) { c.model.*member = false; });
}

inline void offer_lower_size(ParallelShrinks& shrinks, const ParallelCase& drawn, int Transformer::* size, int lowest) {
  for (int value = lowest; value < drawn.model.*size && value < lowest + 8; ++value)
    shrinks.offer([&](ParallelCase& c) { c.model.*size = value; });
}

/// Context parallelism rests on flash attention, which pads a head to a multiple of this width.
inline constexpr int flash_head_width = 8;

inline void draw_model_sizes(ParallelDraw& draw) {
  Choices& choices = draw.choices;
  Transformer& model = draw.drawn.model;
  const int shards = parts_along(draw.drawn, Axis::tp);
  const auto split_among = [&](int parts, int most_each) {
    const int even = parts * choices.between(1, most_each);
    return draw.sometimes() ? even + choices.pick({-1, 1}) : even;
  };
  model.blocks = split_among(stage_count(draw.drawn), stage_count(draw.drawn) > 2 ? 1 : 2);
  model.width = choices.between(3, 6);
  model.key_value_heads = split_among(shards * parts_along(draw.drawn, Axis::cp), 2);
  if (draw.rarely()) model.key_value_heads = 1;
  if (draw.sometimes()) model.queries_per_key = choices.between(2, 3);
  model.head_width = choices.between(2, 3);
  if (parts_along(draw.drawn, Axis::cp) > 1 && !draw.sometimes()) model.head_width = flash_head_width;
  model.inner_width = split_among(shards, 3);
  model.vocabulary = split_among(shards, 3) + 2 * shards;
}

/// Every stage gets a part, and every rank along `tp` a head, an inner channel and a word.
inline void normalise_model_sizes(ParallelCase& drawn) {
  Transformer& model = drawn.model;
  const int shards = parts_along(drawn, Axis::tp);
  model.blocks = std::max({model.blocks, stage_count(drawn) - 1, 1});
  model.key_value_heads = std::max(model.key_value_heads, 1);
  if (model.key_value_heads < shards && model.heads() % shards != 0) model.key_value_heads = shards;
  model.inner_width = std::max({model.inner_width, shards, 2});
  model.vocabulary = std::max({model.vocabulary, shards, 2});
}

inline void add_size_features(ParallelFeatures& features, const ParallelCase& drawn) {
  const Transformer& model = drawn.model;
  const int shards = parts_along(drawn, Axis::tp);
  const int head_shards = shards * parts_along(drawn, Axis::cp);
  const auto add_uneven = [&](std::string_view name, int Transformer::* size, int parts, bool applies = true) {
    features.add(applies && model.*size % parts != 0, name,
                 [size, parts](ParallelCase& c) { round_up(c.model.*size, parts); });
  };
  add_uneven("uneven_blocks", &Transformer::blocks, stage_count(drawn));
  add_uneven("few_key_value_heads", &Transformer::key_value_heads, head_shards, model.key_value_heads < head_shards);
  add_uneven("uneven_heads", &Transformer::key_value_heads, head_shards, model.key_value_heads > head_shards);
  add_uneven("uneven_inner_width", &Transformer::inner_width, shards);
  add_uneven("uneven_vocabulary", &Transformer::vocabulary, shards);
  add_uneven("padded_heads", &Transformer::head_width, flash_head_width, parts_along(drawn, Axis::cp) > 1);
  features.add(model.queries_per_key > 1, "grouped_queries", [](ParallelCase& c) { c.model.queries_per_key = 1; });
}

inline void offer_smaller_model(ParallelShrinks& shrinks, const ParallelCase& drawn) {
  offer_lower_size(shrinks, drawn, &Transformer::blocks, 1);
  offer_lower_size(shrinks, drawn, &Transformer::key_value_heads, 1);
  offer_lower_size(shrinks, drawn, &Transformer::queries_per_key, 2);
  offer_lower_size(shrinks, drawn, &Transformer::width, 2);
  offer_lower_size(shrinks, drawn, &Transformer::head_width, 2);
  offer_lower_size(shrinks, drawn, &Transformer::inner_width, 2);
  offer_lower_size(shrinks, drawn, &Transformer::vocabulary, 2);
}

inline constexpr ParallelDimension model_size_dimension{"sizes", draw_model_sizes, normalise_model_sizes,
                                                        add_size_features, offer_smaller_model};

inline constexpr std::array block_switches{
    ModelSwitch{"causal", &Transformer::causal},
    ModelSwitch{"positions", &Transformer::positions},
    ModelSwitch{"biases", &Transformer::biases},
    ModelSwitch{"gated", &Transformer::gated},
    ModelSwitch{"query_key_norm", &Transformer::query_key_norm},
    ModelSwitch{"reused_mlp", &Transformer::reused_mlp},
    ModelSwitch{"shared_scale", &Transformer::shared_scale},
};

/// The features that "block_variants" stands for in a spec. They need no help from an engine that runs whole parts.
inline std::vector<std::string> block_variants() {
  std::vector<std::string> names{"grouped_queries", "layer_norm", "label_smoothing"};
  for (const ModelSwitch& each : block_switches) names.emplace_back(each.name);
  return names;
}

inline constexpr ParallelDimension block_dimension{
    .name = "blocks",
    .draw =
        [](ParallelDraw& draw) {
          Transformer& model = draw.drawn.model;
          for (const ModelSwitch& each : block_switches) model.*each.member = draw.sometimes();
          if (draw.sometimes()) model.norm = draw.choices.pick({NormKind::layer, NormKind::layer, NormKind::batch});
          if (draw.sometimes()) model.label_smoothing = 0.25;
          model.dropout = draw.rarely();
        },
    .normalise =
        [](ParallelCase& c) {
          // Ranks that see other tokens keep other statistics by design.
          const bool splits_tokens = c.mesh.world() != c.mesh.pp * c.mesh.tp || last_mesh(c) != c.mesh;
          if (c.model.norm == NormKind::batch && splits_tokens) c.model.norm = NormKind::layer;
          // Masks are compared only along `tp`.
          if (parts_along(c, Axis::tp) == 1) c.model.dropout = false;
        },
    .features =
        [](ParallelFeatures& features, const ParallelCase& drawn) {
          const auto use_rms = [](ParallelCase& c) { c.model.norm = NormKind::rms; };
          add_switches(features, drawn, block_switches);
          features.add(drawn.model.norm == NormKind::layer, "layer_norm", use_rms);
          features.add(drawn.model.norm == NormKind::batch, "batch_norm", use_rms);
          features.add(drawn.model.label_smoothing > 0, "label_smoothing",
                       [](ParallelCase& c) { c.model.label_smoothing = 0; });
          features.add(drawn.model.dropout, "dropout", [](ParallelCase& c) { c.model.dropout = false; });
        },
    .shrink = nullptr,
};

inline constexpr std::array expert_switches{
    ModelSwitch{"idle_expert", &Transformer::idle_expert},
    ModelSwitch{"shared_expert", &Transformer::shared_expert},
    ModelSwitch{"balance_loss", &Transformer::balance_loss},
};

inline void draw_experts(ParallelDraw& draw) {
  Transformer& model = draw.drawn.model;
  const int holders = parts_along(draw.drawn, Axis::ep);
  if (holders == 1 && !draw.sometimes()) return;
  model.experts = holders > 2 ? holders : draw.choices.between(2, 4);
  model.experts_per_token = draw.choices.pick({1, 1, 2, 2, 3});
  for (const ModelSwitch& each : expert_switches) model.*each.member = draw.choices.percent(35);
}

/// Every rank along `ep` holds as many experts as any other, and each expert has a channel that marks its tokens.
inline void normalise_experts(ParallelCase& drawn) {
  Transformer& model = drawn.model;
  const int holders = parts_along(drawn, Axis::ep);
  if (model.experts == 0 && holders == 1) {
    model.experts_per_token = 1;
    for (const ModelSwitch& each : expert_switches) model.*each.member = false;
    return;
  }
  model.experts = std::max(model.experts, 2);
  round_up(model.experts, holders);
  model.width = std::max(model.width, model.experts);
  model.experts_per_token = std::min(model.experts_per_token, model.experts - (model.idle_expert ? 1 : 0));
}

inline constexpr ParallelDimension expert_dimension{
    .name = "experts",
    .draw = draw_experts,
    .normalise = normalise_experts,
    .features =
        [](ParallelFeatures& features, const ParallelCase& drawn) {
          add_switches(features, drawn, expert_switches);
          features.add(drawn.model.experts_per_token > 1, "top_k",
                       [](ParallelCase& c) { c.model.experts_per_token = 1; });
          features.add(drawn.model.experts > 0, "experts", [](ParallelCase& c) {
            c.model.experts = 0;
            remove_axis(c, Axis::ep);
          });
        },
    .shrink =
        [](ParallelShrinks& shrinks, const ParallelCase& drawn) {
          offer_lower_size(shrinks, drawn, &Transformer::experts, 2);
          offer_lower_size(shrinks, drawn, &Transformer::experts_per_token, 2);
        },
};

}  // namespace stridecheck::detail
