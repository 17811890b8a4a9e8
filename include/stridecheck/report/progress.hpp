#pragma once

#include <unistd.h>

#include <cstddef>
#include <cstdlib>
#include <iostream>
#include <stridecheck/report/text_report.hpp>
#include <stridecheck/search/result.hpp>
#include <stridecheck/support/text.hpp>
#include <string_view>

namespace stridecheck::detail {

/// On a terminal, one line that rewrites itself. In a log, a plain line now and then.
class Progress {
 public:
  explicit Progress(bool quiet) : quiet_(quiet) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() {
    if (!quiet_ && on_terminal_) std::cerr << erase_line << std::flush;
  }

  void show(const Result& result, double seconds) {
    if (quiet_) return;
    const std::string_view start = on_terminal_ ? erase_line : "";
    for (; announced_ < result.findings.size(); ++announced_) {
      const Finding& finding = result.findings[announced_];
      if (!finding.known && !result.replayed)
        std::cerr << cat(start, "found after ", seconds_text(seconds), ": ", printable(headline(finding)), '\n');
    }
    if (seconds < shown_at_ + (on_terminal_ ? 0.1 : 10)) return;
    shown_at_ = seconds;
    std::cerr << cat(start, result.target.suite, " on ", result.target.subject.substr(0, 24), ": ",
                     counted(result.cases(), "case"), ", ", counted(result.new_findings(), "new finding"), ", ",
                     static_cast<int>(seconds), " s", on_terminal_ ? "" : "\n");
  }

 private:
  static constexpr std::string_view erase_line = "\r\x1b[K";

  static bool is_terminal() {
    const char* kind = std::getenv("TERM");
    return ::isatty(STDERR_FILENO) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
  }

  bool quiet_;
  bool on_terminal_ = is_terminal();
  std::size_t announced_ = 0;
  double shown_at_ = 0;
};

}  // namespace stridecheck::detail
