#pragma once

#include <string_view>

#include "embedding.hpp"
#include "trainer.hpp"

namespace stridecheck::libtorch {

/// The control: the trainer, with the one of its components that a suite is about.
template <class OwnComponent>
struct Subject {
  using Engine = Trainer;
  using Component = OwnComponent;
  static constexpr std::string_view name = "libtorch";
};

}  // namespace stridecheck::libtorch
