#pragma once

// Says in words how a wrong gradient or update relates to the right one, where that is plain.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iomanip>
#include <optional>
#include <stridecheck/judge/numbers.hpp>
#include <stridecheck/layout/host_tensor.hpp>
#include <stridecheck/support/text.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace stridecheck::detail {

/// What each micro-batch adds to a gradient, by data index and then by micro-batch.
using GradientTerms = std::vector<std::vector<Numbers>>;

struct WrongChange {
  std::string_view what;  ///< "gradient" or "update".
  Numbers got;
  Numbers right;
  GradientTerms terms{};
  Numbers rounding{};  ///< How far rounding may move each number. It may be empty.
  std::int64_t rows = 1;
};

class PatternFinder {
 public:
  explicit PatternFinder(const WrongChange& change) : change_(change), total_(change.right.size()) {
    for (const std::vector<Numbers>& of_rank : change.terms) {
      local_.push_back(sum_of(of_rank));
      total_ = minus(total_, local_.back(), -1);
    }
    // An update is a multiple of the gradient only under plain SGD, and only then can it tell the terms apart.
    const double factor = dot(change.right, total_) / dot(total_, total_);
    if (length_of(minus(change.right, total_, factor)) <= allowance(change.right)) factor_of_total_ = factor;
  }

  /// It is empty if no pattern is plain.
  [[nodiscard]] std::string find() const {
    const std::string_view what = change_.what;
    if (largest_magnitude(change_.got) == 0) return cat("no ", what, " at all");
    if (largest_magnitude(change_.right) == 0) return cat("there should be no ", what);
    if (const auto factor = common_factor(change_.right))
      return cat("the ", what, " is the right one times ", std::setprecision(digits()), *factor);
    for (const std::string& pattern : {one_rank(), lost_micro_batch(), some_rows()}) {
      if (!pattern.empty()) return pattern;
    }
    if (change_.got.size() > 1) return "";
    return cat("the ", what, " is ", change_.got[0] / change_.right[0], " times the right one");
  }

 private:
  [[nodiscard]] Numbers sum_of(const std::vector<Numbers>& terms) const {
    Numbers sum(change_.right.size());
    for (const Numbers& term : terms) sum = minus(sum, term, -1);
    return sum;
  }

  [[nodiscard]] double allowance(const Numbers& near) const {
    return length_of(near) * 0.01 + length_of(change_.rounding);
  }

  /// A factor from 16-bit values is known only to three digits.
  [[nodiscard]] int digits() const { return length_of(change_.rounding) > length_of(change_.right) * 1e-4 ? 3 : 6; }

  /// Whether what was got is these numbers, and they explain most of its error.
  [[nodiscard]] bool fits(const Numbers& guess) const {
    const double left_over = length_of(minus(change_.got, guess));
    return left_over <= allowance(change_.got) && left_over <= length_of(minus(change_.got, change_.right)) / 2;
  }

  /// A single number always has such a factor, which says nothing.
  [[nodiscard]] std::optional<double> common_factor(const Numbers& base) const {
    const double factor = dot(change_.got, base) / dot(base, base);
    return base.size() > 1 && fits(times(base, factor)) ? std::optional(factor) : std::nullopt;
  }

  /// Whether what was got is the right result for a gradient with this sum of terms.
  [[nodiscard]] bool follows_from(const Numbers& sum) const {
    return factor_of_total_ && fits(times(sum, *factor_of_total_));
  }

  [[nodiscard]] std::string one_rank() const {
    const auto ranks = static_cast<double>(local_.size());
    for (std::size_t rank = 0; rank < local_.size() && ranks > 1; ++rank) {
      if (follows_from(times(local_[rank], ranks))) return cat("rank ", rank, "'s local gradient, not the average");
      if (common_factor(local_[rank])) return cat("the ", change_.what, " follows rank ", rank, "'s local gradient");
    }
    return "";
  }

  [[nodiscard]] std::string lost_micro_batch() const {
    const std::size_t window = change_.terms.empty() ? 0 : change_.terms.front().size();
    for (std::size_t micro_batch = 0; micro_batch < window; ++micro_batch) {
      Numbers without_it = total_;
      for (const std::vector<Numbers>& of_rank : change_.terms) without_it = minus(without_it, of_rank[micro_batch]);
      if (follows_from(without_it)) return cat("micro-batch ", micro_batch, " is lost");
      for (std::size_t rank = 0; rank < change_.terms.size(); ++rank) {
        if (follows_from(minus(total_, change_.terms[rank][micro_batch])))
          return cat("rank ", rank, "'s micro-batch ", micro_batch, " is lost");
      }
    }
    return "";
  }

  [[nodiscard]] std::string some_rows() const {
    constexpr std::size_t most_named = 8;
    const Numbers error = minus(change_.got, change_.right);
    std::vector<std::int64_t> wrong;
    bool some_row_is_right = false;
    for (std::int64_t row = 0; row < change_.rows; ++row) {
      const double size = length_of(row_of(change_.right, row));
      const bool is_right = length_of(row_of(error, row)) <= size * 0.01 + length_of(row_of(change_.rounding, row));
      if (!is_right) wrong.push_back(row);
      // A row that should not change is right under any factor, so it tells nothing.
      if (is_right && size > 0) some_row_is_right = true;
    }
    if (wrong.empty() || !some_row_is_right) return "";
    const std::size_t count = wrong.size();
    wrong.resize(std::min(count, most_named));
    return cat("only ", count, " of ", change_.rows, " rows ", count == 1 ? "is" : "are", " wrong: ", join(wrong),
               count > most_named ? " and more" : "");
  }

  [[nodiscard]] Numbers row_of(const Numbers& numbers, std::int64_t row) const {
    const std::int64_t width = std::ssize(numbers) / change_.rows;
    return {numbers.begin() + row * width, numbers.begin() + (row + 1) * width};
  }

  const WrongChange& change_;
  Numbers total_;
  std::vector<Numbers> local_;
  std::optional<double> factor_of_total_;
};

/// A line for a report, or no text.
inline std::string pattern_of(const WrongChange& change) {
  const std::string pattern = PatternFinder(change).find();
  return pattern.empty() ? "" : "pattern: " + pattern;
}

}  // namespace stridecheck::detail
