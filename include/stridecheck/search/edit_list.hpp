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
  void add(bool present, std::string_view name, Edit edit) {
    if (!present || std::ranges::count(features_, name, &Feature<Case>::name) > 0) return;
    features_.push_back({std::string(name), [edit](Case& drawn) {
                           edit(drawn);
                           conform(drawn);
                         }});
  }

  std::vector<Feature<Case>> take() { return std::move(features_); }

 private:
  std::vector<Feature<Case>> features_;
};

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

  /// Offers the case without each item of a list in turn, the last first.
  template <class Item>
  void offer_removals(std::vector<Item> Case::* list, std::size_t fewest = 1) {
    const std::size_t count = (original_->*list).size();
    if (count > 2 * fewest + 1) offer([&](Case& drawn) { (drawn.*list).resize(count / 2); });
    for (std::size_t i = count; count > fewest && i-- > 0;) {
      offer([&](Case& drawn) { (drawn.*list).erase((drawn.*list).begin() + static_cast<std::ptrdiff_t>(i)); });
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
