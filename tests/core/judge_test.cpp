#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <numeric>
#include <stridecheck/judge/bounds.hpp>
#include <stridecheck/judge/expectations.hpp>
#include <stridecheck/judge/numbers.hpp>
#include <stridecheck/support/choices.hpp>

using namespace stridecheck;
using namespace stridecheck::detail;
using Catch::Matchers::ContainsSubstring;

namespace {

HostTensor vector_of(const Numbers& numbers) { return HostTensor::of_numbers({std::ssize(numbers)}, numbers); }

/// Each rank holds its piece under the name "w".
HostObservations holding(const std::vector<HostTensor>& pieces) {
  HostObservations observations;
  for (const HostTensor& piece : pieces) observations.emplace_back(HostObservation{{{"w", piece}}});
  return observations;
}

Outcome judge_vector(const Mesh& mesh, const Placements& placements, const Numbers& whole,
                     const std::vector<Numbers>& pieces) {
  std::vector<HostTensor> tensors;
  for (const Numbers& piece : pieces) tensors.push_back(vector_of(piece));
  return judge_wholes(mesh, {requirement_for("w", {vector_of(whole)}, placements)}, holding(tensors));
}

/// Some rows and columns of a matrix whose element is 100 times its row plus its column, times a share.
struct Piece {
  std::array<std::vector<int>, 2> kept;
  double share = 1;

  [[nodiscard]] Numbers numbers() const {
    Numbers all;
    for (const int row : kept[0]) {
      for (const int column : kept[1]) all.push_back((100 * row + column + 1) * share);
    }
    return all;
  }

  [[nodiscard]] Shape shape() const { return {std::ssize(kept[0]), std::ssize(kept[1])}; }
};

/// What a rank holds of the matrix. It shares no code with the judge.
Piece piece_of(Piece piece, const Mesh& mesh, const Placements& placements, int rank) {
  for (const auto& [axis, placement] : placements) {
    const auto size = static_cast<std::size_t>(mesh.size(axis));
    const auto position = static_cast<std::size_t>(mesh.coordinate(rank, axis));
    // The first rank's term takes away what the others have too much.
    if (placement.kind == Placement::pending_sum && position == 0) piece.share *= 2 - static_cast<double>(size);
    if (placement.kind != Placement::sharded) continue;
    std::vector<int>& kept = piece.kept.at(static_cast<std::size_t>(placement.dim));
    const std::size_t block =
        placement.interleave > 0 ? static_cast<std::size_t>(placement.interleave) : (kept.size() + size - 1) / size;
    std::vector<std::vector<int>> dealt(size);
    for (std::size_t index = 0; index < kept.size(); ++index) dealt[index / block % size].push_back(kept[index]);
    kept = dealt[position];
  }
  return piece;
}

}  // namespace

TEST_CASE("a mesh numbers its ranks row by row, and keys data by the data-parallel index") {
  const Mesh mesh{.pp = 2, .dp = 3, .tp = 2};
  CHECK(mesh.world() == 12);
  CHECK(mesh.ranks_along(Axis::tp, 9) == std::vector{8, 9});
  CHECK(mesh.ranks_along(Axis::dp, 9) == std::vector{7, 9, 11});
  CHECK(mesh.ranks_along(Axis::pp, 9) == std::vector{3, 9});
  CHECK(mesh.data_index(9) == 1);
  CHECK(mesh.data_index(8) == 1);
  CHECK(Mesh{.dp_replicate = 2, .dp = 2, .ep = 2}.data_index(7) == 7);
}

TEST_CASE("the judge joins each kind of placement") {
  const Mesh three{.dp = 3};
  const auto verdict = [&](const Placement& placement, const Numbers& whole, const std::vector<Numbers>& pieces) {
    return judge_vector(three, {{Axis::dp, placement}}, whole, pieces).verdict;
  };
  const std::vector<Numbers> terms{{1, 9}, {2, 3}, {6, 0}};
  CHECK(verdict({Placement::sharded}, {1, 2, 3, 4}, {{1, 2}, {3, 4}, {}}) == Verdict::match);
  CHECK(verdict({.kind = Placement::sharded, .rows = {1, 0, 3}}, {1, 2, 3, 4}, {{1}, {}, {2, 3, 4}}) == Verdict::match);
  CHECK(verdict({.kind = Placement::sharded, .interleave = 1}, {1, 2, 3, 4}, {{1, 4}, {2}, {3}}) == Verdict::match);
  CHECK(verdict({Placement::pending_sum}, {9, 12}, terms) == Verdict::match);
  CHECK(verdict({Placement::pending_average}, {3, 4}, terms) == Verdict::match);
  CHECK(verdict({Placement::pending_max}, {6, 9}, terms) == Verdict::match);
  CHECK(verdict({Placement::pending_min}, {1, 0}, terms) == Verdict::match);
  CHECK(verdict({.kind = Placement::on_stage, .stage = 1}, {2, 3}, terms) == Verdict::match);

  CHECK(verdict({Placement::sharded}, {1, 2, 3, 4}, {{3, 4}, {1, 2}, {}}) == Verdict::mismatch);
  CHECK(verdict({Placement::pending_average}, {9, 12}, terms) == Verdict::mismatch);
  CHECK(verdict({.kind = Placement::on_stage, .stage = 2}, {2, 3}, terms) == Verdict::mismatch);
  CHECK(verdict({}, {1, 9}, terms) == Verdict::mismatch);
}

