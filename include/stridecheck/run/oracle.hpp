#pragma once

#include <functional>
#include <optional>
#include <stridecheck/judge/observation.hpp>
#include <stridecheck/search/any_case.hpp>
#include <stridecheck/search/verdict.hpp>
#include <stridecheck/support/device.hpp>
#include <string>

namespace stridecheck::detail {

/// Where one case runs.
struct Setting {
  int world;
  Device device;
};

/// Judges what the ranks that took part have observed.
using Comparer = std::function<Outcome(const HostObservations&)>;

/// What the ranks are asked, and how their answers are judged.
struct Question {
  std::string request;
  Comparer compare;
};

/// Has the ranks answer a request, and gives what they have observed.
using AskRanks = std::function<HostObservations(std::string request)>;

/// Knows, for one kind of case, what to ask of the ranks and what they should answer.
class Oracle {
 public:
  Oracle() = default;
  Oracle(const Oracle&) = delete;
  Oracle& operator=(const Oracle&) = delete;
  virtual ~Oracle() = default;

  /// What each rank is sent. A rank in C++ gets the case itself.
  [[nodiscard]] virtual std::string request(const AnyCase& drawn, const Setting& /*setting*/) const {
    std::string bytes;
    Json::to_cbor(drawn.json(), bytes);
    return bytes;
  }

  /// A request that has the subject's ranks compute the case on one device, apart from the reference, if there is one.
  [[nodiscard]] virtual std::optional<std::string> cross_check_request(const AnyCase& /*drawn*/,
                                                                       const Setting& /*setting*/) const {
    return std::nullopt;
  }

  /// The case's size, which lengthens its deadline. Throws `BeyondSubject` for a case that cannot be run.
  [[nodiscard]] virtual double gibibytes(const AnyCase& /*drawn*/, const Setting& /*setting*/) const { return 0; }

  /// Throws `InvalidInput` where it is cheap to tell that one device rejects the case. Such a case ends its ranks, so
  /// it is kept from those that are meant to last.
  virtual void reject_early(const AnyCase& /*drawn*/) const {}

  /// Whether the ranks send to each other in pairs, and their records leave that out. An error may then leave a message
  /// in flight, so the ranks are not used again.
  [[nodiscard]] virtual bool has_unrecorded_sends(const AnyCase& /*drawn*/) const { return false; }

  /// Whether the ranks and the reference each need much of the machine's memory. Each case then gets new ranks, which
  /// end before it is judged.
  [[nodiscard]] virtual bool needs_much_memory() const { return false; }

  /// For an oracle that asks the ranks only what one device can do: runs the reference, and gives both parts. It throws
  /// `InvalidInput` if one device can do none of the case, which the ranks then never see.
  [[nodiscard]] virtual std::optional<Question> question_after_reference(const AnyCase& /*drawn*/,
                                                                         const Setting& /*setting*/) const {
    return std::nullopt;
  }

  /// Runs a mismatch again with a trace on both sides, and says where it first goes wrong. It gives nothing if the case
  /// has no trace, or passes this time.
  [[nodiscard]] virtual std::optional<Location> trace(const AnyCase& /*drawn*/, const Setting& /*setting*/,
                                                      const AskRanks& /*ask_ranks*/) const {
    return std::nullopt;
  }

  /// Runs the reference. Throws `InvalidInput` if one device rejects the case. `drawn` must outlive the comparer.
  [[nodiscard]] virtual Comparer run_reference(const AnyCase& drawn, const Setting& setting) const {
    return question_after_reference(drawn, setting).value().compare;
  }
};

}  // namespace stridecheck::detail
