#pragma once

// An entry point is a function that is costly to compile and is no template, such as the one that runs a check.
//
// By default it is inline, so the headers are all that a program needs. The CMake target `stridecheck::compiled`
// defines STRIDECHECK_COMPILED and builds the entry points once, in a library. The headers then only declare them.
// Each is defined in a file whose name ends in `entry_points.hpp`, which nothing but that library and the public
// headers include.
#ifdef STRIDECHECK_COMPILED
#define STRIDECHECK_ENTRY_POINT
#else
#define STRIDECHECK_ENTRY_POINT inline
#endif
