#pragma once

#include <cmath>
#include <optional>
#include <stridecheck/run/subject.hpp>
#include <stridecheck/search/timing.hpp>
#include <stridecheck/training/part.hpp>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

namespace stridecheck::detail {

/// A subject is an engine, a component, or a bundle that names one of each.
template <class S>
struct Roles {
  using Engine = S;
  using Component = S;
};

template <class S>
  requires requires {
    typename S::Engine;
    typename S::Component;
  }
struct Roles<S> {
  using Engine = typename S::Engine;
  using Component = typename S::Component;
};

template <class Part>
struct SuiteCase {
  std::variant<TrainingCase, typename Part::Case> held;

  /// Calls `use(part, case)` with the half of the suite that the case belongs to.
  template <class Use>
  decltype(auto) with_part(Use use) const {
    return held.index() == 0 ? use(TrainingPart{}, std::get<0>(held)) : use(Part{}, std::get<1>(held));
  }
};

template <class Part>
void to_json(Json& json, const SuiteCase<Part>& drawn) {
  json = drawn.with_part([](auto part, const auto& own) {
    Json members = write_value(own);
    members["operation"] = part.operation_names[part.operation_index(own)];
    members["world"] = own.world;
    return members;
  });
}

/// `conform` quietly drops what does not fit. In a file that would test something other than what was written.
template <class Part>
typename Part::Case read_part(const Json& members, std::string_view operation) {
  const Field field(members, "case");
  auto drawn = read_value<typename Part::Case>(field);
  Part::complete(drawn, field, operation);
  auto fitted = drawn;
  conform(fitted);
  if (fitted == drawn) return drawn;
  const Json change = Json::diff(write_value(drawn), write_value(fitted)).at(0);
  field.fail(cat(change["path"].get<std::string>(), " does not fit the rest of the case; ",
                 change.contains("value") ? "make it " + compact_text(change["value"]) : "remove it"));
}

template <class Part>
void from_json(const Json& json, SuiteCase<Part>& drawn) {
  std::vector<std::string_view> names{"train"};
  names.insert(names.end(), Part::operation_names.begin(), Part::operation_names.end());
  const auto index = Field(json, "case").at("operation").choice<std::size_t>("operation", names);
  Json members = json;
  members.erase("operation");
  if (index == 0) {
    drawn.held = read_part<TrainingPart>(members, names[index]);
  } else {
    drawn.held = read_part<Part>(members, names[index]);
  }
}

/// A suite: training cases that lean toward one path, and cases for that path's component alone.
template <class Part>
struct Suite {
  using Case = SuiteCase<Part>;
  using Own = typename Part::Case;
  using Reference = std::variant<TrainingReference, std::vector<Expectation>>;
  static constexpr std::string_view name = Part::suite;
  static constexpr std::string_view shared_operation = "train";
  static constexpr bool makes_subject_per_case = true;

  template <class S>
  static constexpr bool trains =
      name == "checkpoint" ? ResumableEngine<typename Roles<S>::Engine> : Engine<typename Roles<S>::Engine>;

  template <class S>
  static constexpr bool has_component = Part::template is_component<typename Roles<S>::Component>;

  /// Training takes every other turn.
  template <class S>
  static std::vector<std::string> operations(int /*world*/) {
    static_assert(trains<S> || has_component<S>,
                  "the subject is neither an engine nor this suite's component; see the suite's page in docs/");
    std::vector<std::string> names;
    if constexpr (has_component<S>)
      names.assign(Part::operation_names.begin(),
                   Part::operation_names.begin() + Part::template operation_count<typename Roles<S>::Component>);
    if constexpr (trains<S>) names.insert(names.begin(), std::max<std::size_t>(names.size(), 1), "train");
    return names;
  }

  template <class S>
  static Json declared() {
    using E = typename Roles<S>::Engine;
    Json json{{"component", Part::template declared<typename Roles<S>::Component>()}, {"resumes", ResumableEngine<E>}};
    if constexpr (trains<S>) json["engine"] = write_value(EngineSpec(E::spec()));
    return json;
  }

  template <class S>
  static Contract<Case> contract(Device device) {
    Contract<Case> whole;
    add_exclusions<TrainingCase, typename Roles<S>::Engine>(whole, device);
    add_exclusions<Own, typename Roles<S>::Component>(whole, device);
    return whole;
  }

