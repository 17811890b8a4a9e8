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

/// `got` must have as many elements as `expected.value`.
inline Comparison compare_elements(const at::Tensor& got, const Expected& expected) {
  constexpr std::size_t most_lines = 4;
  const auto if_defined = [](const at::Tensor& tensor) {
    return tensor.defined() ? std::optional<Scalars>(tensor) : std::nullopt;
  };
  const Scalars actual(got);
  const Scalars wanted(expected.value);
  const auto bound = if_defined(expected.bound);
  const auto alternative = if_defined(expected.alternative);
  const Dtype dtype = actual.dtype();
  Comparison result;
  result.checked = actual.size();
  if (actual.size() != wanted.size() || (bound && bound->size() != actual.size())) {
    throw Error("an expected value or its bound has another size than the tensor; correct the reference");
  }
  if (!bound && dtype == wanted.dtype() && std::ranges::equal(actual.bytes(), wanted.bytes())) return result;

  const auto agrees = [&](std::int64_t i, double allowed) {
    // PyTorch reads any non-zero byte as true.
    if (dtype == Dtype::boolean) return (actual.bits(i) != 0) == (wanted.bits(i) != 0);
    if (expected.same_bits || !is_floating(dtype)) return actual.bits(i) == wanted.bits(i);
    return is_within(actual.number(i), wanted.number(i), allowed) ||
           (alternative && is_within(actual.number(i), alternative->number(i), allowed));
  };
  for (std::int64_t i = 0; i < actual.size(); ++i) {
    const double allowed = bound ? bound->number(i) : 0;
    if (std::isinf(allowed)) ++result.unchecked;
    const std::int64_t element = i / part_count(dtype);
    if (std::isinf(allowed) || agrees(i, allowed) || (!result.wrong.empty() && result.wrong.back() == element))
      continue;
    result.wrong.push_back(element);
    if (result.lines.size() == most_lines) continue;
    std::string line = cat(bracketed(coordinates(got.sizes().vec(), element)), "  got ", actual.text(element),
                           ", expected ", wanted.text(element));
    if (allowed > 0) line += cat(" within ", allowed);
    if (alternative && alternative->text(element) != wanted.text(element)) line += " or " + alternative->text(element);
    if (actual.text(element) == wanted.text(element))
      line += cat(" (bits ", std::hex, actual.bits(i), ", expected ", wanted.bits(i), ')');
    result.lines.push_back(line);
  }
  result.checked -= result.unchecked;
  return result;
}

inline std::string wrong_count_text(const Comparison& comparison, const at::Tensor& got) {
  return cat(comparison.wrong.size(), " of ", counted(got.numel(), "element"), " wrong");
}

}  // namespace detail
}  // namespace stridecheck
