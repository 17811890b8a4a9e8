#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <stridecheck/judge/assemble.hpp>
#include <stridecheck/judge/elements.hpp>
#include <stridecheck/judge/observation.hpp>
#include <stridecheck/search/verdict.hpp>
#include <stridecheck/support/text.hpp>
#include <string>
#include <utility>
#include <vector>

namespace stridecheck::detail {

/// One named tensor that the ranks must hold.
struct Requirement {
  std::string name;  ///< In the ranks' observations.
  RightValues right;
  Shape shape = right.value.shape();
  std::vector<Dtype> dtypes{};  ///< Those that a piece may have. If it is empty, any will do.
  Placements placements{};
  bool replicas_agree = false;   ///< Copies must be equal to each other, even where the bound allows both.
  bool absent_is_zero = false;   ///< A rank may leave out a piece that is zero.
  bool in_real_numbers = false;  ///< `right` and `shape` are those of a real view, and a piece may be complex.
  bool may_be_absent = false;    ///< A rank may hold none of it, as long as some ranks hold all of it together.
};

/// The first thing that is wrong with a tensor.
struct Difference {
  int rank = 0;
  std::string problem{};
  std::vector<std::string> lines{};  ///< The first few wrong elements.
  HostTensor got{};                  ///< Defined if the whole tensor's values are what is wrong.

  /// `when` may be empty, and `what` names the tensor for a reader.
  [[nodiscard]] Outcome outcome(const std::string& when, const std::string& what) const {
    return {Verdict::mismatch, rank, cat(when, when.empty() ? "" : ", ", "rank ", rank, ", ", what, ": ", problem),
            lines};
  }
};

/// Decides whether what the ranks of a mesh hold is what one device has. Every suite's values pass through here.
class Judge {
 public:
  /// Ranks beyond the mesh are not looked at.
  Judge(const Mesh& mesh, const HostObservations& observations) : mesh_(mesh), observations_(&observations) {
    if (mesh.world() > std::ssize(observations))
      throw Error(
          cat("the mesh has ", mesh.world(), " ranks and the case ", observations.size(), "; correct the mesh"));
  }

  /// Puts the ranks' pieces together, and gives each copy of the whole.
  [[nodiscard]] std::vector<Copy> copies_of(const Requirement& required) const {
    return assemble(mesh_, placements_in_right_shape(required), required.shape,
                    [&](int rank, const Shape& shape) { return piece(required, rank, shape); });
  }

  /// Compares each copy of the whole.
  std::optional<Difference> check(const Requirement& required) {
    const std::vector<Copy> copies = copies_of(required);
    const auto is_there = [](const Copy& copy) { return copy.tensor.defined() || !copy.problem.empty(); };
    const auto has_returned = [](const std::optional<HostObservation>& seen) { return seen.has_value(); };
    if (required.may_be_absent && std::ranges::none_of(copies, is_there) &&
        std::ranges::all_of(*observations_, has_returned))
      return Difference{0, "no ranks report all of it"};
    return check_copies(required, copies);
  }

  /// For a tensor that one rank holds whole, whatever the others hold.
  std::optional<Difference> check_on(int rank, const Requirement& required) {
    return check_copies(required, {piece(required, rank, required.shape)});
  }

  /// For a tensor that the caller has made of what a rank reported.
  std::optional<Difference> check_value(int rank, const HostTensor& got, const RightValues& right) {
    if (got.shape() != right.value.shape()) return Difference{rank, shape_problem(got.shape(), right.value.shape())};
    return check_copies({"", right}, {{rank, got}});
  }

  /// For values that the caller has taken out of an observation.
  Comparison compare(const HostTensor& got, const RightValues& right) {
    Comparison comparison = compare_elements(got, right);
    exact_ = exact_ && !right.bound.defined();
    checked_ += comparison.checked;
    unchecked_ += comparison.unchecked;
    return comparison;
  }