TEST_CASE("the last dimension of a complex tensor is not that of its two parts") {
  const auto complex_of = [](Numbers parts) { return HostTensor::holding(Dtype::complex128, {1}, std::move(parts)); };
  const Requirement required{.name = "w",
                             .right = {HostTensor::of_numbers({2, 2}, {1, 2, 3, 4})},
                             .placements = {{Axis::dp, {.kind = Placement::sharded, .dim = -1}}},
                             .in_real_numbers = true};
  const HostObservations in_order = holding({complex_of({1, 2}), complex_of({3, 4})});
  const HostObservations swapped = holding({complex_of({3, 4}), complex_of({1, 2})});
  CHECK_FALSE(Judge({.dp = 2}, in_order).check(required).has_value());
  CHECK(Judge({.dp = 2}, swapped).check(required).has_value());
}

TEST_CASE("a piece of the wrong size is blamed on the rank that holds it") {
  const Outcome outcome = judge_vector({.tp = 2}, {{Axis::tp, {Placement::sharded}}}, {1, 2, 3}, {{1, 2}, {3, 0}});
  CHECK(outcome.summary == "rank 1, w: shape [2], expected [1]");
}

TEST_CASE("a placement that cannot be is an error, not a verdict") {
  const auto judge = [](const Placement& placement) {
    judge_vector({.tp = 2}, {{Axis::tp, placement}}, {1, 2}, {{1}, {2}});
  };
  CHECK_THROWS_WITH(judge({.kind = Placement::sharded, .dim = 1}), ContainsSubstring("no dimension 1"));
  CHECK_THROWS_WITH(judge({.kind = Placement::sharded, .rows = {1, 2}}), ContainsSubstring("add up to 2"));
  CHECK_THROWS_WITH(judge({.kind = Placement::on_stage, .stage = 2}), ContainsSubstring("no stage 2"));
  CHECK_THROWS_WITH(judge_vector({.dp = 3}, {}, {1}, {{1}, {1}}), ContainsSubstring("the mesh has 3 ranks"));
}

TEST_CASE("on drawn meshes right pieces pass, and one wrong number on any rank fails") {
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    Choices choices(seed);
    const Mesh mesh{.dp_replicate = choices.between(1, 2), .dp = choices.between(1, 3), .tp = choices.between(1, 2)};
    Placements placements;
    for (const Axis axis : {Axis::dp_replicate, Axis::dp, Axis::tp}) {
      placements[axis] = {.kind = choices.pick({Placement::replicated, Placement::sharded, Placement::pending_sum}),
                          .dim = choices.between(0, 1),
                          .interleave = choices.between(0, 2)};
    }
    Piece whole;
    for (std::vector<int>& kept : whole.kept) {
      kept.resize(choices.between<std::size_t>(1, 7));
      std::iota(kept.begin(), kept.end(), 0);
    }
    const Requirements required{
        requirement_for("w", {HostTensor::of_numbers(whole.shape(), whole.numbers())}, placements)};
    std::vector<HostTensor> pieces;
    for (int rank = 0; rank < mesh.world(); ++rank) {
      const Piece piece = piece_of(whole, mesh, placements, rank);
      pieces.push_back(HostTensor::of_numbers(piece.shape(), piece.numbers()));
    }
    CHECK(judge_wholes(mesh, required, holding(pieces)).verdict == Verdict::match);

    HostTensor& spoiled = pieces[choices.between<std::size_t>(0, pieces.size() - 1)];
    Numbers numbers = spoiled.numbers();
    if (numbers.empty()) continue;
    numbers[choices.between<std::size_t>(0, numbers.size() - 1)] += 1;
    spoiled = HostTensor::of_numbers(spoiled.shape(), numbers);
    CHECK(judge_wholes(mesh, required, holding(pieces)).verdict == Verdict::mismatch);
  }
}

TEST_CASE("replicas must agree, even where the bound allows each") {
  const RightValues right{vector_of({1}), vector_of({0.5})};
  const Requirements required{requirement_for("w", right, {{Axis::dp, {}}})};
  CHECK(judge_wholes({.dp = 2}, required, holding({vector_of({1.25}), vector_of({1.25})})).verdict == Verdict::match);
  CHECK_THAT(judge_wholes({.dp = 2}, required, holding({vector_of({1.25}), vector_of({1})})).summary,
             ContainsSubstring("rank 1, w: differs from a lower rank's"));
}

TEST_CASE("nothing is a match where nothing was compared") {
  const RightValues anything{vector_of({1}), vector_of({unbounded})};
  CHECK(judge_wholes({}, {requirement_for("w", anything)}, holding({vector_of({7})})).verdict == Verdict::inconclusive);
  CHECK(judge_wholes({}, {}, holding({vector_of({7})})).verdict == Verdict::inconclusive);
  CHECK(judge_wholes({}, {requirement_for("absent", anything)}, holding({vector_of({7})})).verdict ==
        Verdict::mismatch);
}

TEST_CASE("perturbed runs are made only for a difference above the floor, and bound each number by itself") {
  int made = 0;
  const ReferenceRuns runs({{{"w", vector_of({1, 1})}}}, [&](const HostObservation& /*plain*/, int /*number*/) {
    ++made;
    return HostObservation{{{"w", vector_of({1.125, 1})}}};
  });
  const auto wrong = [&](const Numbers& got) {
    return compare_elements(vector_of(got), runs.within_rounding("w", Dtype::float32)).wrong;
  };
  CHECK(wrong({1 + 1e-7, 1}).empty());
  CHECK(made == 0);
  CHECK(wrong({1.5, 1}).empty());
  CHECK(wrong({1.51, 1}) == std::vector<std::int64_t>{0});
  CHECK(wrong({1, 1.001}) == std::vector<std::int64_t>{1});
  CHECK(made == ReferenceRuns::perturbed_count);
}
