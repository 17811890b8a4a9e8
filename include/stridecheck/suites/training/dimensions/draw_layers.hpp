#pragma once

#include <cstddef>
#include <optional>
#include <stridecheck/search/layout_edits.hpp>
#include <stridecheck/suites/training/dimensions/dimension.hpp>
#include <vector>

namespace stridecheck::detail {

inline LayerKind draw_kind_in(Choices& choices, LayerFamily family) {
  std::vector<LayerKind> kinds;
  for (std::size_t kind = 0; kind < layer_table.size(); ++kind) {
    if (layer_table[kind].family == family)
      kinds.insert(kinds.end(), static_cast<std::size_t>(layer_table[kind].share), static_cast<LayerKind>(kind));
  }
  return choices.pick(kinds);
}

inline LayerKind draw_kind(TrainingDraw& draw) {
  Choices& choices = draw.choices;
  if (draw.leaning("embedding", 65, 8))
    return draw.aims_at_exact || choices.percent(60) ? draw_kind_in(choices, LayerFamily::table) : LayerKind::head;
  return draw_kind_in(choices, !draw.aims_at_exact && choices.percent(45) ? LayerFamily::inexact : LayerFamily::plain);
}

/// A head may share an embedding's table. Any other layer shares with its like.
inline void draw_tie(TrainingDraw& draw, Layer& layer) {
  layer.tied_to = draw.choices.between(0, static_cast<int>(draw.drawn.layers.size()) - 1);
  const Layer& owner = draw.drawn.layers[static_cast<std::size_t>(*layer.tied_to)];
  layer.kind = owner.kind == LayerKind::token_embedding && !draw.aims_at_exact ? LayerKind::head : owner.kind;
  layer.dtype = owner.dtype;
  layer.parameters = {{Layout::contiguous(owner.parameters[0].layout.shape)}};
}

inline Layer draw_layer(TrainingDraw& draw, int awkward_percent, std::optional<int> frozen_group) {
  Choices& choices = draw.choices;
  const TrainingCase& drawn = draw.drawn;
  Layer layer{
      .kind = draw_kind(draw), .twice = choices.percent(10), .chained = !draw.aims_at_exact && choices.percent(50)};
  if (facts(layer.kind).is_viewed_as_complex && drawn.dtype != Dtype::float32 && !draw.spec.mixed_dtypes)
    layer.kind = LayerKind::probe;
  if (has_free_shape(layer.kind)) layer.parameters = {{Layout::contiguous(draw_parameter_shape(choices))}};
  // Real models repeat a layer, and gradients of one size can be taken for each other with no error.
  if (!drawn.layers.empty() && choices.percent(25)) {
    layer.kind = drawn.layers.back().kind;
    layer.parameters = {{Layout::contiguous(drawn.layers.back().parameters[0].layout.shape)}};
  }
  if (draw.spec.mixed_dtypes && choices.percent(15)) {
    const std::optional<Dtype> narrow = draw.maybe_one_of(draw.spec.compute_dtypes, choices.percent(40));
    layer.dtype = narrow.value_or(choices.pick({Dtype::float32, Dtype::float64, Dtype::complex64}));
  }
  if (choices.percent(30)) layer.padding_idx = choices.between<std::int64_t>(0, drawn.vocabulary - 1);
  layer.sparse = draw.spec.sparse_gradients && choices.percent(40);
  if (!drawn.layers.empty() && draw.leaning("embedding", 35, 15)) draw_tie(draw, layer);
  fill_in_parameters(drawn, layer);
  for (ParameterSpec& spec : layer.parameters) {
    spec.layout = draw_eager_layout(choices, spec.layout.shape, awkward_percent);
    spec.group = choices.between(0, drawn.groups - 1);
    spec.frozen = spec.group == frozen_group || choices.percent(8);
  }
  return layer;
}

inline void draw_layers(TrainingDraw& draw) {
  const int awkward_percent = draw.leaning("sharding", 70, 35) ? 40 : 0;
  std::optional<int> frozen_group;
  if (draw.drawn.groups > 1 && draw.choices.percent(20)) frozen_group = draw.choices.between(0, draw.drawn.groups - 1);
  for (int count = draw.choices.between(1, 4); count > 0; --count)
    draw.drawn.layers.push_back(draw_layer(draw, awkward_percent, frozen_group));
}

}  // namespace stridecheck::detail
