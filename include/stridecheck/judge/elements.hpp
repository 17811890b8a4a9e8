#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <stridecheck/layout/host_tensor.hpp>
#include <stridecheck/support/error.hpp>
#include <stridecheck/support/text.hpp>
#include <string>
#include <vector>

// Compares two tensors, one real number at a time.
namespace stridecheck::detail {

/// The elements that stand for a tensor which is too large to reach the judge whole.
struct Excerpt {
  Shape whole_shape{};
  std::vector<std::int64_t> indices{};  ///< Logical ones, in order.
};

/// What a tensor should hold. Unless `same_bits` is set, ±0 agree and so do all NaNs.
struct RightValues {
  HostTensor value{};
  HostTensor bound{};        ///< For each number. An infinite one allows anything, and none demands equality.
  HostTensor alternative{};  ///< As right as `value`, where conventions differ.
  bool same_bits = false;
  /// Gives a wider bound that is costly to find, so it is asked for only once `bound` has failed.
  std::function<HostTensor()> full_bound{};
  /// Gives a bound between those two, which is cheaper than the full one. It is tried first, and changes no verdict.
  std::function<HostTensor()> partial_bound{};
  /// Says what is wrong with a tensor whose elements are each within their bounds, or gives no text.
  std::function<std::string(const HostTensor& got)> check_whole{};
  std::shared_ptr<const Excerpt> excerpt{};  ///< If it is set, both sides are these elements of a larger tensor.
};

struct Comparison {
  std::vector<std::int64_t> wrong;  ///< Logical indices, in order.
  std::vector<std::string> lines;   ///< The first few of them.
  std::int64_t unchecked = 0;       ///< Real numbers whose bound is infinite.
  std::int64_t checked = 0;
};

inline bool is_within(double got, double wanted, double bound) {
  return got == wanted || (std::isnan(got) && std::isnan(wanted)) || std::abs(got - wanted) <= bound;
}

class ElementComparer {
 public:
  ElementComparer(const HostTensor& got, const RightValues& right, const HostTensor& bound)
      : got_(got), right_(right), bound_(bound) {
    const std::int64_t count = got.number_count();
    if (right.value.number_count() != count || (bound.defined() && bound.number_count() != count))
      throw Error("an expected value or its bound has another size than the tensor; correct the reference");
  }

  [[nodiscard]] Comparison compare() const {
    constexpr std::size_t most_lines = 4;
    const std::int64_t count = got_.number_count();
    Comparison result;
    result.checked = count;
    if (!bound_.defined() && has_same_bytes()) return result;
    for (std::int64_t i = 0; i < count; ++i) {
      const std::int64_t element = i / part_count(got_.dtype());
      if (std::isinf(allowed(i))) {
        ++result.unchecked;
      } else if (!agrees(i) && (result.wrong.empty() || result.wrong.back() != element)) {
        result.wrong.push_back(element);
        if (result.lines.size() < most_lines) result.lines.push_back(describe(i, element));
      }
    }
    result.checked -= result.unchecked;
    return result;
  }

 private:
  [[nodiscard]] bool has_same_bytes() const {
    if (got_.dtype() != right_.value.dtype()) return false;
    return got_.bytes().empty() ||
           std::memcmp(got_.bytes().data(), right_.value.bytes().data(), got_.bytes().size()) == 0;
  }

  [[nodiscard]] double allowed(std::int64_t i) const { return bound_.defined() ? bound_.number(i) : 0; }

  [[nodiscard]] bool agrees(std::int64_t i) const {
    const HostTensor& wanted = right_.value;
    // PyTorch reads any non-zero byte as true.
    if (got_.dtype() == Dtype::boolean) return (got_.bits(i) != 0) == (wanted.bits(i) != 0);
    const bool compares_bits = right_.same_bits || !is_floating(got_.dtype());
    if (compares_bits && got_.dtype() == wanted.dtype()) return got_.bits(i) == wanted.bits(i);
    if (is_within(got_.number(i), wanted.number(i), allowed(i))) return true;
    return right_.alternative.defined() && is_within(got_.number(i), right_.alternative.number(i), allowed(i));
  }

  [[nodiscard]] std::string describe(std::int64_t i, std::int64_t element) const {
    const std::string got = got_.text(element);
    const std::string wanted = right_.value.text(element);
    const Excerpt* excerpt = right_.excerpt.get();
    const auto place = excerpt == nullptr
                           ? coordinates(got_.shape(), element)
                           : coordinates(excerpt->whole_shape, excerpt->indices.at(static_cast<std::size_t>(element)));
    std::string line = cat(bracketed(place), "  got ", got, ", expected ", wanted);
    if (allowed(i) > 0) line += cat(" within ", allowed(i));
    if (right_.alternative.defined() && right_.alternative.text(element) != wanted)
      line += " or " + right_.alternative.text(element);
    if (got == wanted) line += cat(" (bits ", std::hex, got_.bits(i), ", expected ", right_.value.bits(i), ')');
    return line;
  }

  const HostTensor& got_;
  const RightValues& right_;
  const HostTensor& bound_;
};

/// `got` must have as many numbers as `right.value`.
inline Comparison compare_elements(const HostTensor& got, const RightValues& right) {
  Comparison comparison = ElementComparer(got, right, right.bound).compare();
  for (const auto* wider_bound : {&right.partial_bound, &right.full_bound}) {
    if (!comparison.wrong.empty() && *wider_bound) comparison = ElementComparer(got, right, (*wider_bound)()).compare();
  }
  return comparison;
}

inline std::string wrong_count_text(const Comparison& comparison, const HostTensor& got) {
  return cat(comparison.wrong.size(), " of ", counted(got.elements(), "element"), " wrong");
}

}  // namespace stridecheck::detail
