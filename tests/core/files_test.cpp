#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <stridecheck/check.hpp>
#include <stridecheck/search/known_list.hpp>

#include "scratch_folder.hpp"

using namespace stridecheck;
using namespace stridecheck::detail;
using Catch::Matchers::ContainsSubstring;

TEST_CASE("a case file reads back as it was written, under a name that stays in its folder") {
  const ScratchFolder folder;
  const Finding finding{.operation = "op",
                        .outcome = {Verdict::crash},
                        .trigger = {"a", "b"},
                        .reruns = 9,
                        .recurrences = 1,
                        .world = 3,
                        .witness = {{"size", 4}}};
  const auto path = write_case_file(folder.path(), {"suite", "../My<int>", "gloo", Device::cuda}, finding);
  CHECK(path.parent_path() == folder.path());
  const StoredCase stored = read_case_file(path);
  CHECK(stored.subject == "../My<int>");
  CHECK(stored.device == Device::cuda);
  CHECK(stored.verdict == Verdict::crash);
  CHECK(stored.trigger == finding.trigger);
  CHECK(stored.world == 3);
  CHECK(stored.flaky);
  CHECK(stored.content == finding.witness);
  CHECK(std::distance(std::filesystem::directory_iterator(folder.path()), {}) == 1);
}

TEST_CASE("a bad document is refused with its cause") {
  CHECK_THROWS_WITH(parse_document("{\"format\": 2}"), ContainsSubstring("upgrade"));
  CHECK_THROWS_WITH(parse_document("{}"), ContainsSubstring("\"format\" is missing"));
  CHECK_THROWS_WITH(parse_document("{\n\"format\": 1,,}"), ContainsSubstring("line 2"));
  CHECK_THROWS_WITH(parse_document(std::string(100'000, '[')), ContainsSubstring("nested deeper"));
  CHECK_THROWS_WITH(parse_document(R"({"format": 1, "a": {"b": 1, "b": 2}})"), ContainsSubstring("\"b\" is twice"));
  CHECK_THROWS_WITH(parse_document(bracketed(std::vector<std::string>(300'000, "{}"))), ContainsSubstring("values"));
  CHECK_THROWS_WITH(read_file("/dev/zero"), ContainsSubstring("over 4 MiB"));
  CHECK_THROWS_WITH(parse_known_list(R"({"format": 1, "finding": []})", "k.json"),
                    ContainsSubstring("k.json") && ContainsSubstring("did you mean \"findings\""));
  CHECK_THROWS_WITH(parse_known_list(R"({"format": 1, "findings": [{"subject": "s"}]})", "k.json"),
                    ContainsSubstring("at findings[0]") && ContainsSubstring("backend"));
  CHECK(parse_document("\xEF\xBB\xBF// a comment\r\n{\"format\": 1e0}\r\n").size() == 1);
}

TEST_CASE("a known entry applies only to its own backend and device") {
  const auto entry = parse_known_list(R"({"format": 1, "findings": [{"suite": "s", "subject": "safe", "backend": "gloo",
      "device": "cpu", "verdict": "error", "trigger": [], "case": {}}]})",
                                      "k.json")
                         .at(0);
  CHECK(is_about(entry, {"s", "safe", "gloo", Device::cpu}));
  CHECK_FALSE(is_about(entry, {"s", "safe", "nccl", Device::cpu}));
  CHECK_FALSE(is_about(entry, {"s", "safe", "gloo", Device::cuda}));
}

TEST_CASE("a file behind a link is replaced whole, and the link stays") {
  const ScratchFolder folder;
  write_file(folder.path() / "real", "old");
  std::filesystem::create_symlink("real", folder.path() / "link");
  std::filesystem::create_hard_link(folder.path() / "real", folder.path() / "reader");
  write_file(folder.path() / "link", "new");
  CHECK(std::filesystem::is_symlink(folder.path() / "link"));
  CHECK(read_file(folder.path() / "real") == "new");
  CHECK(read_file(folder.path() / "reader") == "old");
}

TEST_CASE("a failed write says why") {
  CHECK_THROWS_WITH(write_file("/dev/full", "text"), ContainsSubstring("No space left"));
  CHECK_THROWS_WITH(require_writable_folder("/dev/null/out"), ContainsSubstring("not a folder"));
}

TEST_CASE("a subject's output cannot drive the terminal or break the JSON") {
  const Result result{.findings = {{.outcome = {.verdict = Verdict::error, .output = "\x1b[2J\xC2\x9B\xFF"}}}};
  CHECK_THAT(cat(result), ContainsSubstring("?[2J??") && !ContainsSubstring("\x1b"));
  CHECK(Json::parse(readable_text(json_report({result})))["findings"].size() == 1);
}
