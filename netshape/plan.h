// The ip and tc commands that put limits in force and take them away. Nothing here touches the machine.
//
// An interface's root qdisc is left alone. Filters on its clsact hook send the traffic of the chosen peers through an
// IFB device of ours, one for each direction, where HTB limits it. That device is made first, and its alias is the
// journal of what to undo: it is per network namespace, every user can read it, and it goes when the limits do.
#pragma once

#include <map>
#include <set>

#include "common/base/limit.h"

namespace rankwatch {

struct Owner {
  std::string id;  // of the run
  std::string user;
  int keeper = 0;  // its pid; 0 for limits that are meant to stay
};

// One IFB device, and the filters that lead to it.
struct Detour {
  bool inbound = false;
  int preference = 0;  // of its IPv4 filters; the next number is for IPv6
  Owner owner;
  std::map<std::string, bool> interfaces;  // true where the clsact hook is rankwatch's

  [[nodiscard]] std::string device() const;
  [[nodiscard]] const char* hook() const { return inbound ? "ingress" : "egress"; }
  [[nodiscard]] std::string journal() const;
};

// Nothing for a device that is not ours. One that has no journal yet has no owner.
std::optional<Detour> detour_of(const std::string& device, const std::string& alias);
int free_preference(const std::vector<Detour>& detours);

// Lines for `ip -batch`, then for `tc -batch`.
struct ShapingCommands {
  Strings ip;
  Strings tc;
};

struct Surroundings {
  std::map<std::string, std::string> routes;  // the interface for each address
  std::set<std::string> hooked;               // interfaces that have a hook already
  std::vector<int> spared_ports;
};

// `limits` are those of the detour's direction, with addresses that are all in `routes`.
ShapingCommands commands_for(const Detour& detour, const std::vector<Limit>& limits, const Surroundings& surroundings);

}  // namespace rankwatch
