#pragma once

// A stand-in, empty on purpose: see gloo/context.h.
