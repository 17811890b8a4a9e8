#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <iterator>
#include <map>
#include <stridecheck/collectives/call.hpp>
#include <stridecheck/collectives/large.hpp>
#include <stridecheck/collectives/large_call.hpp>
#include <stridecheck/run/pacer.hpp>
#include <string>
#include <utility>
#include <vector>

namespace stridecheck::detail {

/// One rank's side of all the calls of a case.
class CallSequence {
 public:
  /// `given` are the tensors of a case that has only one call.
  CallSequence(const CollectiveCase& own, const Rank& rank, const std::vector<Allocation>& given = {})
      : own_(own), rank_(rank), cases_(calls_of(own)) {
    for (const CollectiveCase& each : cases_) calls_.emplace_back(each, rank, given);
  }
  CallSequence(const CallSequence&) = delete;
  CallSequence& operator=(const CallSequence&) = delete;
  ~CallSequence() = default;

  template <class S>
  Observation run(S& subject) {
    if (own_.timing == Timing{}) {
      issue(subject);
      return observe();
    }
    Tensors storages;
    for (const CollectiveCall& call : calls_) std::ranges::move(call.storages(), std::back_inserter(storages));
    Pacer pacer(own_.timing, rank_, storages);
    pacer.pace(0, storages.size(), [&] { issue(subject); });
    pacer.finish();
    return observe();
  }

 private:
  template <class S>
  void issue(S& subject) {
    if (own_.sequence.mode == Sequence::Mode::blocking) calls_.front().invoke(subject);
    if (own_.sequence.mode == Sequence::Mode::coalesced) coalesce(subject);
    if constexpr (StartsCalls<S>) {
      if (own_.sequence.mode == Sequence::Mode::asynchronous) start_and_wait(subject);
    }
  }

  template <class S>
  void coalesce(S& subject) {
    using enum Operation;
    Tensors inputs;
    Tensors outputs;
    for (const CollectiveCall& call : calls_) {
      inputs.push_back(call.inputs()[0]);
      if (!call.outputs().empty()) outputs.push_back(call.outputs()[0]);
    }
    // clang-format off
    if constexpr (HasAllReduceCoalesced<S>) if (own_.operation == all_reduce)
      subject.all_reduce_coalesced(inputs, own_.reduce_op);
    if constexpr (HasAllGatherCoalesced<S>) if (own_.operation == all_gather_into_tensor)
      subject.all_gather_into_tensor_coalesced(outputs, inputs);
    if constexpr (HasReduceScatterCoalesced<S>) if (own_.operation == reduce_scatter_tensor)
      subject.reduce_scatter_tensor_coalesced(outputs, inputs, own_.reduce_op);
    // clang-format on
  }

  // After the last wait every result is there, whichever wait finished which call. So each is copied after its own.
  template <class S>
  void start_and_wait(S& subject) {
    std::vector<std::function<void()>> waits;
    for (CollectiveCall& call : calls_) waits.emplace_back(subject.start([&] { call.invoke(subject); }));
    for (const std::size_t index : wait_order(own_.sequence, rank_.index())) {
      waits[index]();
      Observation live;
      calls_[index].observe(call_label(own_.sequence, index), live);
      for (const auto& [argument, storage] : live.tensors) after_its_wait_[argument] = storage.clone();
    }
  }

  [[nodiscard]] Observation observe() const {
    Observation observation;
    for (std::size_t i = 0; i < calls_.size(); ++i) calls_[i].observe(call_label(own_.sequence, i), observation);
    for (const auto& [argument, copy] : after_its_wait_) {
      if (!std::exchange(observation.tensors[argument], copy).equal(copy))
        observation.notes[argument] = "it changed after its wait had returned";
    }
    return observation;
  }

  const CollectiveCase& own_;
  const Rank& rank_;
  std::vector<CollectiveCase> cases_;
  std::vector<CollectiveCall> calls_;
  std::map<std::string, at::Tensor> after_its_wait_;
};

template <class S>
Observation run_collective(const CollectiveCase& call, const Rank& rank, S& subject) {
  if (!is_checked_by_kernels(call, rank.device())) return CallSequence(call, rank).run(subject);
  Observation summary;
  {
    LargeTensors tensors(call, rank.index());
    const Json changed_views = CallSequence(call, rank, tensors.allocate(rank.device())).run(subject).notes;
    summary.notes = tensors.check(changed_views);
  }
  give_back_room(call);
  return summary;
}

}  // namespace stridecheck::detail
