#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <stridecheck/support/clock.hpp>
#include <string>
#include <string_view>

namespace stridecheck::detail {

/// Says on standard error what the process is doing. On a terminal it is one line that rewrites itself. A log gets a
/// plain line ever more rarely, so that a long run stays short there.
class StatusLine {
 public:
  static StatusLine& instance() {
    static StatusLine line;
    return line;
  }

  /// A terminal shows every change that `is_lasting`, since the next may be long in coming.
  void show(const std::string& text, bool is_lasting = false) {
    constexpr double longest_silence = 300;
    if (now() < shown_at_ + interval_ && !(is_lasting && on_terminal_)) return;
    shown_at_ = now();
    if (!on_terminal_) interval_ = std::min(2 * interval_, longest_silence);
    std::cerr << (on_terminal_ ? std::string(erase_line) + text : text + '\n');
  }

  /// This line stays.
  void say(const std::string& text) const { std::cerr << std::string(on_terminal_ ? erase_line : "") + text + '\n'; }

  void clear() const {
    if (on_terminal_) std::cerr << erase_line << std::flush;
  }

 private:
  static constexpr std::string_view erase_line = "\r\x1b[K";

  static bool is_terminal() {
    const char* kind = std::getenv("TERM");
    return ::isatty(STDERR_FILENO) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
  }

  bool on_terminal_ = is_terminal();
  double interval_ = on_terminal_ ? 0.1 : 10;
  double shown_at_ = now();
};

}  // namespace stridecheck::detail
