#pragma once

#include <stridecheck/tensor/guarded_tensor.hpp>
#include <stridecheck/tensor/observation.hpp>
#include <string>

namespace stridecheck::detail {

/// Notes the first stray write of a case, for the judge to find.
inline void note_damage(Observation& observation, const std::string& name, const GuardedTensor& guarded,
                        Access access) {
  if (observation.notes.contains("damage")) return;
  if (const std::string damage = guarded.damage(access); !damage.empty())
    observation.notes["damage"] = cat(name, '\n', damage);
}

}  // namespace stridecheck::detail
