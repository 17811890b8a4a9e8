#pragma once

// The data of an embedding case, which is part of the file format, and its bounds.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <stridecheck/layout/host_tensor.hpp>
#include <stridecheck/suites/components/embedding_cases.hpp>
#include <string>

namespace stridecheck::detail {

/// For a cross entropy it holds eighths, which keep the logits exact and small enough that no probability vanishes.
inline HostTensor embedding_table(const EmbeddingCase& drawn) {
  const Values values = drawn.cross_entropy ? Values{Pattern::integers, 8, -3} : Values{Pattern::nonzero, 255};
  return value_tensor({drawn.rows, drawn.width}, values, {drawn.seed});
}

/// The output's gradient, or the hidden states. Sixty-four of them add up exactly in bfloat16.
inline HostTensor rows_for_ids(const EmbeddingCase& drawn) {
  Shape shape = id_layout_of(drawn).shape;
  shape.push_back(drawn.width);
  return value_tensor(shape, {Pattern::nonzero, drawn.cross_entropy ? 2 : 4}, {drawn.seed, 0, 1});
}

inline void reject_stray_ids(const EmbeddingCase& drawn) {
  for (const std::int64_t id : drawn.ids) {
    if (is_stray(drawn, id))
      throw InvalidInput(cat("id ", id, " is out of range for a table of ", counted(drawn.final_rows(), "row")));
  }
}

/// By the name of each result, the bound of its every element. A lookup must be equal, so it has none.
inline std::map<std::string, double> embedding_bounds(const EmbeddingCase& drawn) {
  if (!drawn.cross_entropy) return {};
  const HostTensor hidden = rows_for_ids(drawn);
  // Rows that a resize adds are zero, so they raise no maximum.
  const HostTensor table = embedding_table(drawn).part(0, {std::min(drawn.rows, drawn.final_rows()), drawn.width});
  double largest_logit = 0;
  for (std::int64_t state = 0; state < hidden.elements(); state += drawn.width) {
    for (std::int64_t row = 0; row < table.elements(); row += drawn.width) {
      double logit = 0;
      for (std::int64_t i = 0; i < drawn.width; ++i) logit += hidden.number(state + i) * table.number(row + i);
      largest_logit = std::max(largest_logit, std::abs(logit));
    }
  }
  // In float32, a sum over the vocabulary and one over the labels round once a term; the exponential and the
  // logarithm magnify a rounding by the range of the logits. A row of the logits' gradient sums to at most 2.
  const auto vocabulary = static_cast<double>(drawn.final_rows());
  const double range = 2 * largest_logit + std::log(vocabulary) + 1;
  const double error = (vocabulary + static_cast<double>(drawn.ids.size()) + 8 + range) * unit_roundoff(Dtype::float32);
  return {{"cross entropy", error * range},
          {"hidden gradient", 2 * error * largest_magnitude(table.numbers())},
          {"table gradient", 2 * error * largest_magnitude(hidden.numbers())}};
}

}  // namespace stridecheck::detail
