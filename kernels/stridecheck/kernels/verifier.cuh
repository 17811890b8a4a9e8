#pragma once

#include <memory>
#include <stridecheck/kernels/checks.cuh>

namespace stridecheck::kernels {

/// Checks tensors where they lie, each in one pass. It owns 48 bytes on the current device, and each call waits for
/// the stream. One thread may use it at a time.
class Verifier {
 public:
  explicit Verifier(cudaStream_t stream = nullptr) : launcher_{stream} {
    void* totals = nullptr;
    detail::require_success(cudaMalloc(&totals, sizeof(detail::Totals)), "allocating on the GPU");
    totals_.reset(static_cast<detail::Totals*>(totals));
    reset();
  }

  Summary verify(const View& view, const Sources& expected, Tolerance tolerance = {}) {
    detail::check_sources(view, expected, tolerance, totals_.get(), launcher_);
    return take().summary(detail::part_count(view.dtype), -view.first_index);
  }

  Summary verify(const View& view, const View& expected, Tolerance tolerance = {}) {
    detail::check_tensor(view, expected, tolerance, totals_.get(), launcher_);
    return take().summary(detail::part_count(view.dtype));
  }

  /// Finds writes outside the view's elements: before it, after it, and in its gaps.
  Summary scan_guards(const View& view, const Guards& guards) {
    detail::check_guards(view, guards, totals_.get(), launcher_);
    return take().summary(detail::part_count(view.dtype), -detail::guards_before(view, guards));
  }

 private:
  struct Free {
    void operator()(detail::Totals* totals) const { cudaFree(totals); }
  };

  void copy(detail::Totals* to, const detail::Totals* from) const {
    detail::require_success(cudaMemcpyAsync(to, from, sizeof *to, cudaMemcpyDefault, launcher_.stream),
                            "copying a summary");
    detail::require_success(cudaStreamSynchronize(launcher_.stream), "the work on the stream");
  }

  void reset() const {
    const detail::Totals clean;
    copy(totals_.get(), &clean);
  }

  [[nodiscard]] detail::Totals take() const {
    detail::Totals totals;
    copy(&totals, totals_.get());
    if (totals.wrong > 0) reset();
    return totals;
  }

  detail::OnStream launcher_;
  std::unique_ptr<detail::Totals, Free> totals_;
};

}  // namespace stridecheck::kernels
