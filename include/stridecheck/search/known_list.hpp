#pragma once

#include <fcntl.h>
#include <sys/file.h>

#include <filesystem>
#include <stridecheck/search/case_file.hpp>
#include <stridecheck/search/result.hpp>
#include <stridecheck/support/files.hpp>
#include <stridecheck/support/json.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace stridecheck::detail {

/// Puts `to` in place of each text that equals `from`.
inline void rename_in(Json& json, const Json& from, const std::string& to) {
  if (json == from) json = to;
  if (!json.is_structured()) return;
  for (Json& part : json) rename_in(part, from, to);
}

/// The entry, and a copy of it for each operation under "also_in".
inline KnownList for_each_operation(const Field& field, const std::string& origin) {
  KnownList entries{read_stored_case(field, origin)};
  const auto others = field.find("also_in");
  if (!others) return entries;
  const Json own_operation = field.at("case").at("operation").text();
  for (const Field& other : others->items()) {
    StoredCase copy = entries.front();
    copy.origin = cat(origin, " in ", other.text());
    rename_in(copy.content, own_operation, other.text());
    entries.push_back(std::move(copy));
  }
  return entries;
}

/// Those, and a copy of each for every backend under "also_on". Each copy is replayed, and is known or fixed by itself.
inline KnownList entries_in(const Field& field, const std::string& origin) {
  const KnownList on_own_backend = for_each_operation(field, origin);
  KnownList entries = on_own_backend;
  const auto others = field.find("also_on");
  if (!others) return entries;
  for (const Field& other : others->items()) {
    other.allow_only({"backend", "device"});
    for (StoredCase copy : on_own_backend) {
      copy.backend = other.at("backend").text();
      copy.device = other.at("device").choice<Device>("device", device_names);
      copy.origin += cat(" on ", copy.backend);
      entries.push_back(std::move(copy));
    }
  }
  return entries;
}

inline KnownList known_list_from(std::string_view text, const std::string& file) {
  return naming_file(file, [&] {
    const Json json = parse_document(text);
    if (json.contains("case")) throw Error("this is a case file, not a known list; make one with --accept FILE");
    const Field root(json, "");
    root.allow_only({"format", "note", "findings"});
    KnownList list;
    for (int position = 0; const Field& entry : root.at("findings").items()) {
      // An entry that fitted every backend or verdict would excuse faults that nobody has accepted.
      for (const char* key : {"subject", "backend", "device", "verdict", "trigger"}) static_cast<void>(entry.at(key));
      for (StoredCase& each : entries_in(entry, cat(file, ": findings[", position++, ']')))
        list.push_back(std::move(each));
    }
    return list;
  });
}

inline KnownList known_list_in(const std::filesystem::path& path) {
  return known_list_from(read_file(path), path.string());
}

/// Whether the entry is for this subject, backend and device. The suite is not compared, since suites share operations.
inline bool is_about(const StoredCase& entry, const Target& target) {
  return same_name(entry.subject, target.subject) && same_name(entry.backend, target.backend) &&
         entry.device == target.device;
}

/// Adds the runs' findings to the list in `path`, or starts one. Returns how many it did not already hold.
inline int add_to_known_list(const std::filesystem::path& path, const std::vector<Result>& results) {
  // Shards may end together, and each reads the list before it replaces it.
  std::error_code ignored;
  const std::filesystem::path folder = std::filesystem::absolute(path).parent_path();
  std::filesystem::create_directories(folder, ignored);
  const Descriptor lock(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  ::flock(lock.get(), LOCK_EX);
  Json list{{"format", file_format}, {"findings", Json::array()}};
  if (std::filesystem::exists(path)) {
    known_list_in(path);
    list = parse_document(read_file(path));
  }
  // A training fault is reported by whichever suite meets it first.
  const auto essence = [](Json entry) {
    entry.erase("note");
    entry.erase("cause");
    if (entry.contains("signature")) entry["signature"] = without_line(entry["signature"]);
    if (entry["case"].contains("operation")) entry.erase("suite");
    return entry;
  };
  int added = 0;
  for (const Result& result : results) {
    for (const Finding& finding : result.findings) {
      // Such an entry would have no trigger, and so would excuse nothing.
      if (is_untriaged(finding)) continue;
      Json entry = stored_json(result.target, finding);
      if (std::ranges::any_of(list["findings"], [&](const Json& held) { return essence(held) == essence(entry); }))
        continue;
      entry["note"] = finding.outcome.summary;
      list["findings"].push_back(std::move(entry));
      ++added;
    }
  }
  write_document(path, list);
  return added;
}

}  // namespace stridecheck::detail
