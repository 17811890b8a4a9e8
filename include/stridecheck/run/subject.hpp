#pragma once

#include <any>
#include <concepts>
#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stridecheck/ranks/rank_pool.hpp>
#include <stridecheck/search/contract.hpp>
#include <stridecheck/search/result.hpp>
#include <stridecheck/support/device.hpp>
#include <stridecheck/tensor/process_group.hpp>
#include <stridecheck/tensor/rank.hpp>
#include <string>
#include <string_view>
#include <vector>

// A subject's optional members, with their defaults.
namespace stridecheck::detail {

/// For a property that runs by itself.
struct NoSubject {
  static constexpr std::string_view name = "itself";
  explicit NoSubject(Rank& /*rank*/) {}
};

template <class S>
concept MakesGroup = requires(const GroupSetup& setup) {
  { S::make_group(setup) } -> std::convertible_to<Group>;
};

template <class S>
std::string subject_name() {
  if constexpr (requires { std::string(S::name); }) {
    return std::string(S::name);
  } else {
    constexpr std::string_view noise = "(anonymous namespace)::";
    std::string name = c10::demangle(typeid(S).name());
    for (auto at = name.find(noise); at != std::string::npos; at = name.find(noise)) name.erase(at, noise.size());
    return name;
  }
}

template <class S>
constexpr std::optional<Device> own_device() {
  if constexpr (requires { Device{S::device}; }) {
    return S::device;
  } else {
    return std::nullopt;
  }
}

template <class S>
std::string backend_name(Device device) {
  if constexpr (requires { std::string(S::backend); }) {
    return std::string(S::backend);
  } else {
    return std::string(MakesGroup<S> ? "custom" : default_backend(device));
  }
}

template <class S>
Group make_group_for(const GroupSetup& setup) {
  if constexpr (MakesGroup<S>) {
    return S::make_group(setup);
  } else {
    return make_default_group(setup);
  }
}

template <class S>
S make_subject(Rank& rank) {
  if constexpr (std::constructible_from<S, Rank&>) {
    return S(rank);
  } else {
    static_assert(std::constructible_from<S, const Group&>,
                  "a subject needs a constructor from stridecheck::Rank& or stridecheck::Group");
    return S(rank.group());
  }
}

template <class P, class S>
Contract<typename P::Case> contract_for(Device device) {
  if constexpr (requires { P::template contract<S>(device); }) {
    return P::template contract<S>(device);
  } else if constexpr (requires { Contract<typename P::Case>(S::contract(device)); }) {
    return S::contract(device);
  } else if constexpr (!MakesGroup<S> && requires { P::default_contract(device); }) {
    return P::default_contract(device);
  } else {
    return {};
  }
}

template <class P, class S>
std::vector<std::string> operations_for(int world) {
  if constexpr (requires { P::template operations<S>(world); }) {
    return P::template operations<S>(world);
  } else {
    return {""};
  }
}

template <class P, class S>
Json declared_for() {
  if constexpr (requires { P::template declared<S>(); }) {
    return P::template declared<S>();
  } else {
    return {};
  }
}

/// A subject whose ranks run in another language.
template <class Case>
struct ForeignRanks {
  std::shared_ptr<RankPool> pool;
  std::function<std::string(const Case&)> request;
  /// The same case in that language on one device, if it can be run so. It must agree with the reference.
  std::function<std::string(const Case&)> request_on_one_device{};
  bool sleeps_only_on_peers = false;  ///< Then ranks that are all asleep are deadlocked, whatever the deadline.
  std::map<std::string, std::string> versions{};
  std::vector<std::string> notes{};
  std::vector<std::string> workarounds{};
  std::any reference_context{};
};

/// All that the driver needs of a subject, so that the search is compiled once per property.
template <class Case>
struct SubjectFacts {
  std::string name;
  std::optional<Device> device;
  std::size_t worker;
  std::function<std::string(Device)> backend;
  std::function<Contract<Case>(Device)> contract;
  std::function<std::vector<std::string>(int world)> operations;
  std::function<Json()> declared;
  std::optional<ForeignRanks<Case>> foreign{};
};

}  // namespace stridecheck::detail
