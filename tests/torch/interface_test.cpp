#include <catch2/matchers/catch_matchers_string.hpp>
#include <filesystem>
#include <iostream>
#include <sstream>
#include <stridecheck/catch2.hpp>
#include <stridecheck/collectives.hpp>
#include <stridecheck/generators.hpp>
#include <stridecheck/layout/memory_format.hpp>
#include <stridecheck/property.hpp>

#include "../core/for_all.hpp"
#include "../core/scratch_folder.hpp"

using namespace stridecheck;
using Catch::Matchers::ContainsSubstring;

namespace {

struct InScratch {
  ScratchFolder folder;
  Options options{.device = Device::cpu, .seed = 1, .cases = 100, .out = folder.path(), .quiet = true};
};

enum class Flaw : std::uint8_t { none, value, shape, dtype, reference, expects_nothing };

/// The least that a property needs. Each rank counts the ranks.
template <Flaw flaw>
struct HeadCount {
  using Case = std::int64_t;
  static constexpr std::string_view name = "head count";

  static rc::Gen<Case> generate(const DrawRequest& /*request*/) { return rc::gen::inRange<Case>(1, 9); }

  static Observation run(Rank& rank, const Case& size) {
    const at::Tensor count =
        at::ones({flaw == Flaw::shape ? size + 1 : size}, flaw == Flaw::dtype ? at::kDouble : at::kFloat);
    if (flaw != Flaw::value) SafeCollectives(rank.group()).all_reduce(count);
    return {{{"count", count}}};
  }

  static Expectation reference(const Case& size, const ReferenceSetup& setup) {
    if (flaw == Flaw::reference) throw std::logic_error("our own bug");
    if (flaw == Flaw::expects_nothing) return {};
    return {{"count", {at::full({size}, setup.world, at::kFloat)}}};
  }
};

/// The ranks of a 2 by 2 mesh each hold rows of a term of a sum. It draws from `Choices`, and has no `shrink`.
template <bool reverses_long_shards>
struct PlacedSum {
  using Case = std::int64_t;
  static constexpr std::string_view name = "placed sum";

  static Case draw(Choices& choices, const DrawRequest& /*request*/) { return choices.between(2, 40); }
  static Mesh mesh(const Case& /*rows*/) { return {.dp = 2, .tp = 2}; }

  static Observation run(Rank& rank, const Case& rows) {
    const at::Tensor term = at::arange(rows, at::kFloat) * (1 + mesh(rows).data_index(rank.index()));
    const at::Tensor shard = term.chunk(2).at(static_cast<std::size_t>(mesh(rows).coordinate(rank.index(), Axis::tp)));
    return {{{"sum", reverses_long_shards && shard.numel() > 5 ? shard.flip(0) : shard}}};
  }

  static Expectation reference(const Case& rows, const ReferenceSetup& /*setup*/) {
    const Placements placements{{Axis::dp, {Placement::pending_sum}}, {Axis::tp, {Placement::sharded}}};
    return {{"sum", {.value = at::arange(rows, at::kFloat) * 3, .placements = placements}}};
  }
};

struct GlooFactory {
  static Group make_group(const GroupSetup& setup) { return make_gloo_group(setup); }
};

/// Throws for int64 and for empty tensors, always with the same words.
template <bool excuses_empty, bool has_right_message>
struct Picky {
  explicit Picky(const Group& group) : safe(group) {}

  void broadcast(at::Tensor& tensor, int root) const {
    TORCH_CHECK(tensor.scalar_type() != at::kLong && tensor.numel() > 0, "not today");
    safe.broadcast(tensor, root);
  }

  static Contract<CollectiveCase> contract(Device /*device*/) {
    return {{"picky", "this test", has_right_message ? "not today" : "never", [](const CollectiveCase& call) {
               return call.dtype == Dtype::int64 || (excuses_empty && element_count(call.shape) == 0);
             }}};
  }

