#pragma once

#include <rapidcheck.h>

#include <stridecheck/support/choices.hpp>
#include <utility>

namespace stridecheck::detail {

/// A generator that draws with `draw(Choices&)` and shrinks on the value's own structure with `shrink(value)`.
/// RapidCheck's combinators scale with its size parameter and cannot revisit earlier draws, and this does neither.
template <class Value, class Draw, class Shrink>
rc::Gen<Value> structural_generator(Draw draw, Shrink shrink) {
  return [draw = std::move(draw), shrink = std::move(shrink)](rc::Random random, int /*size*/) {
    Choices choices(random.next());
    return rc::shrinkable::shrinkRecur(Value(draw(choices)),
                                       [shrink](const Value& value) { return rc::seq::fromContainer(shrink(value)); });
  };
}

}  // namespace stridecheck::detail
