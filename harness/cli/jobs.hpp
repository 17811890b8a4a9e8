#pragma once

// Runs the checks of one command, and reports on them together.

#include <cstdint>
#include <ostream>
#include <stridecheck/check.hpp>
#include <vector>

#include "commands.hpp"
#include "edition.hpp"

namespace stridecheck::program {

struct Job {
  Check check;
  RunInputs inputs;
};

/// What is printed of each job.
enum class Shown : std::uint8_t { whole_report, new_findings };

/// `start` is when the time of `--time` began to count. The caller holds an `InterruptGuard`.
std::vector<Result> run_jobs(const Arguments& arguments, std::vector<Job> jobs, double start, Shown shown);

/// Runs the jobs, writes every file that the arguments ask for, and returns the exit status.
int run_and_report(const Arguments& arguments, std::vector<Job> jobs, const Machine& machine, double start);

/// Adds the findings to the list of `--accept`, says so, and returns how many it did not already hold.
int add_to_accepted(const Arguments& arguments, const std::vector<Result>& results, std::ostream& out);

int exit_status(const std::vector<Result>& results);

}  // namespace stridecheck::program
