#pragma once

// The suite `operators` for a subject in Python.

#include <stridecheck/run/check.hpp>
#include <stridecheck/search/any_case.hpp>

#include "host.hpp"
#include "scripts.hpp"

namespace stridecheck::program {

/// Programs on the subject's class `Operators`.
detail::AnyProperty program_property(const HostPtr& host);

/// The sharded function of a user's module.
detail::AnyProperty function_property(const HostPtr& host);

/// It only reads programs, for no subject in particular.
detail::AnyProperty program_reader();

ScriptParts program_script(const HostPtr& host, const detail::AnyCase& drawn, Device device);

/// It also adds the "placements" of each tensor to `script`.
ScriptParts function_script(const HostPtr& host, const detail::AnyCase& drawn, Device device, Json& script);

}  // namespace stridecheck::program
