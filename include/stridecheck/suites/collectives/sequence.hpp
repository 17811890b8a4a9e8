#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <stridecheck/suites/collectives/operation.hpp>
#include <string_view>
#include <vector>

namespace stridecheck {

/// Another call beside a case's own, on contiguous pieces of one dimension.
struct Companion {
  Operation operation = Operation::all_reduce;
  std::int64_t size = 1;

  bool operator==(const Companion&) const = default;

  static void members(auto& self, auto& visit) {
    visit("operation", self.operation);
    visit("size", self.size, {1, 1 << 20});
  }
};

/// How a case's call is issued, and among which others.
struct Sequence {
  enum class Mode : std::uint8_t { blocking, coalesced, asynchronous };
  /// `staggered`: rank r starts with call r, so the ranks wait in different orders.
  enum class Waits : std::uint8_t { in_order, reversed, staggered };

  Mode mode = Mode::blocking;
  std::vector<Companion> before{};
  std::vector<Companion> after{};
  Waits waits = Waits::in_order;

  [[nodiscard]] std::size_t calls() const { return before.size() + 1 + after.size(); }
  bool operator==(const Sequence&) const = default;

  static void members(auto& self, auto& visit) {
    visit("mode", self.mode);
    visit("before", self.before);
    visit("after", self.after);
    visit("waits", self.waits);
  }
};

namespace detail {
inline constexpr std::array<std::string_view, 3> sequence_mode_names{"blocking", "coalesced", "asynchronous"};
inline constexpr std::array<std::string_view, 3> wait_order_names{"in_order", "reversed", "staggered"};
}  // namespace detail

constexpr const auto& names_of(Sequence::Mode /*mode*/) { return detail::sequence_mode_names; }
constexpr const auto& names_of(Sequence::Waits /*waits*/) { return detail::wait_order_names; }

}  // namespace stridecheck
