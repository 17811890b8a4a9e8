#include "self_test.hpp"

#include <optional>
#include <stridecheck/suites/collectives/operation.hpp>
#include <string>
#include <vector>

#include "catalogue.hpp"

namespace stridecheck::program {
namespace {

using detail::cat;

/// It is worker/subjects/self_test.py.
constexpr const char* planted_subject = "python:self-test";

/// The planted subject knows each of its faults by the length of the tensor that is reduced.
constexpr int length_for_wrong_value = 101;
constexpr int length_for_crash = 102;
constexpr int length_for_hang = 103;

/// Some cases, and the verdict that each of them must get.
struct SelfTestStep {
  std::string name;
  std::string shows;
  std::string subject;
  std::string suite;
  std::vector<Json> cases;
  Verdict verdict = Verdict::match;  ///< A failure must also be blamed on the last rank.
  std::optional<double> deadline{};
};

std::vector<Json> plain_collectives(int world) {
  std::vector<Json> cases;
  for (const std::string_view operation : detail::operation_names) {
    // Older releases of Gloo have no all_to_all of lists, and all_to_all_single takes the same connections.
    if (operation == "all_to_all" || (operation == "send" && world == 1)) continue;
    cases.push_back({{"operation", operation}, {"world", world}, {"shape", {1000}}});
    // The first rank and the last are on different hosts, if there are several.
    if (operation == "send") cases.back()["peer"] = world - 1;
  }
  // NCCL has another protocol for large messages.
  cases.push_back({{"operation", "all_reduce"}, {"world", world}, {"shape", {1 << 20}}});
  // Without the first rank, no rank has the same number in the group as in the world.
  if (world > 1)
    cases.push_back({{"operation", "all_reduce"}, {"world", world - 1}, {"shape", {4}}, {"outsiders", {0}}});
  return cases;
}

Json resumed_training(int world) {
  const Json plain = Json::object();
  Json resume = plain;
  // Fewer ranks need a new process group, which must find its GPUs.
  if (world > 1) resume["world_after"] = world - 1;
  return {{"operation", "train"},
          {"world", world},
          {"layers", Json::array({plain})},
          {"steps", Json::array({plain, plain})},
          {"momentum", 0.5},
          {"resume", resume}};
}

/// Training comes last, so it also shows that the devices can be used after a crash and a hang.
std::vector<SelfTestStep> self_test_steps(int world, Device device) {
  const auto planted = [world](const std::string& fault, int length, Verdict verdict) {
    const Json call{{"operation", "all_reduce"}, {"world", world}, {"shape", {length}}};
    const std::string shows = cat("one that is planted on rank ", world - 1, " is found there");
    return SelfTestStep{fault, shows, planted_subject, "collectives", std::vector<Json>(1, call), verdict};
  };
  SelfTestStep hang = planted("hang", length_for_hang, Verdict::hang);
  // The other ranks must reach the call in that time, and on a GPU they first load kernels.
  hang.deadline = device == Device::cuda ? 2 : 0.5;
  return {
      {"collectives", "plain calls give what one device computes", std::string(detail::default_backend(device)),
       "collectives", plain_collectives(world)},
      planted("wrong value", length_for_wrong_value, Verdict::mismatch),
      planted("crash", length_for_crash, Verdict::crash),
      hang,
      {"training", "DDP trains and resumes as one device does", planted_subject, "checkpoint",
       std::vector<Json>(1, resumed_training(world))},
  };
}

Result replay_step(const SelfTestStep& step, int world, Device device, Catalogue& catalogue) {
  RunInputs inputs{{.world = world, .device = device, .deadline = step.deadline, .quiet = true}};
  for (const Json& content : step.cases) {
    StoredCase& stored = inputs.replay.emplace_back();
    stored.origin = content.at("operation");
    stored.content = content;
  }
  return run_check(catalogue.select({step.suite}, {step.subject}, device).front(), inputs);
}

/// Returns "" if the step went as it must.
std::string what_went_wrong(const SelfTestStep& step, const Result& result) {
  if (!result.problem.empty()) return result.problem;
  if (result.replays.size() != step.cases.size()) return "it was interrupted";
  for (const Replay& replay : result.replays) {
    if (replay.verdict == step.verdict) continue;
    return cat(replay.case_file, " gave ", name(replay.verdict), " in place of ", name(step.verdict),
               replay.summary.empty() ? "" : ": ", replay.summary);
  }
  for (const Finding& finding : result.findings) {
    if (finding.outcome.rank == result.world - 1) continue;
    return cat("it was planted on rank ", result.world - 1, ", but the report says: ", finding.outcome.summary);
  }
  return "";
}

SelfTestResult run_step(const SelfTestStep& step, int world, Device device, Catalogue& catalogue) {
  using enum SelfTestResult::State;
  try {
    const std::string problem = what_went_wrong(step, replay_step(step, world, device, catalogue));
    if (problem.empty()) return {step.name, passed, step.shows};
    return {step.name, failed, detail::printable(problem)};
  } catch (const Error& error) {
    return {step.name, failed, error.what()};
  }
}

}  // namespace

void run_self_test(int world, Device device, const PythonOptions& python,
                   const std::function<void(const SelfTestResult&)>& show) {
  Catalogue catalogue(python);
  // The subjects in C++ need no Python, so a machine that has none is not broken.
  const PythonStatus torch = python_status(python, "torch");
  for (const SelfTestStep& step : self_test_steps(world, device)) {
    if (torch.found || catalogue.runs_in_cpp(step.subject)) {
      show(run_step(step, world, device, catalogue));
    } else {
      show({step.name, SelfTestResult::State::skipped, torch.text});
    }
  }
}

}  // namespace stridecheck::program
