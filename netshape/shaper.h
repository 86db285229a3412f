// Puts limits in force on this node, and takes them away. These calls block, and throw Error.
#pragma once

#include <functional>

#include "netshape/plan.h"

namespace rankwatch {

// Replaces the owner's limits: with all of these, or with none.
void apply_limits(const Owner& owner, const std::vector<Limit>& limits, const std::vector<int>& spared_ports);

// The commands that would do that. It finds conflicts, and changes nothing.
Strings plan_limits(const Owner& owner, const std::vector<Limit>& limits, const std::vector<int>& spared_ports);

// Finds out, on a device that no traffic reaches, whether we have the privilege and the kernel the modules.
void try_shaping(const Owner& owner, bool with_netem);

// Returns the limits that were taken away, with their final counts.
std::vector<LimitInForce> remove_limits(const std::function<bool(const Owner&)>& is_chosen);

std::vector<LimitInForce> limits_in_force();

}  // namespace rankwatch
