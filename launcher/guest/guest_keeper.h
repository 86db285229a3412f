// The process of a copy of `watch` that does all that may be slow or may fail: it finds the other copies, starts the
// agent and, on the head or a successor, the coordinator, and prints their messages. Both die with it.
#pragma once

#include "common/wire/guest.h"
#include "launcher/guest/watch_arguments.h"

namespace rankwatch {

// The descriptors in `bootstrap` are open. The first FrontNotice is still to be read.
[[noreturn]] void keep_guest(const WatchArguments& arguments, GuestBootstrap bootstrap, const std::string& bundle);

}  // namespace rankwatch