  static rc::Gen<Case> generate(const DrawRequest& request) {
    if (request.operation != "train")
      return structural_generator<Case>([request](Dice& dice) { return Case{Part::draw(dice, request)}; }, shrink);
    return structural_generator<Case>([spec = read_spec(request.declared), world = request.world](
                                          Dice& dice) { return Case{TrainingDraw(dice, spec, name).draw(world)}; },
                                      shrink);
  }

  static void bind(Case& drawn, const Json& declared) {
    constexpr double million = 1e6;
    constexpr double most_millions = 64;
    const double millions = drawn.with_part([](auto part, const auto& own) { return part.footprint(own); }) / million;
    if (millions > most_millions) {
      throw Error(cat("over all ranks and steps the case has ", std::ceil(millions),
                      " million elements, and the limit is ", most_millions, "; make it smaller or shorter"));
    }
    if (drawn.held.index() == 0 && declared.contains("engine"))
      detail::bind(std::get<0>(drawn.held), read_spec(declared));
  }

  static std::vector<Case> shrink(const Case& drawn) {
    return drawn.with_part([](auto part, const auto& own) {
      std::vector<Case> smaller;
      for (auto& candidate : part.shrink(own)) smaller.push_back({std::move(candidate)});
      return smaller;
    });
  }

  static std::optional<Case> steadied([[maybe_unused]] const Case& drawn, [[maybe_unused]] Device device) {
    if constexpr (requires(Own own) { own.timing; }) {
      if (drawn.held.index() == 1 && device == Device::cuda) return Case{with_late_streams(std::get<1>(drawn.held))};
    }
    return std::nullopt;
  }

  static std::vector<Feature<Case>> features(const Case& drawn) {
    return drawn.with_part([]<class P>(P part, const auto& own) {
      return lifted<Case>(part.features(own),
                          [](Case& c) -> typename P::Case& { return std::get<typename P::Case>(c.held); });
    });
  }

  static int world(const Case& drawn) {
    return drawn.with_part([](auto /*part*/, const auto& own) { return own.world; });
  }

  static std::string_view operation(const Case& drawn) {
    return drawn.with_part([](auto part, const auto& own) { return part.operation_names[part.operation_index(own)]; });
  }

  static std::int64_t elements(const Case& drawn) {
    return drawn.with_part([](auto part, const auto& own) { return part.elements(own); });
  }

  static std::vector<std::string> describe(const Case& drawn) {
    return drawn.with_part([](auto part, const auto& own) { return part.describe(own); });
  }

  static std::vector<std::string> labels(const Case& drawn) {
    std::vector<std::string> labels;
    for (const auto& feature : features(drawn))
      labels.push_back((drawn.held.index() == 0 ? "training/" : "component/") + feature.name);
    return labels;
  }

  template <class S>
  static Observation run(Rank& rank, const Case& drawn) {
    if constexpr (trains<S>) {
      if (drawn.held.index() == 0) return run_training<typename Roles<S>::Engine>(rank, std::get<0>(drawn.held));
    }
    if constexpr (has_component<S>) {
      if (drawn.held.index() == 1)
        return Part::template run<typename Roles<S>::Component>(rank, std::get<1>(drawn.held));
    }
    throw Error("the subject has no such operation");
  }

  static Reference reference(const Case& drawn, const ReferenceSetup& setup) {
    return drawn.with_part([&](auto part, const auto& own) { return Reference(part.reference(own, setup)); });
  }

  static Outcome compare(const Case& drawn, const Reference& reference, const Observations& observations) {
    return drawn.with_part([&](auto part, const auto& own) {
      return part.compare(own, std::get<decltype(part.reference(own, std::declval<ReferenceSetup>()))>(reference),
                          observations);
    });
  }

 private:
  template <class Held, class S>
  static void add_exclusions(Contract<Case>& whole, [[maybe_unused]] Device device) {
    if constexpr (requires { Contract<Held>(S::contract(device)); }) {
      for (const Exclusion<Held>& exclusion : Contract<Held>(S::contract(device))) {
        whole.push_back(
            {exclusion.reason, exclusion.source, exclusion.message, [applies = exclusion.applies](const Case& drawn) {
               return std::holds_alternative<Held>(drawn.held) && applies(std::get<Held>(drawn.held));
             }});
      }
    }
  }
};

}  // namespace stridecheck::detail
