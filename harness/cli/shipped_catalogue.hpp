#pragma once

// The known lists and the causes that are compiled into the program.

#include <stridecheck/check.hpp>

namespace stridecheck::program {

const KnownList& shipped_entries();
const CauseCatalogue& shipped_catalogue();

}  // namespace stridecheck::program
