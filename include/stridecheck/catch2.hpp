#pragma once

// Lets a Catch2 binary host ranks, and matches a `Result`.

#if __has_include(<c10/util/Logging.h>)
#include <stridecheck/tensor/c10_logging.hpp>
#endif

#include <catch2/catch_test_macros.hpp>
#include <catch2/catch_tostring.hpp>
#include <catch2/matchers/catch_matchers.hpp>
#include <catch2/reporters/catch_reporter_event_listener.hpp>
#include <catch2/reporters/catch_reporter_registrars.hpp>
#include <stridecheck/check.hpp>
#include <string>

// If LibTorch came between Catch2 and this header, CHECK is now c10's, which aborts. Give it back to Catch2.
#if !defined(CATCH_CONFIG_PREFIX_ALL) && !defined(CATCH_CONFIG_DISABLE)
#undef CHECK
#define CHECK(...) INTERNAL_CATCH_TEST("CHECK", Catch::ResultDisposition::ContinueOnFailure, __VA_ARGS__)
#endif

namespace stridecheck {

/// No new finding, and enough cases compared. On failure Catch2 prints the whole report.
class Passes : public Catch::Matchers::MatcherBase<Result> {
 public:
  bool match(const Result& result) const override { return result.passed(); }
  std::string describe() const override { return "passes"; }
};

namespace detail {

/// Catch2 makes its listeners after static initialisation and before any test.
class RankListener : public Catch::EventListenerBase {
 public:
  explicit RankListener(const Catch::IConfig* config) : EventListenerBase(config) { serve_ranks_if_asked(); }
};

// NOLINTNEXTLINE(cert-err58-cpp,bugprone-throwing-static-initialization): how Catch2 registers a listener
inline const Catch::ListenerRegistrar<RankListener> rank_listener("stridecheck ranks");

}  // namespace detail
}  // namespace stridecheck
