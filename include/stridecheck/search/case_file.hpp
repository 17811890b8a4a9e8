#pragma once

#include <cctype>
#include <cstdint>
#include <filesystem>
#include <iomanip>
#include <optional>
#include <stridecheck/search/finding.hpp>
#include <stridecheck/search/result.hpp>
#include <stridecheck/search/stored_case.hpp>
#include <stridecheck/search/symptom.hpp>
#include <stridecheck/support/files.hpp>
#include <stridecheck/support/json.hpp>
#include <stridecheck/version.hpp>
#include <string>
#include <vector>

namespace stridecheck::detail {

inline StoredCase read_stored_case(const Field& field, std::string origin) {
  field.allow_only({"format", "suite", "subject", "backend", "device", "world", "verdict", "trigger", "flaky", "note",
                    "source", "seen", "signature", "cause", "history", "shrunk", "also_in", "also_on", "case"});
  StoredCase stored;
  stored.origin = std::move(origin);
  stored.suite = field.at("suite").text();
  stored.content = field.at("case").json();
  stored.flaky = field.flag("flaky");
  stored.shrunk = !field.find("shrunk") || field.flag("shrunk");
  if (const auto subject = field.find("subject")) stored.subject = subject->text();
  if (const auto signature = field.find("signature")) stored.signature = signature->text();
  if (const auto cause = field.find("cause")) stored.cause = cause->text();
  if (const auto history = field.find("history")) stored.history = history->json();
  if (const auto note = field.find("note")) stored.note = note->text();
  if (const auto backend = field.find("backend")) stored.backend = backend->text();
  if (const auto device = field.find("device")) stored.device = device->choice<Device>("device", device_names);
  if (const auto world = field.find("world")) stored.world = world->integer(1, max_world);
  if (const auto verdict = field.find("verdict")) stored.verdict = verdict->choice<Verdict>("verdict", verdict_names);
  if (const auto trigger = field.find("trigger")) {
    for (const Field& feature : trigger->items()) stored.trigger.push_back(feature.text());
    std::ranges::sort(stored.trigger);
  }
  return stored;
}

inline StoredCase stored_case_in(const std::filesystem::path& path) {
  const std::string text = read_file(path);
  return naming_file(path.string(), [&] {
    const Json json = parse_document(text);
    if (json.contains("findings")) throw Error("this is a known list or a report, not a case file");
    return read_stored_case({json, ""}, path.string());
  });
}

inline bool same_name(std::string_view a, std::string_view b) { return lowercase(a) == lowercase(b); }

/// Whether the outcome is the failure that the stored case records.
inline bool fails_as_stored(const StoredCase& stored, const Outcome& outcome) {
  if (stored.verdict != outcome.verdict) return false;
  const auto is_stored = [&](const std::string& seen) { return without_line(seen) == without_line(stored.signature); };
  return stored.signature.empty() || is_stored(outcome.signature) ||
         std::ranges::any_of(outcome.other_signatures, is_stored);
}

inline Json stored_json(const Target& target, const Finding& finding) {
  Json json{{"suite", target.suite},         {"subject", target.subject},  {"backend", target.backend},
            {"device", name(target.device)}, {"trigger", finding.trigger}, {"verdict", name(finding.outcome.verdict)},
            {"case", finding.witness}};
  if (!finding.witness.contains("world")) json["world"] = finding.world;
  if (const Symptom symptom = Symptom::of(finding); !symptom.signature.empty()) json["signature"] = symptom.signature;
  if (finding.flaky()) json["flaky"] = true;
  if (!finding.history.is_null()) json["history"] = finding.history;
  return json;
}

inline std::string file_name_part(std::string_view text) {
  std::string part(text.substr(0, 60));
  std::ranges::replace_if(part, [](unsigned char c) { return std::isalnum(c) == 0 && c != '-'; }, '_');
  return part;
}

/// The name comes from the content, so runs that share a folder never overwrite each other's cases.
inline std::filesystem::path write_case_file(const std::filesystem::path& folder, const Target& target,
                                             const Finding& finding, const std::string& note = "") {
  Json json = stored_json(target, finding);
  json["format"] = file_format;
  if (!finding.shrunk && !finding.flaky()) json["shrunk"] = false;
  if (!note.empty()) json["note"] = note;
  std::filesystem::path path = folder / cat(file_name_part(target.subject), '-', file_name_part(finding.operation), '-',
                                            name(finding.outcome.verdict), '-', std::hex, std::setw(8),
                                            std::setfill('0'), text_hash(compact_text(json)), ".json");
  write_document(path, json);
  return path;
}

}  // namespace stridecheck::detail
