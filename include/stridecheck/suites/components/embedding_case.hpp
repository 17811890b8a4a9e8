#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <stridecheck/layout/layout_json.hpp>
#include <stridecheck/layout/record.hpp>
#include <stridecheck/search/layout_edits.hpp>
#include <stridecheck/suites/training/structure.hpp>
#include <vector>

namespace stridecheck {

inline constexpr std::int64_t ignored_label = -100;

struct EmbeddingOptions {
  bool by_columns = false;  ///< Each rank holds some columns of every row, rather than some rows.
  std::optional<std::int64_t> padding_idx{};
  bool sparse = false;  ///< The gradient may be a sparse tensor.

  bool operator==(const EmbeddingOptions&) const = default;

  static void members(auto& self, auto& visit) {
    visit("by_columns", self.by_columns);
    visit("padding_idx", self.padding_idx);
    visit("sparse", self.sparse);
  }
};

/// Every rank has the same ids, as in tensor parallelism.
struct EmbeddingCase {
  bool cross_entropy = false;  ///< The ids are labels, and the table is a tied head. In a file, the operation.
  int world = 2;
  std::uint32_t seed = 0;
  Dtype dtype = Dtype::float32;
  std::int64_t rows = 2;
  std::int64_t width = 1;
  EmbeddingOptions options{};
  std::optional<std::int64_t> resized_rows{};  ///< Before any use. New rows are zero.
  std::vector<std::int64_t> ids{};
  std::optional<Layout> id_layout{};  ///< Default: a contiguous vector.
  bool int32_ids = false;
  double smoothing = 0;

  bool operator==(const EmbeddingCase&) const = default;

  [[nodiscard]] std::int64_t final_rows() const { return resized_rows.value_or(rows); }

  static void members(auto& self, auto& visit) {
    visit("world", self.world, {1, max_world});
    visit("seed", self.seed);
    visit("dtype", self.dtype);
    visit("rows", self.rows, {1, 1 << 16});
    visit("width", self.width, {1, 256});
    visit("options", self.options);
    visit("resized_rows", self.resized_rows, {1, 1 << 16});
    visit("ids", self.ids, {-1e9, 1e9});
    visit("id_layout", self.id_layout);
    visit("int32_ids", self.int32_ids);
    visit("smoothing", self.smoothing, {0, 1});
  }
};

inline std::vector<Layout*> layouts_of(EmbeddingCase& drawn) {
  return drawn.id_layout ? std::vector{&*drawn.id_layout} : std::vector<Layout*>{};
}

inline void normalise(EmbeddingCase& drawn) {
  if (drawn.cross_entropy || !detail::contains(detail::compute_dtypes, drawn.dtype)) drawn.dtype = Dtype::float32;
  if (drawn.resized_rows == drawn.rows) drawn.resized_rows.reset();
  if (drawn.options.padding_idx >= std::min(drawn.rows, drawn.final_rows())) drawn.options.padding_idx.reset();
  if (drawn.cross_entropy) {
    drawn.options = {drawn.options.by_columns};
    drawn.int32_ids = false;
    // The mean over no labels is NaN, with a gradient that nobody has defined.
    if (std::ranges::count(drawn.ids, ignored_label) == std::ssize(drawn.ids)) drawn.ids.push_back(0);
  } else {
    drawn.smoothing = 0;
  }
  if (!drawn.id_layout) return;
  const Shape vector{std::ssize(drawn.ids)};
  if (drawn.cross_entropy || drawn.id_layout->size() != vector[0])
    drawn.id_layout = detail::refit(*drawn.id_layout, vector);
  detail::make_eager(*drawn.id_layout);
  if (drawn.id_layout == Layout::contiguous(vector)) drawn.id_layout.reset();
}

}  // namespace stridecheck
