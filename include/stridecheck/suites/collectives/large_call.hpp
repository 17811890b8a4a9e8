#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <stridecheck/search/verdict.hpp>
#include <stridecheck/suites/collectives/large.hpp>
#include <stridecheck/tensor/guarded_tensor.hpp>
#include <stridecheck/tensor/observation.hpp>
#include <string>
#include <utility>
#include <vector>

#ifdef STRIDECHECK_WITH_NCCL
#include <c10/cuda/CUDACachingAllocator.h>
#endif

namespace stridecheck::detail {

/// One rank's tensors of a large case. Kernels fill and check them, and only what was wrong leaves the rank.
class LargeTensors {
 public:
  LargeTensors(const CollectiveCase& call, int rank) : call_(call), rank_(rank), buffers_(buffers_of(call, rank)) {}

  std::vector<Allocation> allocate(at::Device device) {
    for (std::size_t i = 0; i < buffers_.size(); ++i) {
      allocations_.emplace_back(buffers_[i].layout, call_.dtype, device);
      checks_->fill_guards(guards(i), call_.dtype);
      checks_->fill(slice(i, buffers_[i].filled), values_for(call_), key(rank_, i));
    }
    return allocations_;
  }

  /// Notes the first `corruption` and the first `mismatch`. `changed_views` is by argument.
  Json check(const Json& changed_views) {
    for (std::size_t i = 0; i < buffers_.size(); ++i) {
      const auto& [slot, layout, filled, writable] = buffers_[i];
      const kernels::Summary stray = checks_->scan_guards(slice(i, {0, layout.size()}), guards(i));
      if (stray.wrong > 0)
        note("corruption", i, "writes where none may be, first at storage " + bracketed(stray.first_wrong));
      const kernels::Sources own{values_for(call_), {key(rank_, i)}};
      for (const IndexRange kept : {IndexRange{filled.begin, writable.begin}, IndexRange{writable.end, filled.end}})
        verify("corruption", i, kept, kept.begin, own);
      const bool is_promised = call_.operation != Operation::reduce || rank_ == call_.root;
      if (!writable.empty() && is_promised) check_result(i);
      if (const std::string argument = argument_text(call_, slot); changed_views.contains(argument))
        note("mismatch", i, changed_views[argument]);
    }
    return notes_;
  }

 private:
  [[nodiscard]] ValueKey key(int rank, std::size_t buffer) const {
    return {call_.seed, rank, static_cast<int>(buffer)};
  }

  [[nodiscard]] kernels::Guards guards(std::size_t i) const {
    return {allocations_[i].bytes.mutable_data_ptr(), allocations_[i].bytes.numel(), key(rank_, i)};
  }

  /// Every range here is a whole number of rows.
  [[nodiscard]] kernels::View slice(std::size_t i, IndexRange range) const {
    Layout layout = buffers_[i].layout;
    if (range.empty()) {
      layout = Layout::contiguous({0});
    } else if (range.end - range.begin < layout.size()) {
      const std::int64_t row = layout.size() / layout.shape[0];
      layout.offset += range.begin / row * layout.strides[0];
      layout.shape[0] = (range.end - range.begin) / row;
    }
    return {static_cast<std::byte*>(guards(i).begin) + StorageImage::leading_bytes, layout, call_.dtype, range.begin};
  }

  /// The stream of values that `from` offers this rank, and where in it they start.
  [[nodiscard]] std::pair<ValueKey, std::int64_t> offered(int from) const {
    const Form input = signature(call_.operation).input;
    if (input == Form::list) return {key(from, static_cast<std::size_t>(rank_)), 0};
    std::int64_t start = input == Form::piece && call_.in_place ? from * element_count(call_.shape) : 0;
    for (int to = 0; to < rank_ && input == Form::whole; ++to) start += element_count(piece_shape(call_, from, to));
    return {key(from, 0), start};
  }

  void check_result(std::size_t i) {
    const Signature forms = signature(call_.operation);
    const auto check_copy = [&](int from, IndexRange range) {
      const auto [source, start] = offered(from);
      verify("mismatch", i, range, start, {values_for(call_), {source}});
    };
    if (forms.reduces) return verify("mismatch", i, buffers_[i].writable, offered(0).second, reduction());
    if (forms.output != Form::whole)
      return check_copy(forms.output == Form::list ? buffers_[i].slot.index : call_.root, buffers_[i].writable);
    IndexRange range;
    for (int from = 0; from < call_.world; ++from) {
      range = {range.end, range.end + element_count(piece_shape(call_, from, rank_))};
      check_copy(from, range);
    }
  }

  [[nodiscard]] kernels::Sources reduction() const {
    using enum kernels::Combine;
    constexpr std::array combines{sum, sum, product, min, max, band, bor, bxor, sum};
    constexpr std::array on_bool{bor, bor, band, band, bor, band, bor, bxor, bor};
    const ReduceOp op = call_.reduce_op;
    kernels::Sources sources{values_for(call_),
                             {},
                             (call_.dtype == Dtype::boolean ? on_bool : combines)[op.kind],
                             op.kind == ReduceOp::avg ? 1.0 / call_.world : op.factor};
    for (int from = 0; from < call_.world; ++from) sources.keys.push_back(offered(from).first);
    return sources;
  }

  void verify(const char* verdict, std::size_t i, IndexRange range, std::int64_t start,
              const kernels::Sources& sources) {
    if (range.empty()) return;
    kernels::View view = slice(i, range);
    view.first_index = start;
    const kernels::Summary summary =
        checks_->verify(view, sources, {.same_bits = !has_lazy_view(call_) && !signature(call_.operation).reduces});
    if (summary.wrong == 0) return;
    note(verdict, i,
         cat(counted(summary.wrong, "number"), " wrong, by up to ", summary.worst_error, ", first at ",
             bracketed(coordinates(buffers_[i].layout.shape, range.begin + summary.first_wrong.at(0)))));
  }

  void note(const char* verdict, std::size_t i, const std::string& problem) {
    if (!notes_.contains(verdict)) notes_[verdict] = cat(argument_text(call_, buffers_[i].slot), ": ", problem);
  }

  const CollectiveCase& call_;
  int rank_;
  std::vector<Buffer> buffers_;
  std::vector<Allocation> allocations_;
  std::unique_ptr<DeviceChecks> checks_ = DeviceChecks::make();
  Json notes_ = Json::object();
};

/// The next case's check must find the memory free.
inline void give_back_room([[maybe_unused]] const CollectiveCase& call) {
#ifdef STRIDECHECK_WITH_NCCL
  if (case_bytes(call) > gibibyte) c10::cuda::CUDACachingAllocator::emptyCache();
#endif
}

}  // namespace stridecheck::detail
