#pragma once

#include <map>
#include <stridecheck/check.hpp>
#include <string>
#include <tuple>
#include <vector>

#include "catalogue.hpp"
#include "commands.hpp"
#include "end_of_time.hpp"

namespace stridecheck::program {

/// Replays findings in the Python of `--baseline`, to tell a regression from an old fault.
class Baseline {
 public:
  explicit Baseline(const Arguments& arguments) : arguments_(arguments) {}

  /// Starts the check's subject there. Throws if that cannot be done, so call it before any case has run.
  void prepare(const Check& check, const RunInputs& inputs, Device device);

  /// The part of a run's time that the search leaves for the replays.
  static double seconds_kept_back(double seconds_of_run);

  /// Sets `regression` and `under_baseline` of each finding, until the time ends or the user interrupts the run.
  void mark(std::vector<Result>& results, EndOfTime end) const;

 private:
  /// Returns false if the time has run out first.
  bool mark_in_time(Finding& finding, const Target& target, EndOfTime end) const;
  void mark(Finding& finding, const Target& target) const;

  const Arguments& arguments_;
  std::map<std::string, Catalogue> catalogues_;                           // By the value of --model.
  std::map<std::tuple<std::string, std::string, Device>, Check> checks_;  // By suite, subject and device.
};

}  // namespace stridecheck::program
