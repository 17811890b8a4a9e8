// Replays every file of regressions/ through the program, which alone has the subjects in Python.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <set>
#include <stridecheck/check.hpp>
#include <stridecheck/support/files.hpp>
#include <string>

#include "../tests/core/scratch_folder.hpp"

using namespace stridecheck;
using namespace stridecheck::detail;

namespace {

using Files = std::map<std::string, Json>;

Files files_of(const std::string& subject) {
  Files files;
  for (const auto& file : std::filesystem::directory_iterator(SOURCE_DIR "/properties/regressions")) {
    const Json json = parse_document(read_file(file.path()));
    if (subject.empty() || json.at("subject") == subject) files[file.path().string()] = json;
  }
  return files;
}

std::set<std::string> subjects() {
  std::set<std::string> names;
  for (const auto& [file, json] : files_of("")) names.insert(json.at("subject").get<std::string>());
  return names;
}

/// Null if the program could not run.
Json report_of(const std::string& arguments) {
  const ScratchFolder folder;
  const auto report = folder.path() / "report.json";
  const std::string command = cat("cd ", shell_word(SOURCE_DIR), " && ", shell_word(PROGRAM), ' ', arguments,
                                  " --json ", shell_word(report.string()), " >/dev/null");
  // NOLINTNEXTLINE(bugprone-command-processor): every word is quoted
  return std::system(command.c_str()) != -1 && std::filesystem::exists(report) ? Json::parse(read_file(report))
                                                                               : Json();
}

/// What the file says of this backend and release. Empty if it has not been run there.
std::string expected_verdict(const Json& file, const Json& run) {
  if (!file.contains("seen")) return file.at("verdict");
  for (const Json& seen : file["seen"]) {
    const bool is_same_release = std::ranges::all_of(seen.at("with").items(), [&](const auto& package) {
      const std::string installed = run.at("versions").value(package.key(), "") + ".";
      return installed.starts_with(package.value().template get<std::string>() + ".");
    });
    if (is_same_release && seen.at("backend") == run.at("backend")) return seen.at("verdict");
  }
  return "";
}

const Json& doctor() {
  static const Json report = report_of("doctor");
  return report;
}

void check_regressions(const std::string& subject, const std::string& device) {
  CAPTURE(subject, device);
  const Files files = files_of(subject);
  // Every case of a trainer is over DeepSpeed, and those of the suite `model` train a Hugging Face type.
  const bool has_models = std::ranges::any_of(files, [](const auto& file) { return file.second["suite"] == "model"; });
  const auto is_missing = [](const std::string& package) {
    return doctor()["python"].contains(package) && doctor()["python"][package]["found"] == false;
  };
  if (is_missing(subject)) SKIP(subject << " is not installed");
  if (has_models && (is_missing("deepspeed") || is_missing("transformers")))
    SKIP("DeepSpeed or Transformers is not installed");
  std::string arguments = cat("replay --device ", device, " --subject ", shell_word(subject));
  for (const auto& [file, json] : files) arguments += " " + shell_word(file);
  const Json report = report_of(arguments);
  REQUIRE_FALSE(report.is_null());
  std::size_t replayed = 0;
  for (const Json& run : report["runs"]) {
    CAPTURE(run["problem"].dump());
    CHECK(run["problem"].get<std::string>().empty());
    for (const Json& replay : run["replays"]) {
      ++replayed;
      CAPTURE(replay.dump(), run["versions"].dump());
      const std::string expected = expected_verdict(files.at(replay["case_file"]), run);
      if (expected.empty()) {
        WARN("SKIPPED: " << replay["case_file"] << " has no verdict for this release; it gave " << replay["verdict"]);
      } else {
        CHECK(replay["verdict"] == expected);
      }
    }
  }
  CHECK(replayed == files.size());
}

}  // namespace

TEST_CASE("every regression case names its source and has a twin that must pass") {
  const Files files = files_of("");
  for (const auto& [file, json] : files) {
    CAPTURE(file);
    if (file.ends_with(".twin.json")) {
      CHECK(json.at("verdict") == "match");
    } else {
      CHECK(json.contains("source"));
      CHECK(json.contains("verdict") != json.contains("seen"));
      CHECK(files.contains(std::filesystem::path(file).replace_extension(".twin.json").string()));
    }
  }
}

TEST_CASE("the regression cases give their verdicts on Gloo") {
  const std::string subject = GENERATE(from_range(subjects()));
  if (subject != "nccl") check_regressions(subject, "cpu");
}

TEST_CASE("the regression cases give their verdicts on NCCL", "[gpu]") {
  if (doctor()["machine"]["gpus"] == 0) SKIP("there is no GPU, or this build has no NCCL");
  const std::string subject = GENERATE(from_range(subjects()));
  if (subject != "gloo" && subject != "fsdp2") check_regressions(subject, "cuda");
}

// On a busy GPU, FSDP2's loss scaling with offload has given another verdict than its file states.
TEST_CASE("FSDP2's regression cases give their verdicts on an idle GPU", "[gpu][alone]") {
  if (doctor()["machine"]["gpus"] == 0) SKIP("there is no GPU, or this build has no NCCL");
  check_regressions("fsdp2", "cuda");
}
