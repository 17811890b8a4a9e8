#pragma once

#include <c10/core/impl/VirtualGuardImpl.h>
#include <cstdio>
#include <map>
#include <stridecheck/search/case_space.hpp>
#include <stridecheck/tensor/rendezvous.hpp>
#include <vector>

#include <atomic>
#include <cstdint>
#include <exception>
#include <stridecheck/ranks/worker.hpp>
#include <stridecheck/run/subject.hpp>
#include <stridecheck/support/json.hpp>
#include <stridecheck/tensor/link_store.hpp>
#include <stridecheck/tensor/observation.hpp>
#include <stridecheck/tensor/rank.hpp>
#include <string>
#include <string_view>
#include <type_traits>

// After libtorch.hpp, which keeps this from redefining CHECK.
#include <ATen/Parallel.h>

namespace stridecheck::detail {

/// The part of a rank that is the same for every property and subject.
class TorchWorker : public Worker {
 public:
  TorchWorker(const RankContext& context, Group (*make_group)(const GroupSetup&))
      : rank_(join_group(context, make_group)) {
    try {
      rank_.group()->getSequenceNumberForGroup();
    } catch (const std::exception&) {
      counts_collectives_ = false;
    }
  }

  std::int64_t progress() override { return collectives_entered() - entered_before_case_; }

  // A device-side assert or an illegal access makes every later CUDA call fail, even a query.
  bool is_broken() override {
    if (!rank_.device().is_cuda()) return false;
    try {
      const c10::impl::VirtualGuardImpl cuda(at::kCUDA);
      cuda.queryStream(cuda.getStream(rank_.device()));
      return false;
    } catch (const std::exception& error) {
      // The call that threw may have told of it only as a failure of its own, as cuBLAS does.
      static_cast<void>(std::fprintf(stderr, "%s\n", first_line(error.what()).c_str()));
      return true;
    }
  }

 protected:
  Rank& rank() { return rank_; }
  void begin_case() { entered_before_case_ = collectives_entered(); }

 private:
  static Rank join_group(const RankContext& context, Group (*make_group)(const GroupSetup&)) {
    at::set_num_threads(1);  // Ranks already share the cores.
    const GroupSetup setup{c10::make_intrusive<LinkStore>(*context.link), context.index, context.world,
                           torch_device(context.gpu)};
    if (setup.device.is_cuda()) {
      at::globalContext().lazyInitDevice(at::kCUDA);
      c10::impl::VirtualGuardImpl(at::kCUDA).setDevice(setup.device);
    }
    return {setup, make_group};
  }

  std::int64_t collectives_entered() {
    return counts_collectives_ ? static_cast<std::int64_t>(rank_.group()->getSequenceNumberForGroup()) : 0;
  }

  Rank rank_;
  bool counts_collectives_ = true;
  std::atomic<std::int64_t> entered_before_case_ = 0;
};

template <class P>
concept MakesSubjectPerCase = P::makes_subject_per_case;

template <class P, class S>
class PropertyWorker : public TorchWorker {
 public:
  explicit PropertyWorker(const RankContext& context) : TorchWorker(context, make_group_for<S>) { subject_of(rank()); }

  std::string run(std::string_view request) override {
    begin_case();
    const auto drawn = Json::from_cbor(request).get<typename P::Case>();
    const std::vector<int> members = Space<P>::members(drawn, rank().world());
    if (!contains(members, rank().index())) return encode({});
    Rank& place = rank().among(members);
    if constexpr (MakesSubjectPerCase<P>) {
      return encode(P::template run<S>(place, drawn));
    } else if constexpr (std::same_as<S, NoSubject>) {
      return encode(P::run(place, drawn));
    } else {
      return encode(P::run(place, subject_of(place), drawn));
    }
  }

 private:
  using Kept = std::conditional_t<MakesSubjectPerCase<P>, NoSubject, S>;

  /// Makes the subject in place, since it need not be movable.
  struct Holder {
    explicit Holder(Rank& place) : subject(make_subject<Kept>(place)) {}
    Kept subject;
  };

  Kept& subject_of(Rank& place) { return subjects_.try_emplace(&place, place).first->second.subject; }

  std::map<const Rank*, Holder> subjects_;  // One for each group.
};

template <class P, class S>
SubjectFacts<typename P::Case> subject_facts() {
  return {subject_name<S>(), own_device<S>(),    Registered<PropertyWorker<P, S>>::id,
          backend_name<S>,   contract_for<P, S>, operations_for<P, S>,
          declared_for<P, S>};
}

}  // namespace stridecheck::detail
