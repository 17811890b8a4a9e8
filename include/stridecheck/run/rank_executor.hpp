#pragma once

#include <algorithm>
#include <any>
#include <cmath>
#include <cstddef>
#include <exception>
#include <functional>
#include <optional>
#include <stridecheck/ranks/rank_pool.hpp>
#include <stridecheck/run/blame.hpp>
#include <stridecheck/search/case_space.hpp>
#include <stridecheck/search/contract.hpp>
#include <stridecheck/search/trials.hpp>
#include <stridecheck/support/error.hpp>
#include <stridecheck/tensor/compare_observations.hpp>
#include <stridecheck/tensor/observation.hpp>
#include <string>
#include <utility>

namespace stridecheck {

/// Where a reference runs, and for how many ranks it stands in.
struct ReferenceSetup {
  int world;
  at::Device device;
  std::any context{};              ///< For a reference that is not a function of the case alone.
  const Json* declared = nullptr;  ///< As in `DrawRequest`.
};

template <class P>
concept Property = CaseSpace<P> &&
                   requires(const typename P::Case& drawn, const ReferenceSetup& setup) { P::reference(drawn, setup); };

namespace detail {

/// Runs a case on the ranks and on the reference, and gives the verdict.
template <Property P>
class RankExecutor {
 public:
  using Case = typename P::Case;

  using Request = std::function<std::string(const Case&)>;

  /// `stall` is for how long all ranks must sleep to count as hung, or 0 to wait for the deadline.
  RankExecutor(RankPool& pool, const Contract<Case>& contract, ReferenceSetup setup, double deadline,
               Request request = {}, double stall = 0)
      : pool_(&pool),
        contract_(&contract),
        setup_(std::move(setup)),
        deadline_(deadline),
        request_(std::move(request)),
        stall_(stall) {}

  Outcome operator()(const Case& drawn, Patience patience, Ranks ranks) const {
    try {
      return run(drawn, patience, ranks);
    } catch (const BeyondSubject& beyond) {
      return {.verdict = Verdict::inconclusive, .summary = cat("not run: ", beyond.what()), .ran = false};
    }
  }

 private:
  [[nodiscard]] Outcome run(const Case& drawn, Patience patience, Ranks ranks) const {
    const Excuse excuse = [&](std::string_view error) -> std::optional<std::string> {
      const auto* exclusion = find_excuse(*contract_, drawn, error);
      return exclusion ? std::optional(exclusion->reason) : std::nullopt;
    };
    const ReferenceSetup setup{Space<P>::world(drawn, setup_.world), setup_.device, setup_.context, setup_.declared};
    std::string rejection;
    std::optional<Reference> expected;
    const auto find_expected = [&] {
      if (auto found = run_reference(drawn, setup, rejection)) expected.emplace(*std::move(found));
    };
    const double gibibytes = admit(drawn, setup);

    RankRequest request{.world = setup.world, .deadline = deadline_for(patience), .fresh = ranks == Ranks::fresh};
    request.deadline += std::floor(gibibytes) * seconds_per_gibibyte;
    request.stall = patience == Patience::brief ? stall_ / 10 : stall_;
    if (request_) {
      request.payload = request_(drawn);
    } else {
      Json::to_cbor(Json(drawn), request.payload);
    }
    // An expected error teaches little, and its peers usually wait for ever. A lost connection has a cause to come.
    request.grace = [&](const RankReport& failed) {
      if (!expected || excuse(failed.payload)) return 0.02;
      return patience == Patience::brief && !is_consequence(failed.payload) ? 0.05 : 0.25;
    };
    // On a GPU the reference would take turns with a rank's kernels, which spin while they wait for their peers.
    if (setup.device.is_cuda()) {
      find_expected();
    } else {
      request.meanwhile = find_expected;
    }
    const RankReports reports = pool_->run(request);

    // How many copies a right subject makes cannot be known beforehand.
    const auto ran_out = [](const RankReport& rank) {
      return rank.failed() && contains_text(rank.payload, "out of memory");
    };
    if (gibibytes > 1 && std::ranges::any_of(reports, ran_out))
      throw BeyondSubject("a GPU ran out of memory; use smaller tensors or fewer ranks");
    if (!expected) {
      pool_->discard_used(setup.world);  // Even a call that returned may have written anywhere.
      return judge_rejection(reports, rejection, request.deadline);
    }
    if (auto crash = find_crash(reports)) return *crash;
    Outcome outcome = compare(drawn, *expected, reports);
    if (outcome.verdict == Verdict::corruption) pool_->discard_used(setup.world);
    if (is_failure(outcome.verdict, /*strict=*/false)) {
      if (outcome.rank >= 0) outcome.output = reports.at(static_cast<std::size_t>(outcome.rank)).output;
      return outcome;
    }
    if (auto error = find_error(reports, excuse)) return *error;
    return find_hang(reports, request.deadline).value_or(std::move(outcome));
  }

  using Reference = decltype(P::reference(std::declval<const Case&>(), std::declval<const ReferenceSetup&>()));

  static constexpr double seconds_per_gibibyte = 5;

  /// The case's size in GiB, if the property knows it. Throws `BeyondSubject` for one that cannot be run.
  static double admit([[maybe_unused]] const Case& drawn, [[maybe_unused]] const ReferenceSetup& setup) {
    if constexpr (requires { P::admit(drawn, setup); }) {
      return P::admit(drawn, setup);
    } else {
      return 0;
    }
  }

  [[nodiscard]] double deadline_for(Patience patience) const {
    return patience == Patience::brief ? deadline_ / 5 : deadline_ * 3;
  }

  static Error own_failure(std::string_view part, const Case& drawn, const std::exception& error) {
    return Error(cat("the ", part, " of ", std::string_view(P::name), " failed, which says nothing about the subject: ",
                     first_line(error.what()), "\nThe case: ", compact_text(drawn)));
  }

  static std::optional<Reference> run_reference(const Case& drawn, const ReferenceSetup& setup,
                                                std::string& rejection) {
    try {
      return P::reference(drawn, setup);
    } catch (const InvalidInput& invalid) {
      rejection = invalid.what();
      return std::nullopt;
    } catch (const std::exception& error) {
      throw own_failure("reference", drawn, error);
    }
  }

  static Outcome compare(const Case& drawn, const Reference& expected, const RankReports& reports) {
    try {
      const std::vector<int> members = Space<P>::members(drawn, static_cast<int>(reports.size()));
      Observations observations;
      for (const int member : members) {
        const RankReport& report = reports.at(static_cast<std::size_t>(member));
        observations.emplace_back();
        if (report.state == RankReport::State::returned) observations.back() = decode_observation(report.payload);
      }
      Outcome outcome;
      if constexpr (requires { P::compare(drawn, expected, observations); }) {
        outcome = P::compare(drawn, expected, observations);
      } else {
        outcome = compare_observations(expected, observations);
      }
      if (outcome.rank >= 0) outcome.rank = members.at(static_cast<std::size_t>(outcome.rank));
      return outcome;
    } catch (const std::exception& error) {
      throw own_failure("comparison", drawn, error);
    }
  }

  RankPool* pool_;
  const Contract<Case>* contract_;
  ReferenceSetup setup_;
  double deadline_;
  Request request_;
  double stall_;
};

}  // namespace detail
}  // namespace stridecheck
