#pragma once

#include <cstdint>

namespace stridecheck::detail {

/// What a group of ranks has been through. A case that asks for one of these may get a cleaner group.
enum class Ranks : std::uint8_t {
  any,      ///< They are alive. After a failure a message may be left over, so only shrinking takes these.
  clean,    ///< No case has failed in them.
  lasting,  ///< They are clean, and are kept apart from the others, so that they outlive those.
  fresh,    ///< They have run no case.
};

}  // namespace stridecheck::detail
