#pragma once

#include <functional>
#include <stridecheck/check.hpp>
#include <string>
#include <vector>

#include "host.hpp"

namespace stridecheck::program {

/// A check for each suite that the subject has. With a model of the user's own there is only `model`, whose draws lean
/// toward the suites that `leanings` names.
std::vector<Check> python_checks(const HostPtr& host, const std::vector<std::string>& leanings,
                                 const PythonOptions& options);

/// The check of one of the five training suites, even if the subject has none of its operations.
Check python_training_check(const HostPtr& host, const std::string& suite);
Check python_operators_check(const HostPtr& host);

/// The plan of a script for a case of the suite `model`, and what else the script needs.
struct OwnModelScript {
  detail::CasePtr drawn;
  Json plan;
  Json members;
};
OwnModelScript own_model_script(const HostPtr& host, const PythonOptions& options, const StoredCase& stored,
                                Device device);

/// Throws for a case that is wrong in itself. A subject in Python takes seconds to start, so this comes first.
void require_well_formed(const StoredCase& stored);

/// Lets the checks of a subject on GPUs start it on the CPU too, once for all of them, when a failure is to be shrunk.
void offer_on_cpu(std::vector<Check>& checks, const std::function<std::vector<Check>()>& start_on_cpu);

}  // namespace stridecheck::program
