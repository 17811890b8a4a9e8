#pragma once

// Files and descriptions for a case type that is a record.

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <stridecheck/layout/record.hpp>
#include <stridecheck/support/error.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace stridecheck::detail {

/// "key value, key value" for the members that differ from their defaults.
template <Record T>
std::string settings_text(const T& record, std::initializer_list<const char*> left_out = {}) {
  Json json = write_value(record);
  for (const char* key : left_out) json.erase(key);
  std::vector<std::string> settings;
  for (const auto& item : json.items()) {
    std::string value = compact_text(item.value());
    std::erase(value, '"');
    settings.push_back(item.value() == true ? item.key() : item.key() + " " + value);
  }
  return join(settings);
}

inline std::string after_comma(const std::string& text) { return text.empty() ? text : ", " + text; }

/// The world is written even where it is the default, since a reader looks for it first.
template <Record Case>
Json record_json(const Case& drawn, std::string_view operation) {
  Json members = write_value(drawn);
  if (!operation.empty()) members["operation"] = operation;
  members["world"] = drawn.world;
  return members;
}

/// Reads every key but "operation", which has already chosen the type.
template <Record Case>
Case read_record_case(Json members) {
  Field(members, "case").require_object();
  members.erase("operation");
  return read_value<Case>({members, "case"});
}

/// Normalising quietly drops what does not fit. In a file that would test something other than what was written.
template <Record Case>
void require_normal(const Case& stored, void (*normalise)(Case&)) {
  Case normal = stored;
  normalise(normal);
  if (normal == stored) return;
  const Json change = Json::diff(write_value(stored), write_value(normal)).at(0);
  throw Error(cat("at case: ", change["path"].get<std::string>(), " does not fit the rest of the case; ",
                  change.contains("value") ? "make it " + compact_text(change["value"]) : "remove it"));
}

/// Refuses a stored case whose ranks would hold and report about so many elements, before any is allocated.
inline void require_small_footprint(double elements) {
  constexpr double million = 1e6;
  constexpr double most_millions = 64;
  if (elements <= most_millions * million) return;
  throw Error(cat("over all ranks and steps the case has ", std::ceil(elements / million),
                  " million elements, and the limit is ", most_millions, "; make it smaller or shorter"));
}

}  // namespace stridecheck::detail
