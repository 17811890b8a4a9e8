#pragma once

#include <stridecheck/search/case_space.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// Lists of repairs and of smaller cases. After each edit `conform(Case&)`, found beside the case type, makes the
// rest of the case fit.
namespace stridecheck::detail {

template <class Case>
class FeatureList {
 public:
  /// A name that is already here keeps its first repair.
  template <class Edit>
  void add(bool present, std::string_view name, const Edit& edit) {
    if (!present || std::ranges::count(features_, name, &Feature<Case>::name) > 0) return;
    features_.push_back({std::string(name), [edit](Case& drawn) {
                           edit(drawn);
                           conform(drawn);
                         }});
  }

  void add(Feature<Case> feature) { features_.push_back(std::move(feature)); }

  std::vector<Feature<Case>> take() { return std::move(features_); }

 private:
  std::vector<Feature<Case>> features_;
};

/// The features of a part of a case, as features of the whole. `part_of(Case&)` finds the part.
template <class Case, class Part, class PartOf>
std::vector<Feature<Case>> lifted(std::vector<Feature<Part>> features, PartOf part_of) {
  const auto lift = [&](std::function<void(Part&)>& repair) {
    return [part_of, edit = std::move(repair)](Case& drawn) { edit(part_of(drawn)); };
  };
  std::vector<Feature<Case>> whole;
  for (Feature<Part>& feature : features) {
    whole.push_back({std::move(feature.name), lift(feature.repair)});
    for (auto& other : feature.other_repairs) whole.back().other_repairs.emplace_back(lift(other));
  }
  return whole;
}

template <class Case>
class ShrinkList {
 public:
  explicit ShrinkList(const Case& original) : original_(&original) {}

  template <class Edit>
  void offer(Edit edit) {
    Case candidate = *original_;
    edit(candidate);
    conform(candidate);
    if (candidate != *original_) candidates_.push_back(std::move(candidate));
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

  std::vector<Case> take() { return std::move(candidates_); }

 private:
  const Case* original_;
  std::vector<Case> candidates_;
};

}  // namespace stridecheck::detail
