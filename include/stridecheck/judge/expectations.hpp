#pragma once

#include <algorithm>
#include <cstddef>
#include <stridecheck/judge/judge.hpp>
#include <string>
#include <utility>
#include <vector>

// Judges a case whose reference simply lists the tensors that the ranks should have.
namespace stridecheck::detail {

using Requirements = std::vector<Requirement>;

/// A tensor must have the right value's dtype. With a bound, that value may be in a wider floating one.
inline Requirement requirement_for(std::string name, RightValues right, Placements placements = {}) {
  const Dtype wanted = right.value.dtype();
  std::vector<Dtype> dtypes{wanted};
  for (const Dtype dtype : all_dtypes) {
    const bool is_alike = is_floating(dtype) && is_floating(wanted) && is_complex(dtype) == is_complex(wanted);
    if (right.bound.defined() && is_alike) dtypes.push_back(dtype);
  }
  const bool is_placed = !placements.empty();
  return {.name = std::move(name),
          .right = std::move(right),
          .dtypes = std::move(dtypes),
          .placements = std::move(placements),
          .replicas_agree = is_placed};
}

/// Each requirement is of a whole tensor, which the ranks hold as its placements say.
inline Outcome judge_wholes(const Mesh& mesh, const Requirements& requirements, const HostObservations& observations) {
  // A reference that expects nothing has checked nothing.
  if (requirements.empty()) return {Verdict::inconclusive};
  Judge judge(mesh, observations);
  for (const Requirement& required : requirements) {
    if (const auto difference = judge.check(required)) return difference->outcome("", required.name);
  }
  return judge.outcome();
}

/// Each rank has requirements of its own.
inline Outcome judge_each_rank(const std::vector<Requirements>& by_rank, const HostObservations& observations) {
  if (std::ranges::all_of(by_rank, &Requirements::empty)) return {Verdict::inconclusive};
  Judge judge({}, observations);
  for (std::size_t rank = 0; rank < observations.size(); ++rank) {
    for (const Requirement& required : by_rank.at(rank)) {
      if (!required.placements.empty())
        throw Error("an expectation for one rank has placements; return a single Expectation of the whole tensors");
      if (const auto difference = judge.check_on(static_cast<int>(rank), required))
        return difference->outcome("", required.name);
    }
  }
  return judge.outcome();
}

}  // namespace stridecheck::detail
