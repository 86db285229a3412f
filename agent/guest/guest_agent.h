// The agent of a copy of `watch`. It observes a command that the front process has started.
//
// No order makes it start a program, and it ends the command only if its own copy was given `--on-hang kill`.
#pragma once

#include <string>

namespace rankwatch {

// Talks to its keeper on standard input; see common/wire/guest.h.
[[noreturn]] void run_guest_agent(const std::string& bundle);

}  // namespace rankwatch
