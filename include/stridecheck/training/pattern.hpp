#pragma once

#include <cmath>
#include <cstddef>
#include <stridecheck/support/text.hpp>
#include <stridecheck/tensor/libtorch.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace stridecheck::detail {

/// Says in words how a wrong gradient or update relates to the right one, where that is plain. Otherwise empty.
/// `local` holds each rank's own gradient.
inline std::string pattern_of(std::string_view what, const at::Tensor& got, const at::Tensor& right,
                              const std::vector<at::Tensor>& local) {
  const auto flat = [](const at::Tensor& tensor) { return tensor.to(at::kCPU, at::kDouble).flatten(); };
  const at::Tensor wrong = flat(got);
  const auto is_zero = [](const at::Tensor& tensor) { return !tensor.any().item<bool>(); };
  const auto factor_from = [&](const at::Tensor& base) {
    const auto factor = (wrong.dot(base) / base.dot(base)).item<double>();
    const bool fits = ((wrong - base * factor).abs().max() <= wrong.abs().max() * 0.01).item<bool>();
    return fits && wrong.numel() > 1 ? factor : std::nan("");
  };
  if (is_zero(wrong)) return cat("pattern: no ", what, " at all");
  if (is_zero(flat(right))) return cat("pattern: there should be no ", what);
  for (std::size_t rank = 0; rank < local.size(); ++rank) {
    if (local[rank].defined() && flat(local[rank]).equal(wrong))
      return cat("pattern: rank ", rank, "'s local gradient, not the average");
  }
  if (const double factor = factor_from(flat(right)); std::isfinite(factor))
    return cat("pattern: the ", what, " is the right one times ", factor);
  for (std::size_t rank = 0; rank < local.size(); ++rank) {
    if (local[rank].defined() && std::isfinite(factor_from(flat(local[rank]))))
      return cat("pattern: the ", what, " follows rank ", rank, "'s local gradient");
  }
  return wrong.numel() == 1
             ? cat("pattern: the ", what, " is ", (wrong / flat(right)).item<double>(), " times the right one")
             : "";
}

}  // namespace stridecheck::detail
