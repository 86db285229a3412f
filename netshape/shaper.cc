#include "netshape/shaper.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/sockets.h"
#include "common/base/strf.h"
#include "netshape/kernel_state.h"
#include "netshape/tools.h"

namespace rankwatch {
namespace {

constexpr int kAttempts = 5;

// The filters go first: while they lead to a device that is gone, they drop what they match.
void remove(Tools& tools, const Detour& detour) {
  for (const auto& [interface, hook_is_ours] : detour.interfaces) {
    Strings lines;
    for (const int preference : preferences_on(interface, detour.hook())) {
      if (preference == detour.preference || preference == detour.preference + 1)
        lines.push_back(strf("filter del dev {} {} pref {}", interface, detour.hook(), preference));
    }
    tools.change("tc", lines);
    const bool is_unused = hook_is_ours && hook_of(interface) == "clsact" &&
                           preferences_on(interface, "ingress").empty() && preferences_on(interface, "egress").empty();
    if (is_unused) tools.change("tc", {strf("qdisc del dev {} clsact", interface)});
  }
  tools.change("ip", {"link del " + detour.device()});
}

// Leaves out the addresses that are our own too, as a container bridge's are, and those without a route.
std::vector<Limit> routed(std::vector<Limit> limits, std::map<std::string, std::string>& routes) {
  for (auto& limit : limits) {
    std::erase_if(limit.addresses, [&](const std::string& address) {
      return source_address_for(address) == address ||
             is_one_of(routes[address] = interface_towards(address), {"", "lo"});
    });
    if (limit.addresses.empty())
      throw Error{strf("no network interface leads from it to {}", limit.peer.empty() ? "the other hosts" : limit.peer),
                  "tc cannot limit traffic within one machine"};
  }
  return limits;
}

void refuse_conflicts(const std::vector<Limit>& limits, const std::vector<Detour>& others) {
  for (const auto& other : others) {
    const auto taken = addresses_of(other);
    for (const auto& limit : limits) {
      const auto shared =
          std::find_first_of(limit.addresses.begin(), limit.addresses.end(), taken.begin(), taken.end());
      if (limit.inbound != other.inbound || shared == limit.addresses.end()) continue;
      const bool is_live = other.owner.keeper != 0 && !is_abandoned(other.owner);
      throw Error{strf("its traffic {} {} is already limited, by {}", limit.inbound ? "from" : "to", *shared,
                       describe(other.owner)),
                  is_live ? "wait for that run to end" : "`rankwatch shape clear` with these hosts removes that limit"};
    }
  }
}

std::vector<ShapingCommands> plan(const Owner& owner, const std::vector<Limit>& wanted,
                                  const std::vector<int>& spared_ports) {
  Surroundings surroundings{.spared_ports = spared_ports};
  const auto limits = routed(wanted, surroundings.routes);
  auto detours = current_detours();
  refuse_conflicts(limits, detours);

  std::vector<ShapingCommands> plans;
  for (const bool inbound : {false, true}) {
    auto own = limits;
    std::erase_if(own, [&](const Limit& limit) { return limit.inbound != inbound; });
    Detour detour{.inbound = inbound, .preference = free_preference(detours), .owner = owner};
    for (const auto& limit : own) {
      for (const auto& address : limit.addresses) detour.interfaces[surroundings.routes[address]];
    }
    for (auto& entry : detour.interfaces) {
      const auto hook = hook_of(entry.first);
      if (hook == "ingress" && !inbound)
        throw Error{strf("{} has an ingress qdisc, which leaves no place for filters on outgoing traffic", entry.first),
                    "use dir=in, or replace that qdisc with clsact"};
      if (!hook.empty()) surroundings.hooked.insert(entry.first);
      // The last of rankwatch's detours to leave takes the hook with it.
      entry.second = hook.empty() || std::any_of(detours.begin(), detours.end(), [&](const Detour& other) {
                       return other.interfaces.contains(entry.first) && other.interfaces.at(entry.first);
                     });
    }
    if (own.empty()) continue;
    plans.push_back(commands_for(detour, own, surroundings));
    detours.push_back(detour);
    for (const auto& [interface, ours] : detour.interfaces) surroundings.hooked.insert(interface);
  }
  return plans;
}

void remove_all_of(const Owner& owner) {
  remove_limits([&](const Owner& other) { return other.id == owner.id; });
}

// Plans anew if another run has just taken the device's name, or made the hook.
void carry_out(const Owner& owner, const std::function<std::vector<ShapingCommands>()>& make_plan) {
  for (int attempt = 1;; ++attempt) {
    try {
      Tools tools;
      for (const auto& [ip, tc] : make_plan()) {
        tools.change("ip", ip);
        tools.change("tc", tc);
      }
      return;
    } catch (const Error& error) {
      remove_all_of(owner);
      if (attempt == kAttempts || !contains_any(error.what(), {"File exists", "Exclusivity flag"})) throw;
    }
  }
}

}  // namespace

void apply_limits(const Owner& owner, const std::vector<Limit>& limits, const std::vector<int>& spared_ports) {
  remove_all_of(owner);
  carry_out(owner, [&] { return plan(owner, limits, spared_ports); });
}

Strings plan_limits(const Owner& owner, const std::vector<Limit>& limits, const std::vector<int>& spared_ports) {
  Strings commands;
  for (const auto& [ip, tc] : plan(owner, limits, spared_ports)) {
    for (const auto& line : ip) commands.push_back("ip " + line);
    for (const auto& line : tc) commands.push_back("tc " + line);
  }
  return commands;
}

void try_shaping(const Owner& owner, bool with_netem) {
  carry_out(owner, [&] {
    const Detour trial{.preference = free_preference(current_detours()), .owner = owner};
    return std::vector{commands_for(trial, {{.delay = with_netem ? 1ms : 0ms}}, {})};
  });
  remove_all_of(owner);
}

std::vector<LimitInForce> remove_limits(const std::function<bool(const Owner&)>& is_chosen) {
  Tools tools;
  std::vector<LimitInForce> removed;
  for (const auto& detour : current_detours()) {
    if (!is_chosen(detour.owner)) continue;
    for (auto& limit : limits_of(detour)) removed.push_back(std::move(limit));
    remove(tools, detour);
  }
  return removed;
}

std::vector<LimitInForce> limits_in_force() {
  std::vector<LimitInForce> limits;
  for (const auto& detour : current_detours()) {
    for (auto& limit : limits_of(detour)) limits.push_back(std::move(limit));
  }
  return limits;
}

}  // namespace rankwatch
