#pragma once

#include <rapidcheck.h>

#include <catch2/catch_test_macros.hpp>
#include <cstdint>

/// Runs `test` on the same `count` draws every time.
template <class Value, class Test>
void for_all(const rc::Gen<Value>& generator, std::uint64_t count, Test test) {
  for (std::uint64_t draw = 0; draw < count; ++draw) {
    CAPTURE(draw);
    test(generator(rc::Random(draw), rc::kNominalSize).value());
  }
}
