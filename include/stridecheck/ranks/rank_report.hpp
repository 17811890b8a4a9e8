#pragma once

#include <sys/wait.h>

#include <csignal>
#include <cstdint>
#include <cstring>
#include <optional>
#include <sstream>
#include <stridecheck/ranks/channel.hpp>
#include <stridecheck/ranks/collective_log.hpp>
#include <stridecheck/ranks/output_tail.hpp>
#include <stridecheck/ranks/signature.hpp>
#include <stridecheck/support/text.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace stridecheck::detail {

/// What the driver knows of one rank in one case.
struct RankReport {
  enum class State : std::uint8_t { busy, returned, threw, died };

  State state = State::busy;
  std::string payload;  ///< The result, the exception's text, or the manner of death.
  std::string output;
  std::string signature;                 ///< Of the exception or the death.
  int order = 0;                         ///< Lower for a rank that failed earlier.
  std::optional<std::int64_t> progress;  ///< How many collectives it had entered, once it has answered a probe.
  double asleep = 0;                     ///< Seconds for which it has done nothing at all, if it can tell.
  CollectiveRecord collectives{};
  std::int64_t answered = 0;  ///< The number of the probe that the last three members are from.

  [[nodiscard]] bool busy() const { return state == State::busy; }
  [[nodiscard]] bool failed() const { return state == State::threw || state == State::died; }

  [[nodiscard]] bool was_killed() const { return state == State::died && order == 0; }

  /// `arrival` counts the group's frames.
  void record(Frame frame, int arrival) {
    switch (frame.kind) {
      case Message::output: append_to_tail(output, frame.payload); break;
      case Message::progress: record_answer(frame.payload); break;
      case Message::ready:
      case Message::result: finish(State::returned, std::move(frame.payload), arrival); break;
      case Message::error: record_error(frame.payload, arrival); break;
      case Message::dying: record_last_words(frame.payload, arrival); break;
      case Message::exited: record_exit(frame.payload, arrival); break;
      default: break;
    }
  }

 private:
  static std::string signal_text(int signal) { return cat("died of signal ", signal, " (", ::strsignal(signal), ')'); }

  void finish(State reached, std::string text, int arrival, std::string_view signed_as = "") {
    constexpr std::size_t longest_signature = 300;
    if (state == State::died) return;
    if (!failed()) order = arrival;
    state = reached;
    payload = std::move(text);
    signature = printable(signed_as.substr(0, longest_signature));
  }

  /// An answer that cannot be read is as good as none.
  void record_answer(const std::string& text) {
    try {
      const Json answer = Json::parse(text);
      answer.get_to(collectives);
      progress = answer.at("entered");
      asleep = answer.value("asleep", 0.0);
      answered = answer.at("probe");
    } catch (const Json::exception&) {
      collectives = {};
      progress.reset();
    }
  }

  /// The exception's text comes first, then a zero byte and the signature.
  void record_error(const std::string& bytes, int arrival) {
    const std::size_t end_of_text = std::min(bytes.size(), bytes.rfind('\0'));
    finish(State::threw, bytes.substr(0, end_of_text), arrival, bytes.substr(std::min(bytes.size(), end_of_text + 1)));
  }

  /// The signal's number comes first, or 0 for a call of `exit`, and then the place.
  void record_last_words(const std::string& bytes, int arrival) {
    std::int32_t signal = 0;
    const std::size_t place = bytes.copy(reinterpret_cast<char*>(&signal), sizeof signal);
    if (signal == 0) return finish(State::died, "called exit()", arrival, "exit");
    finish(State::died, signal_text(signal), arrival, crash_signature(signal, bytes.substr(place), output));
  }

  void record_exit(const std::string& digits, int arrival) {
    int status = 0;
    std::istringstream(digits) >> status;
    if (!WIFSIGNALED(status))
      return finish(State::died, cat("exited with status ", WEXITSTATUS(status)), arrival, "exit");
    const int signal = WTERMSIG(status);
    // SIGKILL leaves no last words and is no peer's doing, so it comes before any other death.
    finish(State::died, signal_text(signal), signal == SIGKILL ? 0 : arrival, crash_signature(signal, "", output));
  }
};

using RankReports = std::vector<RankReport>;

}  // namespace stridecheck::detail
