#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <iosfwd>
#include <map>
#include <memory>
#include <optional>
#include <stridecheck/ranks/worker.hpp>
#include <stridecheck/run/options.hpp>
#include <stridecheck/run/oracle.hpp>
#include <stridecheck/search/any_case.hpp>
#include <stridecheck/search/result.hpp>
#include <stridecheck/search/stored_case.hpp>
#include <stridecheck/support/entry_point.hpp>
#include <string>
#include <vector>

namespace stridecheck {
namespace detail {

class RankPool;
struct CheckParts;

/// A property of any case type, for one subject.
struct AnyProperty {
  CaseKind cases;
  std::shared_ptr<const Oracle> oracle;
};

/// The ranks of a subject in another language, and what it says of itself.
struct ForeignRanks {
  std::shared_ptr<RankPool> pool;
  bool sleeps_only_on_peers = false;  ///< Then ranks that are all asleep are deadlocked, whatever the deadline.
  std::optional<double> deadline{};   ///< For a subject whose cases may take longer than the usual one.
  std::map<std::string, std::string> versions{};
  std::vector<std::string> notes{};
  std::vector<std::string> workarounds{};
  /// The features of generated models that the user's own model has in a case that has run.
  std::function<std::vector<std::string>(const Json& written_case)> facts_of_model = [](const Json& /*written_case*/) {
    return std::vector<std::string>();
  };
};

struct CheckParts {
  std::function<std::string(Device)> backend;
  std::function<std::vector<AnyProperty>(Device)> properties;
  std::size_t worker = 0;  ///< The registered worker that its ranks run, unless they are foreign.
  std::optional<ForeignRanks> foreign{};
  std::vector<std::string> warnings{};  ///< Of members that look like known ones, but are never called.
  /// For a foreign subject on GPUs: starts it on the CPU too, where failures are cheaper to shrink. It may give null.
  std::function<std::shared_ptr<const CheckParts>()> start_on_cpu{};
};

}  // namespace detail

/// One suite on one subject, ready to run. `make_check` and its like give one.
struct Check {
  std::string suite;
  std::string subject;
  std::optional<Device> device;  ///< The only one that the subject runs on, if there is one.
  detail::CheckParts parts;
};

/// Faults that are understood, and the entries of known lists that say how each one shows.
struct CauseCatalogue {
  std::vector<Cause> causes{};
  KnownList entries{};
};

/// What a program that runs several checks gives each of them.
struct RunInputs {
  Options options;  ///< Its `known` and `replay` are not read. The next two members stand for them.
  KnownList known{};
  std::vector<StoredCase> replay{};
  /// The command that replays a case file, for the report.
  std::function<std::string(const std::string& case_file)> replay_command = [](const std::string& file) {
    return file;
  };
  std::vector<Result> earlier{};  ///< A fault in training that one of these lists is not listed again.
  std::string variant{};          ///< What else made the subject what it is. Saved failures must agree in it.
  double overtime = 0;            ///< Seconds that a last shrink may take from what runs next.
  CauseCatalogue catalogue{};     ///< It explains findings, and excuses none.
  /// When the time of all the checks is up, by `std::chrono::steady_clock` in seconds. Default: from `options.seconds`.
  std::optional<double> cut_off{};
  /// The operations that the next check has in common with this one. It takes over their failures if time runs out.
  std::vector<std::string> operations_of_next{};
  bool locates_findings = true;  ///< A new mismatch is run again with a trace, for its `location`.
};

/// Throws `Error` for what is wrong before the first case. After that it returns what it has, with `problem` set.
STRIDECHECK_ENTRY_POINT Result run_check(const Check& check, const RunInputs& inputs);

/// The same for a test: it reads the files that the options name, and lets the environment override the options.
STRIDECHECK_ENTRY_POINT Result run_check(const Check& check, const Options& options);

/// Throws `Error` if no subject could run the stored case, which is one of the check's suite.
STRIDECHECK_ENTRY_POINT void require_readable(const Check& check, const StoredCase& stored);

/// Call first in `main`. Ranks are copies of the running program, and in such a copy this never returns. Under
/// torchrun, mpirun or srun it returns in the first process alone. `<stridecheck/catch2.hpp>` makes the call for a
/// Catch2 test.
STRIDECHECK_ENTRY_POINT void serve_ranks_if_asked();

STRIDECHECK_ENTRY_POINT StoredCase read_case_file(const std::filesystem::path& path);
STRIDECHECK_ENTRY_POINT KnownList read_known_list(const std::filesystem::path& path);

/// For a list that is part of a program. `name` stands for its file in messages.
STRIDECHECK_ENTRY_POINT KnownList parse_known_list(std::string_view text, const std::string& name);

/// Adds the runs' findings to the known list in `path`, or starts one. Returns how many it did not already hold.
STRIDECHECK_ENTRY_POINT int accept_findings(const std::filesystem::path& path, const std::vector<Result>& results);

/// The report for a person.
STRIDECHECK_ENTRY_POINT std::ostream& operator<<(std::ostream& stream, const Result& result);

/// The report for a script. docs/files.md describes it.
STRIDECHECK_ENTRY_POINT Json json_report(const std::vector<Result>& results);

}  // namespace stridecheck
