#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>
#include <stridecheck/search/edit_list.hpp>
#include <stridecheck/suites/training/engine_spec.hpp>
#include <stridecheck/suites/training/structure.hpp>
#include <stridecheck/support/choices.hpp>
#include <string_view>
#include <vector>

namespace stridecheck::detail {

using TrainingFeatures = FeatureList<TrainingCase>;
using TrainingShrinks = ShrinkList<TrainingCase>;
using Conditions = std::vector<Condition>;

inline constexpr std::array<std::string_view, 5> training_suite_names{"sharding", "offload", "loss-scaling",
                                                                      "embedding", "checkpoint"};

/// The name of a training suite, as a literal. A misspelt one does not compile.
struct SuiteName {
  // NOLINTNEXTLINE(google-explicit-constructor): a literal converts, so that the dimensions read well
  consteval SuiteName(const char* literal)
      : text(training_suite_names.at(static_cast<std::size_t>(
            std::ranges::find(training_suite_names, std::string_view(literal)) - training_suite_names.begin()))) {}

  std::string_view text;
};

/// A training case while it is being drawn. Every suite draws every dimension, and leans toward its own path.
struct TrainingDraw {
  Choices& choices;
  const EngineSpec& spec;
  std::string_view suite;
  bool aims_at_exact;  ///< The case should be one that can be compared bit for bit.
  TrainingCase drawn{};

  /// True with one chance in the suite `favoured_in`, and with another in any other.
  bool leaning(SuiteName favoured_in, int percent_there, int percent_elsewhere) {
    return choices.percent(favoured_in.text == suite ? percent_there : percent_elsewhere);
  }

  std::optional<Dtype> maybe_one_of(const std::vector<Dtype>& dtypes, bool wanted) {
    return wanted && !dtypes.empty() ? std::optional(choices.pick(dtypes)) : std::nullopt;
  }
};

/// One respect in which training cases differ. Any of its functions may be null.
struct Dimension {
  std::string_view name;  ///< Its shrink pass has this name too.
  /// Sets its members of the case. It may read those of the dimensions before it in the table.
  void (*draw)(TrainingDraw&) = nullptr;
  /// After any edit, drops or corrects what no longer fits the rest of the case.
  void (*normalise)(TrainingCase&) = nullptr;
  /// Offers every feature that it can have, each with whether this case has it. Known lists store their names.
  void (*features)(TrainingFeatures&, const TrainingCase&) = nullptr;
  void (*shrink)(TrainingShrinks&, const TrainingCase&) = nullptr;
  /// Adds what an engine with this spec cannot do.
  void (*lacks)(const EngineSpec&, Conditions&) = nullptr;
  /// An engine must list its name in `EngineSpec::dimensions`. Otherwise it is not drawn, and its features are lacked.
  bool is_optional = false;
  bool needs_generated_model = false;  ///< It is not drawn for the user's own model.
};

/// Adds a feature that any item of one of the case's lists may have. Its repair edits each item that has it.
template <class Item, class Test, class Edit>
void add_for_each(TrainingFeatures& features, const TrainingCase& drawn, std::vector<Item> TrainingCase::* list,
                  std::string_view name, Test has, Edit edit) {
  const auto& items = drawn.*list;
  const bool is_present = std::any_of(items.begin(), items.end(), [&](const Item& item) { return has(drawn, item); });
  features.add(is_present, name, [=](TrainingCase& c) {
    for (Item& item : c.*list) {
      if (has(c, item)) edit(c, item);
    }
  });
}

}  // namespace stridecheck::detail
