#pragma once

// Asks the ranks for the results of a user's function, and compares them with one device's. It serves C++ and Python.

#include <functional>
#include <memory>
#include <optional>
#include <stridecheck/judge/locate.hpp>
#include <stridecheck/run/check.hpp>
#include <stridecheck/suites/operators/function_reference.hpp>
#include <string>
#include <utility>
#include <vector>

namespace stridecheck::detail {

class FunctionOracle final : public Oracle {
 public:
  /// `encode` turns a request into what the ranks are sent.
  FunctionOracle(AskReference ask, std::function<std::string(const Json&)> encode)
      : ask_(std::move(ask)), encode_(std::move(encode)) {}

  [[nodiscard]] std::optional<Question> question_after_reference(const AnyCase& any,
                                                                 const Setting& setting) const override {
    const auto& drawn = any.as<FunctionCase>();
    const auto reference = std::make_shared<const FunctionReference>(ask_, drawn, setting.device);
    const auto compare = [&drawn, reference](const HostObservations& observations) {
      return outcome_of(drawn, *reference, observations);
    };
    return Question{encode_(reference->request()), compare};
  }

  [[nodiscard]] std::optional<Location> trace(const AnyCase& drawn, const Setting& setting,
                                              const AskRanks& ask_ranks) const override {
    const FunctionReference reference(ask_, drawn.as<FunctionCase>(), setting.device);
    const auto traced = [&](const Json& settings) {
      Json request = reference.request();
      request["trace"] = settings;
      return request;
    };
    return locate_by_probes({.ranks = [&](const Json& settings) { return ask_ranks(encode_(traced(settings))); },
                             .one_device = [&](const Json& settings) { return ask_(traced(settings)); }});
  }

 private:
  static Outcome outcome_of(const FunctionCase& drawn, const FunctionReference& reference,
                            const HostObservations& observations) {
    Judge judge(mesh_of(drawn.mesh), observations);
    for (const Requirement& required : reference.requirements()) {
      if (const auto difference = judge.check(required)) return difference->outcome("", required.name);
    }
    Outcome outcome = judge.outcome();
    outcome.exact = !reference.has_needed_noise();
    return outcome;
  }

  AskReference ask_;
  std::function<std::string(const Json&)> encode_;
};

inline AnyProperty function_property(const ShardedSignature& signature, AskReference ask,
                                     std::function<std::string(const Json&)> encode) {
  const auto checked = std::make_shared<const ShardedSignature>(checked_signature(signature));
  return {{std::make_shared<const FunctionSource>(checked),
           [checked](int /*world*/) { return std::vector{checked->name}; }},
          std::make_shared<const FunctionOracle>(std::move(ask), std::move(encode))};
}

}  // namespace stridecheck::detail
