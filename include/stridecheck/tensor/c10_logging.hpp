#pragma once

// c10 defines CHECK to abort the process, and silently replaces a test framework's CHECK. Including its header
// here, once, keeps a CHECK that was defined before and leaves later includes of LibTorch nothing to redefine.
#ifdef CHECK
#pragma push_macro("CHECK")
#undef CHECK
#include <c10/util/Logging.h>
#pragma pop_macro("CHECK")
#else
#include <c10/util/Logging.h>
#endif