  /// The verdict, if nothing was wrong. Where every bound was infinite, nothing has been shown.
  [[nodiscard]] Outcome outcome() const {
    return {.verdict = checked_ == 0 && unchecked_ > 0 ? Verdict::inconclusive : Verdict::match, .exact = exact_};
  }

 private:
  static std::string shape_problem(const Shape& got, const Shape& expected) {
    return cat("shape ", bracketed(got), ", expected ", bracketed(expected));
  }

  /// The real view of a complex tensor has one more dimension at its end, which a negative `dim` must skip.
  [[nodiscard]] Placements placements_in_right_shape(const Requirement& required) const {
    Placements placements = required.placements;
    const auto holds_complex = [&](const std::optional<HostObservation>& observation) {
      const HostTensor held = observation ? observation->find(required.name) : HostTensor();
      return held.defined() && is_complex(held.dtype());
    };
    if (placements.empty() || !required.in_real_numbers || std::ranges::none_of(*observations_, holds_complex))
      return placements;
    for (auto& [axis, placement] : placements) {
      if (placement.dim < 0) --placement.dim;
    }
    return placements;
  }

  [[nodiscard]] Copy piece(const Requirement& required, int rank, const Shape& shape) const {
    const auto& observation = (*observations_)[static_cast<std::size_t>(rank)];
    if (!observation) return {rank};
    const HostTensor held = observation->find(required.name);
    if (!held.defined() && required.may_be_absent) return {rank};
    if (!held.defined())
      return required.absent_is_zero ? Copy{rank, HostTensor::filled(shape, 0)} : Copy{rank, {}, "missing"};
    const HostTensor tensor = required.in_real_numbers ? held.real_view() : held;
    if (tensor.shape() != shape) return {rank, {}, shape_problem(tensor.shape(), shape)};
    if (!required.dtypes.empty() && !contains(required.dtypes, held.dtype()))
      return {rank, {}, cat("dtype ", name(held.dtype()), ", expected ", name(required.dtypes.front()))};
    // Pieces of any dtype are joined in one, since a rank may have left its own out.
    const bool needs_widening = required.dtypes.empty() && !required.placements.empty();
    return {rank, needs_widening ? HostTensor::of_numbers(shape, tensor.numbers()) : tensor};
  }

  std::optional<Difference> check_copies(const Requirement& required, const std::vector<Copy>& copies) {
    const Copy* first = nullptr;
    for (const Copy& copy : copies) {
      if (!copy.problem.empty()) return Difference{copy.rank, copy.problem};
      if (!copy.tensor.defined()) continue;
      const Comparison comparison = compare(copy.tensor, required.right);
      const Excerpt* excerpt = required.right.excerpt.get();
      if (!comparison.wrong.empty()) {
        std::string problem = wrong_count_text(comparison, copy.tensor);
        if (excerpt != nullptr && element_count(excerpt->whole_shape) > copy.tensor.elements())
          problem += cat(", in an excerpt of its ", element_count(excerpt->whole_shape));
        return Difference{copy.rank, std::move(problem), comparison.lines, copy.tensor};
      }
      if (required.right.check_whole) {
        std::string problem = required.right.check_whole(copy.tensor);
        if (!problem.empty()) return Difference{copy.rank, std::move(problem), {}, copy.tensor};
      }
      if (first == nullptr) {
        first = &copy;
      } else if (required.replicas_agree) {
        const Comparison agreement =
            compare_elements(copy.tensor, {.value = first->tensor, .excerpt = required.right.excerpt});
        if (!agreement.wrong.empty()) return Difference{copy.rank, "differs from a lower rank's", agreement.lines};
      }
    }
    return std::nullopt;
  }

  Mesh mesh_;
  const HostObservations* observations_;
  bool exact_ = true;
  std::int64_t checked_ = 0;
  std::int64_t unchecked_ = 0;
};

/// The first stray write that a rank has noted under "damage": the tensor's name, and then a line for each write.
inline std::optional<Outcome> find_damage(const HostObservations& observations) {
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

}  // namespace stridecheck::detail
