#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stridecheck/search/location.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace stridecheck {

enum class Verdict : std::uint8_t {
  match,         ///< Every rank agrees with the reference.
  invalid,       ///< The reference rejects the input, and so does the subject.
  refused,       ///< A clean error for something that the subject's contract excludes.
  error,         ///< An error where the reference succeeds.
  mismatch,      ///< Wrong values, shapes, dtypes or state, silently.
  corruption,    ///< A write outside the view, or into a read-only input.
  accepted,      ///< The subject takes input that the reference rejects.
  crash,         ///< A rank died.
  hang,          ///< A rank missed its deadline.
  inconclusive,  ///< Nothing is wrong, but the right result depends on the order of a sum.
};

namespace detail {
inline constexpr std::array<std::string_view, 10> verdict_names{
    "match", "invalid", "refused", "error", "mismatch", "corruption", "accepted", "crash", "hang", "inconclusive"};
}

constexpr std::string_view name(Verdict verdict) { return detail::verdict_names[static_cast<std::size_t>(verdict)]; }

/// A quantity at the start and after each step, on the first rank to fail and on one device.
struct Curve {
  std::string name;
  std::vector<double> got{};
  std::vector<double> expected{};
};

namespace detail {

class AnyCase;

/// Asks whether a case that matched would have shown an error in one parameter's gradient.
struct GradientProbe {
  std::string dtype;
  std::string parameter;
  std::string kind_of_case;
  /// Whether a gradient that is multiplied by this factor fails. It is empty if the case has no such gradient.
  std::function<bool(double factor)> shows{};
  bool is_of_own_model = false;  ///< Its figure matters more than a generated model's, so more cases are measured.
};

}  // namespace detail

/// What came of one case.
struct Outcome {
  Verdict verdict = Verdict::match;
  int rank = -1;                       ///< The first rank to fail.
  std::string summary{};               ///< One line. For `refused`, the contract's reason.
  std::vector<std::string> details{};  ///< The first wrong elements, a map of the storage.
  std::string output{};                ///< The end of what that rank printed.
  bool exact = false;                  ///< Compared with no bound.
  bool updates = false;                ///< A training case in which some weight changed.
  bool ran = true;                     ///< If not, it is `inconclusive`, and the summary says what was lacking.
  std::vector<Curve> curves{};
  std::string signature{};                      ///< For an error or a crash: its type, and the place that raised it.
  bool in_fresh_ranks = false;                  ///< The ranks had run no other case.
  std::vector<std::string> other_signatures{};  ///< Of other ranks that failed too, any of which might have been first.
  std::vector<std::string> warnings{};          ///< Of results that the subject returned under a wrong name.
  /// For a training case that matched. It refers to the case.
  std::function<std::vector<detail::GradientProbe>()> probes{};
  /// For a failure in ranks in which no other case had failed: the cases that they had run, in order.
  std::vector<std::shared_ptr<const detail::AnyCase>> earlier_cases{};
  std::string where{};           ///< The collective at which the ranks parted, if they did.
  bool follows_failure = false;  ///< An earlier case had failed in the ranks.
  bool follows_error = false;    ///< An earlier case had thrown in them or written astray, and none had matched since.
  std::string operation{};       ///< For a case of several operations: the one that the verdict is about.
  /// For a failure: cases that may show it with fewer operations, boldest first.
  std::vector<std::shared_ptr<const detail::AnyCase>> simpler_cases{};
  std::optional<detail::WrongResult> wrong_result{};  ///< For a mismatch in training.
};

namespace detail {

/// A case, and what came of it.
struct Trial {
  std::shared_ptr<const AnyCase> drawn;
  Outcome outcome{};
  bool is_doubtful = false;  ///< It is a failure that an earlier one in the same ranks may have caused.
};

/// A repair that is refused or invalid has only kept the subject from running.
inline bool is_cure(const Outcome& repaired) {
  return repaired.verdict == Verdict::match || (repaired.verdict == Verdict::inconclusive && repaired.ran);
}

/// Whether the ranks have gone wrong without a sign.
constexpr bool is_silent(Verdict verdict) { return verdict == Verdict::mismatch || verdict == Verdict::corruption; }

constexpr bool is_failure(Verdict verdict, bool strict) {
  if (verdict == Verdict::refused) return strict;
  return verdict != Verdict::match && verdict != Verdict::invalid && verdict != Verdict::inconclusive;
}

}  // namespace detail
}  // namespace stridecheck
