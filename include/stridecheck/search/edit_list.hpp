#pragma once

// Helpers that list the repairs of a case, and the cases that are smaller than it.

#include <algorithm>
#include <cstddef>
#include <functional>
#include <stridecheck/search/feature.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace stridecheck::detail {

template <class Case>
class FeatureList {
 public:
  /// If `every_name` is given, it gets the name of each feature that is offered, whether the case has it or not.
  explicit FeatureList(std::vector<std::string>* every_name = nullptr) : every_name_(every_name) {}

  /// A name that is already here keeps its first repair.
  template <class Edit>
  void add(bool present, std::string_view name, const Edit& edit) {
    if (every_name_ != nullptr) every_name_->emplace_back(name);
    if (present && !has(name)) features_.push_back({std::string(name), edit});
  }

  void add(Feature<Case> feature) { features_.push_back(std::move(feature)); }

  [[nodiscard]] std::vector<std::string> names() const {
    std::vector<std::string> present;
    for (const Feature<Case>& feature : features_) present.push_back(feature.name);
    return present;
  }

  /// Each repair is followed by `normalise`, which makes the rest of the case fit.
  std::vector<Feature<Case>> take(void (*normalise)(Case&)) {
    const auto then_normalise = [normalise](std::function<void(Case&)>& repair) {
      repair = [edit = std::move(repair), normalise](Case& drawn) {
        edit(drawn);
        normalise(drawn);
      };
    };
    for (Feature<Case>& feature : features_) {
      then_normalise(feature.repair);
      for (auto& other : feature.other_repairs) then_normalise(other);
    }
    return std::move(features_);
  }

 private:
  [[nodiscard]] bool has(std::string_view name) const {
    return std::any_of(features_.begin(), features_.end(),
                       [&](const Feature<Case>& each) { return each.name == name; });
  }

  std::vector<std::string>* every_name_;
  std::vector<Feature<Case>> features_;
};

template <class Case>
class ShrinkList {
 public:
  /// `normalise` follows each edit, and makes the rest of the case fit.
  ShrinkList(const Case& original, void (*normalise)(Case&)) : original_(&original), normalise_(normalise) {}

  /// What is offered from now on belongs to the pass of this name.
  void begin_pass(std::string_view name) { passes_.push_back({std::string(name), {}}); }

  /// An edit that changes nothing is dropped.
  template <class Edit>
  void offer(const Edit& edit) {
    Case candidate = *original_;
    edit(candidate);
    keep(std::move(candidate));
  }

  /// Offers the case without each item of a list in turn, the last first, and then without each short run of items.
  template <class Item>
  void offer_removals(std::vector<Item> Case::* list, std::ptrdiff_t fewest = 1) {
    constexpr std::ptrdiff_t longest_run = 4;
    const std::ptrdiff_t count = std::ssize(original_->*list);
    if (count > 2 * fewest + 1) offer([&](Case& drawn) { (drawn.*list).resize(static_cast<std::size_t>(count / 2)); });
    for (std::ptrdiff_t run = 1; run <= std::min(longest_run, count - fewest); ++run) {
      for (std::ptrdiff_t i = count - run; i >= 0; --i)
        offer([&](Case& drawn) { (drawn.*list).erase((drawn.*list).begin() + i, (drawn.*list).begin() + i + run); });
    }
  }

  /// Offers each lower value of a small number.
  template <class Number>
  void offer_lower(Number Case::* number, Number lowest) {
    for (Number value = lowest; value < original_->*number && value < lowest + 16; ++value) {
      offer([&](Case& drawn) { drawn.*number = value; });
    }
  }

  /// Offers the case on fewer ranks, but never on one, which takes other paths with faults of their own.
  void offer_fewer_ranks() {
    begin_pass("ranks");
    offer_lower(&Case::world, 2);
  }

  void offer_plain_seed() {
    begin_pass("seed");
    offer([](Case& drawn) { drawn.seed = 0; });
  }

  std::vector<ShrinkPass<Case>> take() { return std::move(passes_); }

 private:
  void keep(Case candidate) {
    if (candidate == *original_) return;
    normalise_(candidate);
    if (candidate != *original_) passes_.back().candidates.push_back(std::move(candidate));
  }

  const Case* original_;
  void (*normalise_)(Case&);
  std::vector<ShrinkPass<Case>> passes_;
};

}  // namespace stridecheck::detail
