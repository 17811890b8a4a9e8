#pragma once

// Adapts a user's property, with its reference in LibTorch, to the search and to the ranks.

#include <concepts>
#include <map>
#include <memory>
#include <optional>
#include <stridecheck/judge/locate.hpp>
#include <stridecheck/run/oracle.hpp>
#include <stridecheck/search/rapidcheck_generator.hpp>
#include <stridecheck/search/typed_case.hpp>
#include <stridecheck/tensor/compare_observations.hpp>
#include <stridecheck/tensor/probe_trace.hpp>
#include <stridecheck/tensor/reference_setup.hpp>
#include <stridecheck/tensor/subject.hpp>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace stridecheck::detail {

/// A request that has this key holds a trace's settings there, and the case under "case".
inline constexpr const char* trace_key = "stridecheck trace";

template <class P>
class TypedOracle final : public Oracle {
 public:
  using Case = typename P::Case;

  explicit TypedOracle(Json declared) : declared_(std::move(declared)) {}

  [[nodiscard]] double gibibytes(const AnyCase& drawn, const Setting& setting) const override {
    if constexpr (requires { P::admit(drawn.as<Case>(), setup_for(setting)); }) {
      return P::admit(drawn.as<Case>(), setup_for(setting));
    } else {
      return 0;
    }
  }

  [[nodiscard]] Comparer run_reference(const AnyCase& any, const Setting& setting) const override {
    const Case& drawn = any.as<Case>();
    using Reference = decltype(P::reference(drawn, setup_for(setting)));
    // The comparer is copied, and a reference need not be copyable.
    const auto reference = std::make_shared<const Reference>(P::reference(drawn, setup_for(setting)));
    return [&, reference](const HostObservations& observations) -> Outcome {
      if constexpr (requires { P::compare(drawn, *reference, Observations()); }) {
        return P::compare(drawn, *reference, torch_observations(observations));
      } else if constexpr (requires { Mesh(P::mesh(drawn)); }) {
        return judge_expected(P::mesh(drawn), *reference, observations);
      } else {
        return judge_expected({.dp = static_cast<int>(observations.size())}, *reference, observations);
      }
    };
  }

  [[nodiscard]] std::optional<Location> trace(const AnyCase& drawn, const Setting& setting,
                                              const AskRanks& ask_ranks) const override {
    const auto on_ranks = [&](const Json& settings) {
      std::string request;
      Json::to_cbor({{trace_key, settings}, {"case", drawn.json()}}, request);
      return ask_ranks(std::move(request));
    };
    const auto on_one_device = [&](const Json& settings) {
      const ProbeTrace probes(settings);
      static_cast<void>(P::reference(drawn.as<Case>(), setup_for(setting)));
      return host_view(ProbeTrace::or_else({}));
    };
    return locate_by_probes({on_ranks, on_one_device});
  }

 private:
  [[nodiscard]] ReferenceSetup setup_for(const Setting& setting) const {
    return {setting.world, reference_device(setting.device), {}, &declared_};
  }

  Json declared_;
};

template <class P, class S>
class TypedRankSide final : public RankSide {
 public:
  explicit TypedRankSide(Rank& everyone) : everyone_(everyone) { subject_of(everyone); }

  static std::unique_ptr<RankSide> make(Rank& everyone) { return std::make_unique<TypedRankSide>(everyone); }

  Observation run(const Json& request) override {
    if (!request.contains(trace_key)) return run_case(case_from<P>(request));
    const ProbeTrace probes(request[trace_key]);
    return ProbeTrace::or_else(run_case(case_from<P>(request["case"])));
  }

 private:
  Observation run_case(const typename P::Case& drawn) {
    const std::vector<int> members = ranks_taking_part<P>(drawn, everyone_.world());
    if (!contains(members, everyone_.index())) return {};
    Rank& rank = everyone_.among(members);
    if constexpr (std::same_as<S, NoSubject>) {
      return P::run(rank, drawn);
    } else {
      return P::run(rank, subject_of(rank), drawn);
    }
  }

  /// Makes the subject in place, since it need not be movable.
  struct Holder {
    explicit Holder(Rank& rank) : subject(make_subject<S>(rank)) {}
    S subject;
  };

  S& subject_of(Rank& rank) { return subjects_.try_emplace(&rank, rank).first->second.subject; }

  Rank& everyone_;
  std::map<const Rank*, Holder> subjects_;  // There is one for each group.
};

template <class P, class S>
Contract<typename P::Case> contract_for([[maybe_unused]] Device device) {
  if constexpr (requires { P::template contract<S>(device); }) {
    return P::template contract<S>(device);
  } else if constexpr (HasContract<S, typename P::Case>) {
    return S::contract(device);
  } else if constexpr (!MakesGroup<S> && requires { P::default_contract(device); }) {
    return P::default_contract(device);
  } else {
    return {};
  }
}

template <class P, class S>
std::vector<std::string> operations_for([[maybe_unused]] int world) {
  if constexpr (requires { P::template operations<S>(world); }) {
    return P::template operations<S>(world);
  } else {
    return {""};
  }
}

template <class P>
concept HasRapidCheckGenerator = requires(const DrawRequest& request) {
  { P::generate(request) } -> std::convertible_to<rc::Gen<typename P::Case>>;
};

/// The optional members of a property that change what is checked or reported.
template <class P, class Case = typename P::Case>
std::vector<OptionalMember> property_members() {
  constexpr bool compares = requires(const Case& drawn, const ReferenceSetup& setup) {
    P::compare(drawn, P::reference(drawn, setup), Observations());
  };
  constexpr bool shrinks = requires(const Case& drawn) { P::shrink(drawn); };
  return {{"shrink", shrinks, "static std::vector<Case> shrink(const Case&)"},
          {"features", requires(const Case& drawn) { P::features(drawn); },
           "static std::vector<stridecheck::Feature<Case>> features(const Case&)"},
          {"mesh", requires(const Case& drawn) { Mesh(P::mesh(drawn)); }, "static stridecheck::Mesh mesh(const Case&)"},
          {"members", requires(const Case& drawn) { std::vector<int>(P::members(drawn)); },
           "static std::vector<int> members(const Case&)"},
          {"compare", compares,
           "static stridecheck::Outcome compare(const Case&, const Reference&, const stridecheck::Observations&)"}};
}

template <class P, class S>
std::vector<AnyProperty> erased_property(Device device) {
  using Generators = std::conditional_t<HasRapidCheckGenerator<P>, RapidCheckGenerator<P>, ChoicesGenerator<P>>;
  Json declared;
  if constexpr (requires { P::template declared<S>(); }) declared = P::template declared<S>();
  const Exclusions<typename P::Case> contract{contract_for<P, S>(device)};
  const auto source = std::make_shared<const TypedSource<P, Generators>>(declared, contract);
  return {{{source, operations_for<P, S>}, std::make_shared<const TypedOracle<P>>(declared)}};
}

}  // namespace stridecheck::detail
