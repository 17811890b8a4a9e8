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
#include <filesystem>
#include <iostream>
#include <sstream>
#include <stridecheck/check.hpp>
#include <string>
#include <type_traits>

// If LibTorch came between Catch2 and this header, CHECK is now c10's, which aborts. Give it back to Catch2.
#if !defined(CATCH_CONFIG_PREFIX_ALL) && !defined(CATCH_CONFIG_DISABLE)
#undef CHECK
#define CHECK(...) INTERNAL_CATCH_TEST("CHECK", Catch::ResultDisposition::ContinueOnFailure, __VA_ARGS__)
#endif

namespace stridecheck {

/// No new finding, and enough cases compared. On failure Catch2 prints the whole report.
class Passes : public Catch::Matchers::MatcherBase<Result> {
 public:
  /// Each new finding's replay command goes to standard error, because Catch2 would break it over several lines.
  bool match(const Result& result) const override {
    for (const Finding& finding : result.findings) {
      if (!finding.known && !finding.case_file.empty()) std::cerr << "replay: " << finding.replay_command << '\n';
    }
    return result.passed();
  }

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

/// The report names each replay command's place rather than repeat it, since Catch2's wrapped copy could not be pasted.
/// This specialisation is partial, so that a test's own for `Result` still compiles and wins.
template <class Value>
struct Catch::StringMaker<Value, std::enable_if_t<std::is_same_v<Value, stridecheck::Result>>> {
  static std::string convert(Value result) {
    for (stridecheck::Finding& finding : result.findings) {
      const std::string file = std::filesystem::path(finding.case_file).filename().string();
      finding.replay_command = "the command for " + file + " is on standard error";
    }
    std::ostringstream report;
    report << result;
    return report.str();
  }
};
