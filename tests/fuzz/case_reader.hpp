#pragma once

#include <cstdlib>
#include <stridecheck/collectives.hpp>
#include <stridecheck/training.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "libtorch/subject.hpp"

namespace stridecheck::fuzz {

/// A case that is taken must be whole: it can be described, and reads back as it is written.
template <class P, class Subject>
void read_as(const detail::StoredCase& stored) {
  if (!detail::same_name(stored.suite, P::name)) return;
  static const Json declared = P::template declared<Subject>();
  detail::naming_file("", [&] { return stored.content.get<typename P::Case>(); });
  const auto drawn = stored.read<P>(declared);
  try {
    const Json written = drawn;
    if (Json(written.get<typename P::Case>()) != written || P::describe(drawn).empty()) std::abort();
    P::features(drawn);
    if (P::elements(drawn) < 0) std::abort();
  } catch (const Error& error) {
    throw std::logic_error(error.what());
  }
}

/// The only exception that may come of a file is `Error`.
inline void read_case(std::string_view text) {
  using namespace stridecheck::detail;
  using namespace stridecheck::libtorch;
  try {
    const Json json = naming_file("", [&] { return parse_document(text); });
    for (const StoredCase& stored :
         json.contains("findings") ? parse_known_list(text, "") : KnownList{read_stored_case({json, ""}, "")}) {
      read_as<Collectives, subjects::Safe>(stored);
      read_as<Suite<ShardingPart>, Subject<FlatSharder>>(stored);
      read_as<Suite<OffloadPart>, Subject<HostOffloader>>(stored);
      read_as<Suite<ScalerPart>, Subject<AmpScaler>>(stored);
      read_as<Suite<EmbeddingPart>, Subject<ParallelEmbedding>>(stored);
      read_as<Suite<CheckpointPart>, Subject<ShardCheckpointer>>(stored);
    }
  } catch (const Error& error) {
    if (std::string_view(error.what()).empty()) std::abort();
  }
}

inline void collect_values(Json& json, std::vector<Json*>& values) {
  values.push_back(&json);
  if (!json.is_structured()) return;
  for (Json& inner : json) collect_values(inner, values);
}

inline Json awkward_value(detail::Dice& dice) {
  static const Json values =
      Json::parse(R"([0, 1, 2, 3, 8, 9, -1, 64, 65536, 4194304, 2147483647, 2147483648, 4294967296,
      68719476736, 9223372036854775807, 18446744073709551615, 0.5, 1e-300, 1e300, true, null, "", [], {}, [0], [[]]])");
  return dice.pick(values);
}

template <class P, class Subject>
Json drawn_file(detail::Dice& dice) {
  const int world = dice.between(2, 4);
  const DrawRequest request{world, Device::cuda, dice.pick(P::template operations<Subject>(world)),
                            P::template declared<Subject>()};
  return {{"format", 1}, {"suite", P::name}, {"case", P::generate(request)(rc::Random(dice.word())).value()}};
}

/// Now and then a drawn case, which has keys that no stored one has.
inline std::string with_one_value_changed(std::string_view text, detail::Dice& dice) {
  using namespace stridecheck::detail;
  using namespace stridecheck::libtorch;
  constexpr std::array draws{drawn_file<Collectives, subjects::Safe>,
                             drawn_file<Suite<ShardingPart>, Subject<FlatSharder>>,
                             drawn_file<Suite<OffloadPart>, Subject<HostOffloader>>,
                             drawn_file<Suite<ScalerPart>, Subject<AmpScaler>>,
                             drawn_file<Suite<EmbeddingPart>, Subject<ParallelEmbedding>>,
                             drawn_file<Suite<CheckpointPart>, Subject<ShardCheckpointer>>};
  Json json = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (json.is_discarded() || dice.percent(10)) json = dice.pick(draws)(dice);
  std::vector<Json*> values;
  collect_values(json.contains("case") ? json["case"] : json, values);
  Json& chosen = *dice.pick(values);
  if (chosen.is_structured() && !chosen.empty() && dice.percent(70)) {
    const auto item = std::next(chosen.begin(), dice.between<std::ptrdiff_t>(0, std::ssize(chosen) - 1));
    chosen.is_array() && dice.percent(50) ? chosen.push_back(Json(*item)) : static_cast<void>(chosen.erase(item));
  } else {
    chosen = dice.percent(70) ? awkward_value(dice) : Json(*dice.pick(values));
  }
  return compact_text(json);
}

}  // namespace stridecheck::fuzz
