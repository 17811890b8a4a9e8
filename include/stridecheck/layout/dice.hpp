#pragma once

#include <rapidcheck.h>

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <utility>
#include <vector>

namespace stridecheck::detail {

/// Direct draws from RapidCheck's random source. Its own combinators scale with the size parameter and
/// cannot revisit earlier draws while shrinking; our generators do neither.
class Dice {
 public:
  explicit Dice(const rc::Random& random) : random_(random) {}

  std::uint32_t word() { return static_cast<std::uint32_t>(random_.next()); }

  /// Both ends included.
  template <class Integer>
  Integer between(Integer lowest, Integer highest) {
    return lowest + static_cast<Integer>(random_.next() % static_cast<std::uint64_t>(highest - lowest + 1));
  }

  bool percent(int share) { return between(0, 99) < share; }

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

 private:
  rc::Random random_;
};

/// A generator that draws with `draw(Dice&)` and shrinks on the value's own structure with `shrink(value)`.
template <class Value, class Draw, class Shrink>
rc::Gen<Value> structural_generator(Draw draw, Shrink shrink) {
  return [draw = std::move(draw), shrink = std::move(shrink)](const rc::Random& random, int /*size*/) {
    Dice dice(random);
    return rc::shrinkable::shrinkRecur(Value(draw(dice)),
                                       [shrink](const Value& value) { return rc::seq::fromContainer(shrink(value)); });
  };
}

}  // namespace stridecheck::detail
