#pragma once

#include <cstdint>

namespace stridecheck::detail {

/// What a group of ranks has been through. A case that asks for one of these may get a cleaner group.
enum class Ranks : std::uint8_t {
  same,     ///< They ran the last case, and this one continues its history. If they have ended, it gets fresh ones.
  any,      ///< They are alive. An earlier failure may have left anything in them, so a new one must be confirmed.
  clean,    ///< No case has failed in them.
  lasting,  ///< They are clean, and are kept apart from the others, so that they outlive those.
  fresh,    ///< They have run no case.
};

}  // namespace stridecheck::detail
