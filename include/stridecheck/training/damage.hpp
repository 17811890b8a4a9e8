#pragma once

#include <cstddef>
#include <optional>
#include <stridecheck/search/verdict.hpp>
#include <stridecheck/tensor/compare_observations.hpp>
#include <stridecheck/tensor/guarded_tensor.hpp>
#include <stridecheck/tensor/observation.hpp>
#include <string>

// Stray writes, as a rank notes them and as the driver reads them.
namespace stridecheck::detail {

inline void note_damage(Observation& observation, const std::string& name, const GuardedTensor& guarded,
                        Access access) {
  if (observation.notes.contains("damage")) return;
  if (const std::string damage = guarded.damage(access); !damage.empty())
    observation.notes["damage"] = cat(name, '\n', damage);
}

inline std::optional<Outcome> find_damage(const Observations& observations) {
  for (int rank = 0; const auto& observation : observations) {
    if (observation && observation->notes.contains("damage")) {
      const auto lines = split_lines(observation->notes["damage"].get<std::string>());
      return Outcome{Verdict::corruption,
                     rank,
                     cat("rank ", rank, ", ", lines.at(0), ": a write where none may be"),
                     {lines.begin() + 1, lines.end()}};
    }
    ++rank;
  }
  return std::nullopt;
}

/// Two digits, so that names sort in the order of events.
inline std::string numbered(std::string_view what, std::size_t number) {
  return cat(what, number < 10 ? " 0" : " ", number);
}

}  // namespace stridecheck::detail
