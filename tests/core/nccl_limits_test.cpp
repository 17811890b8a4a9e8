// What NCCL refuses and what its GPUs can hold. These are decided without a GPU, so made-up machines will do.

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <stridecheck/suites/collectives/contracts.hpp>
#include <stridecheck/suites/collectives/large.hpp>

using namespace stridecheck;
using namespace stridecheck::detail;
using Catch::Matchers::ContainsSubstring;

namespace {

bool is_refusal(bool is_nccl2, const CollectiveCase& call, std::string_view error) {
  const auto contract = contract_of_backend(Device::cuda, {.is_nccl2 = is_nccl2}, /*with_layouts=*/true);
  return find_excuse(contract, call, error) != nullptr;
}

CollectiveCase with_gaps_in(Operation operation, Argument argument) {
  CollectiveCase call{.operation = operation, .shape = {2}};
  Layout& layout = call.layouts[{0, argument}] = Layout::contiguous({2});
  layout.strides = {2};
  return call;
}

/// Each rank holds 2 GiB, and so needs a little over 6.
CollectiveCase large_all_reduce(int world) { return {.world = world, .shape = {std::int64_t{1} << 29}}; }

}  // namespace

TEST_CASE("nccl2 may refuse gaps in the arguments that its predecessor never checked") {
  using enum Operation;
  for (const auto& [operation, argument] :
       {std::pair(reduce_scatter_tensor, Argument::output), std::pair(reduce_scatter, Argument::input),
        std::pair(scatter, Argument::input), std::pair(gather, Argument::output),
        std::pair(all_gather, Argument::output), std::pair(send, Argument::tensor)}) {
    CAPTURE(name(operation));
    CHECK(is_refusal(/*is_nccl2=*/true, with_gaps_in(operation, argument), "Tensors must be contiguous"));
    CHECK_FALSE(is_refusal(/*is_nccl2=*/false, with_gaps_in(operation, argument), "Tensors must be contiguous"));
    CHECK_FALSE(is_refusal(/*is_nccl2=*/true, {.operation = operation, .shape = {2}}, "Tensors must be contiguous"));
  }
}

TEST_CASE("a coalesced all_reduce refuses gaps in other words than a single one") {
  const std::string error = "Tensors must be non-overlapping and dense";
  CollectiveCase call = with_gaps_in(Operation::all_reduce, Argument::tensor);
  CHECK_FALSE(is_refusal(/*is_nccl2=*/false, call, error));
  call.sequence.mode = Sequence::Mode::coalesced;
  CHECK(is_refusal(/*is_nccl2=*/false, call, error));
  call.layouts.clear();
  CHECK_FALSE(is_refusal(/*is_nccl2=*/false, call, error));
}

TEST_CASE("nccl2 has its own words for the dtypes that NCCL lacks") {
  const std::string error = "Unsupported tensor data type for NCCL";
  CHECK(is_refusal(/*is_nccl2=*/true, {.dtype = Dtype::int16}, error));
  CHECK(is_refusal(/*is_nccl2=*/true, {.operation = Operation::gather, .dtype = Dtype::complex64}, error));
  CHECK_FALSE(is_refusal(/*is_nccl2=*/true, {.dtype = Dtype::complex64}, error));
  CHECK_FALSE(is_refusal(/*is_nccl2=*/true, {.dtype = Dtype::float32}, error));
}

TEST_CASE("a large case needs room on the GPU of each rank") {
  const Host big{"big", "first", "eth0", {"a0"}, {80}};
  const Host other{"other", "second", "eth0", {"b0"}, {80}};
  const Host small{"small", "third", "eth0", {"c0"}, {6}};
  const std::int64_t room_for_one_rank = 7 * gibibyte;
  CHECK_NOTHROW(require_room_on_gpus(large_all_reduce(2), {big, other}, room_for_one_rank));
  CHECK_THROWS_WITH(require_room_on_gpus(large_all_reduce(2), {big}, room_for_one_rank),
                    ContainsSubstring("13 GiB on GPU 0 of big"));
  CHECK_THROWS_WITH(require_room_on_gpus(large_all_reduce(2), {big, small}, room_for_one_rank),
                    ContainsSubstring("7 GiB on GPU 0 of small"));

  // Only the second rank is in this group, so the first GPU holds nothing.
  CollectiveCase in_sub_group = large_all_reduce(1);
  in_sub_group.outsiders = {0};
  CHECK_NOTHROW(require_room_on_gpus(in_sub_group, {big, other}, 0));
  CHECK_THROWS_AS(require_room_on_gpus(in_sub_group, {big, small}, room_for_one_rank), BeyondSubject);
}
