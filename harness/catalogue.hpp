#pragma once

#include <functional>
#include <optional>
#include <stridecheck/run/run_inputs.hpp>
#include <stridecheck/search/result.hpp>
#include <stridecheck/support/device.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace stridecheck::program {

struct Described {
  std::string_view name;
  std::string_view description;
};

/// One built-in subject in one suite.
struct Entry {
  std::string suite;
  std::string subject;
  std::optional<Device> device;  ///< Empty if it runs on either.
  std::function<Result(const detail::RunInputs&)> run;
};

using Entries = std::vector<Entry>;

Entries collectives_entries();
Entries training_entries();

const std::vector<Described>& suites();
const std::vector<Described>& subjects();

/// The entries that the names select. No suites: all that the subjects support. No subjects: all that run on
/// `device`. Throws for an unknown name, and for one that selects nothing.
Entries select_entries(const std::vector<std::string>& suite_names, const std::vector<std::string>& subject_names,
                       Device device);

Entries all_entries();

}  // namespace stridecheck::program
