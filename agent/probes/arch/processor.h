// What the stack probe needs to know of this machine's registers and machine code. Each architecture's header defines
// the same names, and x86_64.h describes them.
#pragma once

#if defined(__x86_64__)
#include "agent/probes/arch/x86_64.h"
#elif defined(__aarch64__)
#include "agent/probes/arch/aarch64.h"
#endif
