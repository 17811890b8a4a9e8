#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <iterator>
#include <map>
#include <memory>
#include <stridecheck/suites/collectives/call_tensors.hpp>
#include <stridecheck/suites/collectives/large.hpp>
#include <stridecheck/suites/collectives/large_call.hpp>
#include <stridecheck/tensor/pacer.hpp>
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

  Observation run(AnyCollectives& subject) {
    if (own_.timing == Timing{}) {
      issue(subject);
      return observe();
    }
    Tensors storages;
    for (const CallTensors& call : calls_) std::ranges::move(call.storages(), std::back_inserter(storages));
    Pacer pacer(own_.timing, rank_, storages);
    pacer.pace(0, storages.size(), [&] { issue(subject); });
    pacer.finish();
    return observe();
  }

 private:
  void issue(AnyCollectives& subject) {
    switch (own_.sequence.mode) {
      case Sequence::Mode::blocking: return subject.call(calls_.front().arguments());
      case Sequence::Mode::coalesced: return coalesce(subject);
      case Sequence::Mode::asynchronous: return start_and_wait(subject);
    }
  }

  void coalesce(AnyCollectives& subject) {
    CallArguments all{own_.operation, own_.reduce_op, rank_.index(), own_.root, own_.peer};
    for (CallTensors& call : calls_) {
      const CallArguments& own = call.arguments();
      all.inputs.push_back(own.inputs[0]);
      if (!own.outputs.empty()) all.outputs.push_back(own.outputs[0]);
    }
    subject.call_coalesced(all);
  }

  // After the last wait every result is there, whichever wait finished which call. So each is copied after its own.
  void start_and_wait(AnyCollectives& subject) {
    std::vector<std::function<void()>> waits;
    for (CallTensors& call : calls_) waits.emplace_back(subject.start(call.arguments()));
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
  std::vector<CallTensors> calls_;
  std::map<std::string, at::Tensor> after_its_wait_;
};

inline Observation run_collective_once(const CollectiveCase& call, const Rank& rank, AnyCollectives& subject) {
  if (!is_checked_by_kernels(call, rank.device().is_cuda() ? Device::cuda : Device::cpu))
    return CallSequence(call, rank).run(subject);
  Observation summary;
  {
    LargeTensors tensors(call, rank.index());
    const Json changed_views = CallSequence(call, rank, tensors.allocate(rank.device())).run(subject).notes;
    summary.notes = tensors.check(changed_views);
  }
  give_back_room(call);
  return summary;
}

inline Observation run_collective(const CollectiveCase& call, const Rank& rank, AnyCollectives& subject) {
  subject.use_settings(call.settings);
  return rehearsed(call, [&](const CollectiveCase& made) { return run_collective_once(made, rank, subject); });
}

class CollectivesSide final : public RankSide {
 public:
  CollectivesSide(Rank& everyone, CollectivesFactory make) : everyone_(everyone), make_(make) { subject_of(everyone); }

  Observation run(const Json& drawn) override {
    const auto call = drawn.get<CollectiveCase>();
    const std::vector<int> members = members_of(call);
    if (!contains(members, everyone_.index())) return {};
    Rank& rank = everyone_.among(members);
    return run_collective(call, rank, subject_of(rank));
  }

 private:
  AnyCollectives& subject_of(Rank& rank) {
    std::unique_ptr<AnyCollectives>& subject = subjects_[&rank];
    if (!subject) subject = make_(rank);
    return *subject;
  }

  Rank& everyone_;
  CollectivesFactory make_;
  std::map<const Rank*, std::unique_ptr<AnyCollectives>> subjects_;  // There is one for each group.
};

}  // namespace stridecheck::detail
