#pragma once

#include <sys/wait.h>
#include <sstream>

#include <csignal>
#include <cstdint>
#include <cstring>
#include <optional>
#include <stridecheck/ranks/channel.hpp>
#include <stridecheck/ranks/output_tail.hpp>
#include <stridecheck/support/text.hpp>
#include <string>
#include <utility>

namespace stridecheck::detail {

/// What the driver knows of one rank in one case.
struct RankReport {
  enum class State : std::uint8_t { busy, returned, threw, died };

  State state = State::busy;
  std::string payload;  ///< The result, the exception's text, or the manner of death.
  std::string output;
  int order = 0;                         ///< Lower for a rank that failed earlier.
  std::optional<std::int64_t> progress;  ///< A busy rank's answer to the probe at the deadline.
  double asleep = 0;                     ///< Seconds for which it has done nothing at all, if it can tell.

  [[nodiscard]] bool failed() const { return state == State::threw || state == State::died; }

  [[nodiscard]] bool was_killed() const { return state == State::died && order == 0; }

  /// `arrival` counts the group's frames.
  void record(Frame frame, int arrival) {
    switch (frame.kind) {
      case Message::output: append_to_tail(output, frame.payload); break;
      case Message::progress: std::istringstream(frame.payload) >> progress.emplace() >> asleep; break;
      case Message::ready:
      case Message::result: settle(State::returned, std::move(frame.payload), arrival); break;
      case Message::error: settle(State::threw, std::move(frame.payload), arrival); break;
      case Message::dying: record_last_words(frame.payload, arrival); break;
      case Message::exited: record_exit(frame.payload, arrival); break;
      default: break;
    }
  }

 private:
  static std::string signal_text(int signal) { return cat("died of signal ", signal, " (", ::strsignal(signal), ')'); }

  void settle(State reached, std::string text, int arrival) {
    if (state == State::died) return;
    if (!failed()) order = arrival;
    state = reached;
    payload = std::move(text);
  }

  void record_last_words(const std::string& bytes, int arrival) {
    std::int32_t signal = 0;
    bytes.copy(reinterpret_cast<char*>(&signal), sizeof signal);
    settle(State::died, signal == 0 ? "called exit()" : signal_text(signal), arrival);
  }

  void record_exit(const std::string& digits, int arrival) {
    int status = 0;
    std::istringstream(digits) >> status;
    const bool signalled = WIFSIGNALED(status);
    // SIGKILL leaves no last words and is no peer's doing, so it comes before any other death.
    settle(State::died, signalled ? signal_text(WTERMSIG(status)) : cat("exited with status ", WEXITSTATUS(status)),
           signalled && WTERMSIG(status) == SIGKILL ? 0 : arrival);
  }
};

}  // namespace stridecheck::detail
