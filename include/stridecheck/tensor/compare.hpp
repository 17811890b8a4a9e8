#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <stridecheck/layout/encoding.hpp>
#include <stridecheck/layout/layout.hpp>
#include <stridecheck/support/text.hpp>
#include <stridecheck/tensor/libtorch.hpp>
#include <stridecheck/tensor/scalar_type.hpp>
#include <string>
#include <vector>

namespace stridecheck {

/// What a tensor should hold. Unless `same_bits` is set, ±0 agree and so do all NaNs.
struct Expected {
  at::Tensor value{};        ///< Of the tensor's dtype or, if that is floating, a wider one.
  at::Tensor bound{};        ///< float64, per element (per part, if complex). Infinite: anything goes.
  at::Tensor alternative{};  ///< As right as `value`, where conventions differ.
  bool same_bits = false;
};

/// By the names in `Observation::tensors`.
using Expectation = std::map<std::string, Expected>;

namespace detail {

struct Comparison {
  std::vector<std::int64_t> wrong;  ///< Logical indices, in order.
  std::vector<std::string> lines;   ///< The first few of them.
  std::int64_t unchecked = 0;       ///< Real numbers whose bound is infinite.
  std::int64_t checked = 0;
};

/// The real numbers of a packed CPU tensor, in order.
class Scalars {
 public:
  explicit Scalars(const at::Tensor& tensor)
      : packed_(packed_on_host(tensor)),
        dtype_(dtype_of(tensor)),
        part_(part_dtype(dtype_)),
        bytes_(bytes_of(packed_)) {}

  [[nodiscard]] Dtype dtype() const { return dtype_; }
  [[nodiscard]] ByteView bytes() const { return bytes_; }
  [[nodiscard]] std::int64_t size() const { return packed_.numel() * part_count(dtype_); }
  [[nodiscard]] std::uint64_t bits(std::int64_t index) const {
    return load_bits(bytes_.data() + index * item_size(part_), part_);
  }
  [[nodiscard]] double number(std::int64_t index) const { return decode(part_, bits(index)); }
  [[nodiscard]] std::string text(std::int64_t element) const {
    return element_text(dtype_, bytes_.data() + element * item_size(dtype_));
  }

 private:
  at::Tensor packed_;
  Dtype dtype_;
  Dtype part_;
  ByteView bytes_;
};

inline bool is_within(double got, double wanted, double bound) {
  return got == wanted || (std::isnan(got) && std::isnan(wanted)) || std::abs(got - wanted) <= bound;
}

/// Compares one real number at a time. `got` must have as many elements as `expected.value`.
class ElementComparer {
 public:
  ElementComparer(const at::Tensor& got, const Expected& expected)
      : shape_(got.sizes().vec()), same_bits_(expected.same_bits), actual_(got), wanted_(expected.value) {
    if (expected.bound.defined()) bound_.emplace(expected.bound);
    if (expected.alternative.defined()) alternative_.emplace(expected.alternative);
    if (actual_.size() != wanted_.size() || (bound_ && bound_->size() != actual_.size())) {
      throw Error("an expected value or its bound has another size than the tensor; correct the reference");
    }
  }

  [[nodiscard]] Comparison compare() const {
    constexpr std::size_t most_lines = 4;
    Comparison result;
    result.checked = actual_.size();
    if (!bound_ && actual_.dtype() == wanted_.dtype() && std::ranges::equal(actual_.bytes(), wanted_.bytes()))
      return result;
    for (std::int64_t i = 0; i < actual_.size(); ++i) {
      const std::int64_t element = i / part_count(actual_.dtype());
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
  [[nodiscard]] double allowed(std::int64_t i) const { return bound_ ? bound_->number(i) : 0; }

  [[nodiscard]] bool agrees(std::int64_t i) const {
    // PyTorch reads any non-zero byte as true.
    if (actual_.dtype() == Dtype::boolean) return (actual_.bits(i) != 0) == (wanted_.bits(i) != 0);
    if (same_bits_ || !is_floating(actual_.dtype())) return actual_.bits(i) == wanted_.bits(i);
    return is_within(actual_.number(i), wanted_.number(i), allowed(i)) ||
           (alternative_ && is_within(actual_.number(i), alternative_->number(i), allowed(i)));
  }

  [[nodiscard]] std::string describe(std::int64_t i, std::int64_t element) const {
    const std::string got = actual_.text(element);
    const std::string wanted = wanted_.text(element);
    std::string line = cat(bracketed(coordinates(shape_, element)), "  got ", got, ", expected ", wanted);
    if (allowed(i) > 0) line += cat(" within ", allowed(i));
    if (alternative_ && alternative_->text(element) != wanted) line += " or " + alternative_->text(element);
    if (got == wanted) line += cat(" (bits ", std::hex, actual_.bits(i), ", expected ", wanted_.bits(i), ')');
    return line;
  }

  Shape shape_;
  bool same_bits_;
  Scalars actual_;
  Scalars wanted_;
  std::optional<Scalars> bound_;
  std::optional<Scalars> alternative_;
};

inline Comparison compare_elements(const at::Tensor& got, const Expected& expected) {
  return ElementComparer(got, expected).compare();
}

inline std::string wrong_count_text(const Comparison& comparison, const at::Tensor& got) {
  return cat(comparison.wrong.size(), " of ", counted(got.numel(), "element"), " wrong");
}

}  // namespace detail
}  // namespace stridecheck