  SafeCollectives safe;
};

/// Its contract excludes everything, but it returns without an error and without a result.
struct Idle {
  explicit Idle(Rank& /*rank*/) {}
  static void broadcast(at::Tensor& /*tensor*/, int /*root*/) {}
  static Contract<CollectiveCase> contract(Device /*device*/) {
    return {{"all", "this test", "", [](const CollectiveCase& /*call*/) { return true; }}};
  }
};

}  // namespace

TEST_CASE_METHOD(InScratch, "a property needs only a case, a generator, a run and a reference") {
  options.world = 3;
  options.cases = 10;
  CHECK_THAT(check<HeadCount<Flaw::none>>(options), Passes());
  const Result wrong = check<HeadCount<Flaw::value>>(options);
  CHECK_THAT(wrong.findings.at(0).outcome.details.at(0), ContainsSubstring("got 1, expected 3"));
  CHECK(check<HeadCount<Flaw::value>>({.device = Device::cpu, .replay = {wrong.findings[0].case_file}}).world == 3);
  CHECK_THAT(check<HeadCount<Flaw::shape>>(options).findings.at(0).outcome.summary, ContainsSubstring("shape"));
  CHECK_THAT(check<HeadCount<Flaw::dtype>>(options).findings.at(0).outcome.summary, ContainsSubstring("dtype float64"));
  CHECK_FALSE(check<HeadCount<Flaw::expects_nothing>>(options).passed());
}

TEST_CASE_METHOD(InScratch, "a property's tensors may be placed on a mesh, and its case shrinks by default") {
  options.world = 4;
  options.cases = 20;
  CHECK_THAT(check<PlacedSum<false>>(options), Passes());
  CHECK(check<PlacedSum<true>>(options).findings.at(0).witness == 11);
}

TEST_CASE_METHOD(InScratch, "a failing reference stops the run and is never a finding") {
  const Result result = check<HeadCount<Flaw::reference>>(options);
  CHECK_THAT(result.problem, ContainsSubstring("our own bug"));
  CHECK(result.findings.empty());
  CHECK_FALSE(result.passed());
}

TEST_CASE_METHOD(InScratch, "a run of zero cases does not pass, whatever RapidCheck's own settings say") {
  ::setenv("RC_PARAMS", "reproduce=AA max_success=0", 1);
  CHECK(check_collectives<subjects::Safe>(options).cases() == 100);
  ::unsetenv("RC_PARAMS");
  options.cases = 0;
  CHECK_THAT(check_collectives<subjects::Safe>(options), !Passes());
}

TEST_CASE_METHOD(InScratch, "a factory of a backend is tested in every operation") {
  options.cases = 24;
  const Result result = check_collectives<GlooFactory>(options);
  CHECK(result.target == Target{"collectives", "GlooFactory", "custom", Device::cpu});
  CHECK(result.count(Verdict::match) > 0);
  CHECK(result.count(Verdict::mismatch) + result.count(Verdict::corruption) > 0);
}

TEST_CASE_METHOD(InScratch, "a refusal needs both the contract's condition and its message") {
  options.cases = 600;
  const Result excused = check_collectives<Picky<true, true>>(options);
  CHECK_THAT(excused, Passes());
  CHECK(excused.refusals.at("picky") == excused.count(Verdict::refused));
  CHECK(check_collectives<Picky<false, true>>(options).count(Verdict::error) > 0);
  CHECK(check_collectives<Picky<true, false>>(options).count(Verdict::error) > 0);
  options.strict = true;
  CHECK(check_collectives<Picky<true, true>>(options).findings.at(0).outcome.verdict == Verdict::refused);
}

TEST_CASE_METHOD(InScratch, "a contract never excuses wrong values") {
  options.cases = 5;
  const Result result = check_collectives<Idle>(options);
  CHECK(result.count(Verdict::mismatch) > 0);
  CHECK(result.count(Verdict::refused) == 0);
}

