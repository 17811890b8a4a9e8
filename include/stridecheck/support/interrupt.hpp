#pragma once

#include <array>
#include <csignal>
#include <cstddef>

namespace stridecheck::detail {

/// Thrown out of a wait once Ctrl-C has arrived.
struct Interrupted {};

/// Holds SIGINT and SIGTERM back while it lives, so that the report can be written, and then delivers them.
/// Guards nest: only the outermost lets the signal through.
class InterruptGuard {
 public:
  InterruptGuard() {
    struct sigaction action{};
    action.sa_handler = [](int signal) { pending = signal; };
    for (std::size_t i = 0; i < signals.size(); ++i) sigaction(signals[i], &action, &previous_[i]);
  }
  InterruptGuard(const InterruptGuard&) = delete;
  InterruptGuard& operator=(const InterruptGuard&) = delete;
  ~InterruptGuard() {
    for (std::size_t i = 0; i < signals.size(); ++i) sigaction(signals[i], &previous_[i], nullptr);
    const int signal = pending;
    pending = 0;
    if (signal != 0) static_cast<void>(std::raise(signal));
  }

  static bool interrupted() { return pending != 0; }

 private:
  static constexpr std::array signals{SIGINT, SIGTERM};
  static inline volatile std::sig_atomic_t pending = 0;  // A signal handler can reach nothing else.
  std::array<struct sigaction, signals.size()> previous_{};
};

}  // namespace stridecheck::detail
