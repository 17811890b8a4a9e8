#pragma once

#include <map>
#include <stridecheck/suites/collectives/operation.hpp>
#include <string>
#include <vector>

namespace stridecheck {

/// What a subject of the collectives suite can be asked.
struct CollectiveSpec {
  std::vector<std::string> lacks{};  ///< Features that its interface cannot express. They are repaired away.
  /// Its own ways to make a call, none of which may change the result, with their values other than the plain one.
  std::map<std::string, std::vector<std::string>> settings{};
  bool sub_groups = false;  ///< One more subject may be made in each rank, for each sub-group that the rank is in.

  static void members(auto& self, auto& visit) {
    visit("lacks", self.lacks);
    visit("settings", self.settings);
    visit("sub_groups", self.sub_groups);
  }
};

namespace detail {

/// A subject's spec, with what its members show.
struct Abilities {
  CollectiveSpec spec{};
  std::vector<Operation> coalesced{};
  std::vector<Operation> asynchronous{};

  static void members(auto& self, auto& visit) {
    visit("spec", self.spec);
    visit("coalesced", self.coalesced);
    visit("asynchronous", self.asynchronous);
  }
};

}  // namespace detail
}  // namespace stridecheck
