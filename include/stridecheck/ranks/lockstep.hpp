#pragma once

// Tells from the ranks' records of their collectives whether they are in step, and where they parted.
//
// Invariants:
// - A collective is unmet if a member of its group has entered the one of that number in another form, or has not
//   entered it. Where a record is missing or too short to tell, the collective counts as met.
// - The ranks can never meet if every busy rank has an unmet collective. A rank that is only slow has none, since its
//   peers have entered all that it has.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <stridecheck/ranks/rank_report.hpp>
#include <stridecheck/ranks/source_lines.hpp>
#include <stridecheck/support/text.hpp>
#include <string>
#include <string_view>

namespace stridecheck::detail {

/// A rank's first collective that a peer does not meet.
struct Unmet {
  std::size_t rank;
  std::size_t call;  ///< Its position in the rank's record.
  std::size_t peer;
  std::optional<std::size_t> call_of_peer{};  ///< The one of the same number, if the peer has entered it.
};

inline bool have_same_form(const RecordedCollective& one, const RecordedCollective& other) {
  // In the other operations the ranks may have pieces of unequal sizes.
  constexpr std::array<std::string_view, 5> evenly_sized{"all_reduce", "broadcast", "reduce", "all_gather_into_tensor",
                                                         "reduce_scatter_tensor"};
  const bool is_a_transfer = one.operation == "send" || one.operation == "recv";
  if (is_a_transfer || one.operation.empty() || other.operation.empty()) return true;
  if (one.operation != other.operation) return false;
  return !contains(evenly_sized, one.operation) || (one.dtype == other.dtype && one.elements == other.elements);
}

/// Compares a collective with a peer's record, and fills in `unmet.call_of_peer`.
inline bool is_met(const RecordedCollective& call, const CollectiveRecord& of_peer, Unmet& unmet) {
  bool has_earlier_call = false;
  for (std::size_t position = 0; position < of_peer.calls.size(); ++position) {
    const RecordedCollective& other = of_peer.calls[position];
    if (other.number < call.number && has_earlier_call) continue;
    if (other.group != call.group) continue;
    if (other.number > call.number) return true;
    if (other.number == call.number) {
      unmet.call_of_peer = position;
      return have_same_form(call, other);
    }
    has_earlier_call = true;
  }
  return !has_earlier_call && of_peer.left_out > 0;
}

inline std::optional<Unmet> first_unmet(const RankReports& ranks, std::size_t rank) {
  const auto& calls = ranks[rank].collectives.calls;
  for (std::size_t call = 0; call < calls.size(); ++call) {
    for (const int member : calls[call].members) {
      Unmet unmet{rank, call, static_cast<std::size_t>(member)};
      if (unmet.peer == rank || unmet.peer >= ranks.size() || !ranks[unmet.peer].progress) continue;
      if (!is_met(calls[call], ranks[unmet.peer].collectives, unmet)) return unmet;
    }
  }
  return std::nullopt;
}

inline bool can_never_meet(const RankReports& ranks) {
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    if (ranks[rank].busy() && !first_unmet(ranks, rank)) return false;
  }
  return std::ranges::any_of(ranks, &RankReport::busy);
}

/// Whether the ranks only wait for each other to enter something. They might yet, if they have started their own
/// collectives in the background.
inline bool is_a_circle_of_waits(const RankReports& ranks) {
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    const std::optional<Unmet> unmet = first_unmet(ranks, rank);
    if (unmet && (unmet->call_of_peer || !ranks[unmet->peer].busy())) return false;
  }
  return true;
}

/// The unmet collective that comes soonest in any rank.
inline std::optional<Unmet> find_parting(const RankReports& ranks) {
  std::optional<Unmet> first;
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    const std::optional<Unmet> unmet = first_unmet(ranks, rank);
    if (unmet && (!first || unmet->call < first->call)) first = unmet;
  }
  return first;
}

inline std::string ordinal(std::int64_t number) {
  constexpr std::array endings{"th", "st", "nd", "rd"};
  const bool is_regular = number % 10 > 3 || number % 100 / 10 == 1;
  return cat(number, endings.at(is_regular ? 0 : static_cast<std::size_t>(number % 10)));
}

/// For example "7th collective".
inline std::string which_collective(const CollectiveRecord& record, std::size_t position) {
  return ordinal(record.left_out + static_cast<std::int64_t>(position) + 1) + " collective";
}

/// For example "an all_reduce of 4 float32 elements at comm.py:12".
inline std::string collective_text(const RecordedCollective& call, bool names_group) {
  std::string text =
      call.operation.empty() ? "the first" : cat(call.operation[0] == 'a' ? "an " : "a ", call.operation);
  if (!call.dtype.empty()) text += " of " + counted(call.elements, call.dtype + " element");
  if (names_group) text += " in group " + call.group;
  if (const std::string place = readable_place(call.place); !place.empty()) text += " at " + place;
  return text;
}

/// Says what the two ranks did where they parted.
inline std::string parting_text(const RankReports& ranks, const Unmet& unmet) {
  const RankReport& peer = ranks[unmet.peer];
  std::optional<std::size_t> instead = unmet.call_of_peer;
  if (const auto own = first_unmet(ranks, unmet.peer); own && !instead) instead = own->call;
  const bool names_groups = instead && !unmet.call_of_peer;
  const auto entered = [&](std::size_t rank, std::size_t position) {
    const CollectiveRecord& record = ranks[rank].collectives;
    return cat("rank ", rank, "'s ", which_collective(record, position), " is ",
               collective_text(record.calls[position], names_groups));
  };
  std::string text = entered(unmet.rank, unmet.call) + "; ";
  if (instead) return text + entered(unmet.peer, *instead);
  text += cat("rank ", unmet.peer, peer.state == RankReport::State::returned ? " had returned" : " had not entered it");
  const auto& calls = peer.collectives.calls;
  if (calls.empty()) return text;
  return cat(text, ", after its ", which_collective(peer.collectives, calls.size() - 1), ", ",
             collective_text(calls.back(), /*names_group=*/false));
}

}  // namespace stridecheck::detail
