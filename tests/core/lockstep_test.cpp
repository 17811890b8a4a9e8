// What the ranks' records of their collectives say of a hang.

#include <catch2/catch_test_macros.hpp>
#include <stridecheck/ranks/hang_watch.hpp>
#include <stridecheck/ranks/lockstep.hpp>

namespace lockstep_test {

using namespace stridecheck;
using namespace stridecheck::detail;
using Calls = std::vector<RecordedCollective>;

RecordedCollective sum(std::int64_t number, std::int64_t elements = 4, const std::string& group = "0") {
  return {group, {0, 1}, number, "all_reduce", "float32", elements, cat("comm.py:", 10 + number)};
}

RecordedCollective other_call(std::int64_t number, const std::string& operation, std::int64_t elements = 4) {
  return {"0", {0, 1}, number, operation, "float32", elements, "comm.py:30"};
}

RankReport busy_after(const Calls& calls, std::int64_t left_out = 0) {
  RankReport rank;
  rank.progress = left_out + std::ssize(calls);
  rank.collectives = {calls, left_out};
  return rank;
}

RankReport returned_after(const Calls& calls) {
  RankReport rank = busy_after(calls);
  rank.state = RankReport::State::returned;
  return rank;
}

/// It is empty unless the ranks can never meet.
std::string why_never(const RankReports& ranks) {
  const auto unmet = find_parting(ranks);
  return unmet && can_never_meet(ranks) ? parting_text(ranks, *unmet) : "";
}

TEST_CASE("a skipped, a reordered and a resized collective, and one in the wrong group, are each named") {
  CHECK(why_never({busy_after({sum(1), sum(2)}), returned_after({sum(1)})}) ==
        "rank 0's 2nd collective is an all_reduce of 4 float32 elements at comm.py:12; rank 1 had returned, after its "
        "1st collective, an all_reduce of 4 float32 elements at comm.py:11");
  CHECK(why_never({busy_after({sum(1)}), busy_after({other_call(1, "broadcast")})}) ==
        "rank 0's 1st collective is an all_reduce of 4 float32 elements at comm.py:11; rank 1's 1st collective is a "
        "broadcast of 4 float32 elements at comm.py:30");
  CHECK(why_never({busy_after({sum(1)}), busy_after({sum(1, 1)})}).ends_with("of 1 float32 element at comm.py:11"));
  CHECK(why_never({busy_after({sum(1)}), busy_after({sum(1, 4, "1")})}) ==
        "rank 0's 1st collective is an all_reduce of 4 float32 elements in group 0 at comm.py:11; rank 1's 1st "
        "collective is an all_reduce of 4 float32 elements in group 1 at comm.py:11");
}

TEST_CASE("ranks may still meet while one of them waits for nothing") {
  CHECK(why_never({busy_after({sum(1), sum(2)}), busy_after({sum(1)})}).empty());
  CHECK(why_never({busy_after({sum(1)}), returned_after({sum(1)})}).empty());
  CHECK(
      why_never({busy_after({other_call(1, "all_gather", 2)}), busy_after({other_call(1, "all_gather", 3)})}).empty());
  CHECK(why_never({busy_after({other_call(1, "send")}), busy_after({other_call(1, "recv")})}).empty());
  CHECK(why_never({busy_after({sum(1)}), busy_after({sum(1, 4, "1")}), busy_after({})}).empty());
}

TEST_CASE("a record that is missing or cut short shows no parting") {
  CHECK_FALSE(find_parting({busy_after({sum(1)}), RankReport{}}));
  CHECK_FALSE(find_parting({busy_after({sum(1), sum(2)}), busy_after({sum(2)}, 1)}));
  CHECK_FALSE(find_parting({busy_after({sum(1)}), busy_after({}, 600)}));
  CHECK(why_never({busy_after({sum(111), sum(112)}, 110), returned_after({sum(111)})}).starts_with("rank 0's 112th "));
}

TEST_CASE("a parting counts only if the ranks have stood still between two probes") {
  const Wait wait{.deadline_if_parted = 1};
  HangWatch watch;
  for (const std::int64_t number : {1, 2}) {
    watch.look_at({busy_after({sum(number)}, number - 1), returned_after({})});
    CHECK_FALSE(watch.sees_a_hang(wait, 5));
  }
  watch.look_at({busy_after({sum(2)}, 1), returned_after({})});
  CHECK(watch.sees_a_hang(wait, 5));
  CHECK_FALSE(watch.sees_a_hang(wait, 0.5));
}

TEST_CASE("ranks that only wait for each other get longer, since they may have started in the background") {
  HangWatch watch;
  for (int round = 1; round <= 4; ++round) {
    watch.look_at({busy_after({sum(1)}), busy_after({sum(1, 4, "1")})});
    CHECK(watch.sees_a_hang({.deadline_if_parted = 0}, 1) == (round == 4));
  }
}

}  // namespace lockstep_test
