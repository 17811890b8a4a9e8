#pragma once

// A Hugging Face model as data. Python builds it, so nothing here knows what a key means.

#include <map>
#include <stridecheck/layout/record.hpp>
#include <string>
#include <vector>

namespace stridecheck::detail {

using ModelKeys = std::map<std::string, Json>;

struct Architecture {
  std::string type{};  ///< Its `model_type`, such as "llama".
  ModelKeys given{};   ///< What a named model's own config says. These keys are neither drawn nor shrunk.
  ModelKeys config{};  ///< The keys that differ from the smallest config of the type. Each is a feature.

  bool operator==(const Architecture&) const = default;

  static void members(auto& self, auto& visit) {
    visit("type", self.type);
    visit("given", self.given);
    visit("config", self.config);
  }
};

/// What may be drawn of one type.
struct ArchitectureChoices {
  Architecture smallest{};
  /// For each key, the values other than that of the smallest config. The plainest comes first.
  std::map<std::string, std::vector<Json>> values{};

  static void members(auto& self, auto& visit) {
    visit("smallest", self.smallest);
    visit("values", self.values);
  }
};

}  // namespace stridecheck::detail
