#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <optional>
#include <utility>
#include <vector>

namespace stridecheck {
namespace detail {

/// The numbers that fix one draw, such as the run's seed and the draw's number.
using DrawKey = std::array<std::uint64_t, 4>;

/// A replayed draw asked for far more choices than were recorded, as a loop does that waits for a lucky value.
struct ChoicesRanOut {};

}  // namespace detail

/// The random decisions of one draw. Each is recorded as a number, and a lower number is a plainer decision, so a
/// case can be shrunk by drawing it again from lower numbers.
class Choices {
 public:
  explicit Choices(const detail::DrawKey& key) {
    for (const std::uint64_t number : key) state_ = next_random() ^ number;
  }
  explicit Choices(std::uint64_t seed) : Choices(detail::DrawKey{seed, seed, seed, seed}) {}

  /// Makes these decisions again. Past their end every decision is the plainest one.
  static Choices replaying(std::vector<std::uint64_t> recorded) {
    Choices choices(0);
    choices.script_ = std::move(recorded);
    return choices;
  }

  /// Any 32 bits. The plainest is 0.
  std::uint32_t word() { return static_cast<std::uint32_t>(below(std::uint64_t{1} << 32)); }

  /// Both ends are included. The plainest is `lowest`.
  template <class Integer>
  Integer between(Integer lowest, Integer highest) {
    const std::uint64_t count = static_cast<std::uint64_t>(highest) - static_cast<std::uint64_t>(lowest) + 1;
    return static_cast<Integer>(static_cast<std::uint64_t>(lowest) + below(count));
  }

  /// True in `share` of a hundred draws. The plainest is false.
  bool percent(int share) {
    const bool chosen = script_ ? next_scripted() != 0 : static_cast<int>(next_random() % 100) < share;
    const bool happens = share >= 100 || (share > 0 && chosen);
    recorded_.push_back(happens ? 1 : 0);
    return happens;
  }

  /// One of the items, of which there must be at least one. The plainest is the first.
  template <class Range>
  auto pick(const Range& items) {
    return *std::next(std::begin(items), between<std::ptrdiff_t>(0, std::ssize(items) - 1));
  }

  template <class Item>
  Item pick(std::initializer_list<Item> items) {
    return pick<std::initializer_list<Item>>(items);
  }

  template <class Item>
  void shuffle(std::vector<Item>& items) {
    for (std::size_t count = items.size(); count > 1; --count) {
      std::swap(items[count - 1], items[between<std::size_t>(0, count - 1)]);
    }
  }

  [[nodiscard]] const std::vector<std::uint64_t>& recorded() const { return recorded_; }

 private:
  /// A `count` of 0 stands for 2^64.
  std::uint64_t below(std::uint64_t count) {
    std::uint64_t number = script_ ? std::min(next_scripted(), count - 1) : next_random();
    if (count != 0) number %= count;
    recorded_.push_back(number);
    return number;
  }

  [[nodiscard]] std::uint64_t next_scripted() const {
    constexpr std::size_t most_beyond_the_script = 10'000;
    if (recorded_.size() > script_->size() + most_beyond_the_script) throw detail::ChoicesRanOut{};
    return recorded_.size() < script_->size() ? (*script_)[recorded_.size()] : 0;
  }

  /// This is SplitMix64. The standard engines take far longer to seed, and every draw seeds one.
  std::uint64_t next_random() {
    std::uint64_t bits = state_ += 0x9E3779B97F4A7C15U;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBU;
    return bits ^ (bits >> 31);
  }

  std::uint64_t state_ = 0;
  std::optional<std::vector<std::uint64_t>> script_;
  std::vector<std::uint64_t> recorded_;
};

}  // namespace stridecheck
