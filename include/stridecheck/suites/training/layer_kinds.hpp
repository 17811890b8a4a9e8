#pragma once

// The table of layer kinds. What a kind computes is in forward.hpp, and for Python in the worker's layers.py.

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <stridecheck/layout/layout.hpp>
#include <string_view>
#include <vector>

namespace stridecheck {

/// The loss is a sum over layers. docs/training.md gives each kind's parameters and term.
enum class LayerKind : std::uint8_t {
  probe,
  buffered_probe,
  complex_view,
  linear,
  convolution,
  token_embedding,
  position_embedding,
  norm,
  attention,
  encoder,
  head,
  gated_mlp
};

namespace detail {

enum class LayerInput : std::uint8_t {
  none,         ///< The output has the shape of the first parameter.
  ids,          ///< One token id for each token.
  activations,  ///< [tokens, width], from data or from the layer before.
};

/// Kinds are drawn family by family, since each suite leans toward other families.
enum class LayerFamily : std::uint8_t { plain, table, inexact };

/// The sizes of a case that its layers' shapes follow from.
struct ModelSizes {
  std::int64_t width;
  std::int64_t vocabulary;
  std::int64_t positions;
};

struct LayerFacts {
  std::string_view name;
  LayerFamily family;  ///< Outside `inexact`, a gradient is a sum of small integers, whatever the weights are.
  int share;           ///< How often it is drawn, relative to the others of its family.
  LayerInput input;
  /// The shapes of its parameters. It is null for a probe, whose one parameter may have any shape.
  std::vector<Shape> (*shapes)(ModelSizes);
  bool gradient_has_input = false;    ///< An exact gradient is a sum of products with the input.
  bool has_buffer = false;            ///< It has a buffer of its first parameter's shape.
  bool is_viewed_as_complex = false;  ///< Its parameter is float32, and must lie where one device can view it so.
  bool rejects_other_dtypes = false;  ///< An input of another dtype than its parameters' is an error.
  bool gives_logits = false;          ///< Its term is a cross entropy, rather than a weighted sum of its output.
};

inline std::vector<Shape> attention_shapes(ModelSizes sizes) {
  const std::int64_t w = sizes.width;
  return {{3 * w, w}, {3 * w}, {w, w}, {w}};
}

inline std::vector<Shape> encoder_shapes(ModelSizes sizes) {
  const std::int64_t w = sizes.width;
  std::vector<Shape> shapes = attention_shapes(sizes);
  shapes.insert(shapes.end(), {{2 * w, w}, {2 * w}, {w, 2 * w}, {w}});
  // Each of its two norms has a weight and a bias.
  shapes.insert(shapes.end(), 4, Shape{w});
  return shapes;
}

/// The gate's, the up projection's and the down projection's weights.
inline std::vector<Shape> gated_mlp_shapes(ModelSizes sizes) {
  const std::int64_t w = sizes.width;
  return {{2 * w, w}, {2 * w, w}, {w, 2 * w}};
}

/// There is one row for each `LayerKind`, in its order.
inline constexpr std::array layer_table{
    LayerFacts{.name = "probe", .family = LayerFamily::plain, .share = 4, .input = LayerInput::none, .shapes = nullptr},
    LayerFacts{.name = "buffered_probe",
               .family = LayerFamily::plain,
               .share = 1,
               .input = LayerInput::none,
               .shapes = nullptr,
               .has_buffer = true},
    LayerFacts{.name = "complex_view",
               .family = LayerFamily::plain,
               .share = 1,
               .input = LayerInput::none,
               .shapes = [](ModelSizes s) { return std::vector<Shape>{Shape{s.width, 2}}; },
               .is_viewed_as_complex = true},
    LayerFacts{.name = "linear",
               .family = LayerFamily::plain,
               .share = 2,
               .input = LayerInput::activations,
               .shapes = [](ModelSizes s) { return std::vector<Shape>{Shape{s.width, s.width}, Shape{s.width}}; },
               .gradient_has_input = true,
               .rejects_other_dtypes = true},
    LayerFacts{.name = "convolution",
               .family = LayerFamily::plain,
               .share = 1,
               .input = LayerInput::activations,
               .shapes = [](ModelSizes s) { return std::vector<Shape>{Shape{s.width, s.width, 3, 1}, Shape{s.width}}; },
               .gradient_has_input = true},
    LayerFacts{.name = "token_embedding",
               .family = LayerFamily::table,
               .share = 2,
               .input = LayerInput::ids,
               .shapes = [](ModelSizes s) { return std::vector<Shape>{Shape{s.vocabulary, s.width}}; }},
    LayerFacts{.name = "position_embedding",
               .family = LayerFamily::table,
               .share = 1,
               .input = LayerInput::activations,
               .shapes = [](ModelSizes s) { return std::vector<Shape>{Shape{s.positions, s.width}}; }},
    LayerFacts{.name = "norm",
               .family = LayerFamily::inexact,
               .share = 2,
               .input = LayerInput::activations,
               .shapes = [](ModelSizes s) { return std::vector<Shape>{Shape{s.width}, Shape{s.width}}; }},
    LayerFacts{.name = "attention",
               .family = LayerFamily::inexact,
               .share = 1,
               .input = LayerInput::activations,
               .shapes = attention_shapes,
               .rejects_other_dtypes = true},
    LayerFacts{.name = "encoder",
               .family = LayerFamily::inexact,
               .share = 1,
               .input = LayerInput::activations,
               .shapes = encoder_shapes,
               .rejects_other_dtypes = true},
    LayerFacts{.name = "head",
               .family = LayerFamily::inexact,
               .share = 1,
               .input = LayerInput::activations,
               .shapes = [](ModelSizes s) { return std::vector<Shape>{Shape{s.vocabulary, s.width}}; },
               .gives_logits = true},
    LayerFacts{.name = "gated_mlp",
               .family = LayerFamily::inexact,
               .share = 1,
               .input = LayerInput::activations,
               .shapes = gated_mlp_shapes,
               .rejects_other_dtypes = true},
};

constexpr const LayerFacts& facts(LayerKind kind) { return layer_table[static_cast<std::size_t>(kind)]; }

constexpr bool has_free_shape(LayerKind kind) { return facts(kind).shapes == nullptr; }

inline constexpr auto layer_kind_names = [] {
  std::array<std::string_view, layer_table.size()> names{};
  for (std::size_t i = 0; i < names.size(); ++i) names[i] = layer_table[i].name;
  return names;
}();

}  // namespace detail

inline std::span<const std::string_view> names_of(LayerKind /*kind*/) { return detail::layer_kind_names; }

}  // namespace stridecheck