TEST_CASE_METHOD(InScratch, "STRIDECHECK_REPLAY replays a file in the check that wrote it, and in no other") {
  options.cases = 5;
  const Finding finding = check_collectives<Idle>(options).findings.at(0);
  CHECK_THAT(finding.replay_command, ContainsSubstring("STRIDECHECK_REPLAY=" + finding.case_file));
  ::setenv("STRIDECHECK_REPLAY", finding.case_file.c_str(), 1);
  CHECK(check_collectives<Idle>(options).cases() == 1);
  CHECK(check_collectives<subjects::Safe>(options).cases() == 5);
  ::unsetenv("STRIDECHECK_REPLAY");
}

TEST_CASE_METHOD(InScratch, "a failing match prints its replay command on one line, where Catch2 cannot wrap it") {
  options.cases = 5;
  options.out = std::filesystem::relative(folder.path());
  const Result result = check_collectives<Idle>(options);
  const std::string command = result.findings.at(0).replay_command;
  const std::ostringstream printed;
  std::streambuf* const standard_error = std::cerr.rdbuf(printed.rdbuf());
  const bool passes = Passes().match(result);
  std::cerr.rdbuf(standard_error);
  CHECK_FALSE(passes);
  CHECK(command.starts_with("STRIDECHECK_REPLAY=/"));
  CHECK_THAT(printed.str(), ContainsSubstring("replay: " + command + "\n"));
  CHECK_THAT(Catch::StringMaker<Result>::convert(result),
             ContainsSubstring("NEW mismatch") && !ContainsSubstring(command));
}

TEST_CASE("LibTorch sees a guarded tensor as its layout and values say") {
  for (const Dtype dtype : all_dtypes) {
    for_all(gen::layout(dtype, Access::read), 40, [&](const Layout& layout) {
      CAPTURE(layout, dtype);
      const auto guarded = GuardedTensor::filled(layout, dtype);
      const at::Tensor& tensor = guarded.tensor();
      CHECK(Layout{tensor.sizes().vec(), tensor.strides().vec(), tensor.storage_offset(), tensor.is_conj(),
                   tensor.is_neg()} == layout);
      CHECK(tensor.is_contiguous() == layout.is_contiguous());
      const Observations seen{Observation{{{"values", tensor}}}};
      CHECK(compare_observations(Expectation{{"values", {guarded.initial_values()}}}, seen).verdict == Verdict::match);
      CHECK(guarded.damage(Access::read).empty());
    });
  }
}

TEST_CASE("the contracts' rule for memory formats is LibTorch's") {
  int channels_last = 0;
  for (std::uint64_t seed = 0; seed < 20'000; ++seed) {
    Choices choices(seed);
    Shape shape(choices.between<std::size_t>(3, 5));
    for (std::int64_t& size : shape) size = choices.pick({0, 1, 1, 1, 2, 2, 2, 3, 3});
    const Layout layout = stridecheck::detail::draw_awkward_layout(choices, shape, Dtype::float32, Access::read);
    const at::Tensor tensor = at::empty_strided(layout.shape, layout.strides, at::kMeta);
    CAPTURE(layout);
    REQUIRE(stridecheck::detail::is_contiguous_in_suggested_format(layout) ==
            tensor.is_contiguous(tensor.suggest_memory_format()));
    channels_last += tensor.suggest_memory_format() != at::MemoryFormat::Contiguous ? 1 : 0;
  }
  CHECK(channels_last > 100);
}

TEST_CASE("a guarded tensor reports a write to a gap, and one to an element if it is read-only") {
  const auto guarded = GuardedTensor::poisoned({{3}, {2}}, Dtype::float32);
  guarded.tensor().zero_();
  CHECK(guarded.damage(Access::write).empty());
  CHECK_THAT(guarded.damage(Access::read), ContainsSubstring("read-only element [0]"));
  guarded.tensor().as_strided({3}, {1}).zero_();
  CHECK_THAT(guarded.damage(Access::write), ContainsSubstring("storage[1], a guard"));
}
