// What is in force on this node, read back from ip and tc. These throw Error.
#pragma once

#include "netshape/plan.h"

namespace rankwatch {

std::vector<Detour> current_detours();

// "clsact", "ingress", or empty.
std::string hook_of(const std::string& interface);
// Those of the filters on one side of its hook.
std::set<int> preferences_on(const std::string& interface, const std::string& side);

std::set<std::string> addresses_of(const Detour& detour);
std::vector<LimitInForce> limits_of(const Detour& detour);

// Its run's keeper is gone.
bool is_abandoned(const Owner& owner);
std::string describe(const Owner& owner);

}  // namespace rankwatch
