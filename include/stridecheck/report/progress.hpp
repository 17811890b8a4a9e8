#pragma once

#include <cstddef>
#include <stridecheck/report/finding_text.hpp>
#include <stridecheck/report/status_line.hpp>
#include <stridecheck/search/result.hpp>
#include <stridecheck/support/text.hpp>

namespace stridecheck::detail {

/// Announces each new finding of one suite, and keeps its counts on the status line.
class Progress {
 public:
  explicit Progress(bool quiet) : quiet_(quiet) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() {
    if (!quiet_) line_.clear();
  }

  void show(const Result& result, double seconds) {
    if (quiet_) return;
    for (; announced_ < result.findings.size(); ++announced_) {
      const Finding& finding = result.findings[announced_];
      if (!finding.known && !result.replayed)
        line_.say(cat("found after ", seconds_text(seconds), ": ", printable(headline(finding))));
    }
    line_.show(cat(result.target.suite, " on ", result.target.subject.substr(0, 24), ": ",
                   counted(result.cases(), "case"), ", ", counted(result.new_findings(), "new finding"), ", ",
                   static_cast<int>(seconds), " s"));
  }

 private:
  bool quiet_;
  StatusLine& line_ = StatusLine::instance();
  std::size_t announced_ = 0;
};

}  // namespace stridecheck::detail
