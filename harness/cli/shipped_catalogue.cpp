#include "shipped_catalogue.hpp"

#include <algorithm>
#include <iterator>
#include <string>
#include <vector>

#include "shipped_lists.hpp"

namespace stridecheck::program {
namespace {

Cause read_cause(const Json& json) {
  return {.id = json.at("id"),
          .title = json.at("title"),
          .is_stated_limit = json.at("kind") == "stated limit",
          .why = json.at("why"),
          .seen = json.at("seen"),
          .fixed = json.value("fixed", ""),
          .link = json.value("link", ""),
          .workaround = json.at("workaround"),
          .messages = json.value("messages", std::vector<std::string>())};
}

/// A sign says how a cause shows in a model of any kind. It explains a finding as an entry does, but has no case.
StoredCase read_sign(const Json& json, const std::string& cause) {
  StoredCase sign;
  sign.subject = json.at("subject");
  sign.content = Json::object();
  if (json.contains("operation")) sign.content["operation"] = json["operation"];
  sign.verdict = detail::Field(json.at("verdict"), "verdict").choice<Verdict>("verdict", detail::verdict_names);
  sign.trigger = json.at("needs").get<std::vector<std::string>>();
  sign.cause = cause;
  return sign;
}

}  // namespace

const KnownList& shipped_entries() {
  static const KnownList shipped = [] {
    KnownList entries;
    for (const auto& [name, text] : shipped_lists())
      std::ranges::copy(parse_known_list(text, std::string(name)), std::back_inserter(entries));
    return entries;
  }();
  return shipped;
}

const CauseCatalogue& shipped_catalogue() {
  static const CauseCatalogue shipped = [] {
    CauseCatalogue catalogue{.entries = shipped_entries()};
    const Json document = Json::parse(shipped_causes());
    for (const Json& section : document.at("sections")) {
      for (const Json& cause : section.at("causes")) {
        catalogue.causes.push_back(read_cause(cause));
        for (const Json& sign : cause.value("signs", Json::array()))
          catalogue.entries.push_back(read_sign(sign, cause.at("id")));
      }
    }
    return catalogue;
  }();
  return shipped;
}

}  // namespace stridecheck::program
