#include "netshape/kernel_state.h"

#include <arpa/inet.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "common/base/files.h"
#include "common/base/strf.h"
#include "netshape/tools.h"

namespace rankwatch {
namespace {

// Each starts with a line that is not indented. tc's JSON cannot stand in: older versions have none for these.
std::vector<Strings> entries_in(const std::string& output) {
  std::vector<Strings> entries;
  for (const auto& line : split(output, "\n")) {
    if (entries.empty() || !starts_with_any(line, {" ", "\t"})) entries.emplace_back();
    for (auto& word : split(line, " \t,()")) entries.back().push_back(std::move(word));
  }
  return entries;
}

std::string word_after(const Strings& words, std::string_view key) {
  const auto found = std::find(words.begin(), words.end(), key);
  return words.end() - found > 1 ? found[1] : "";
}

// A u32 filter shows an address as "match 0a4d0002/ffffffff at 16", four times over for IPv6.
std::string address_in(const Strings& filter) {
  std::vector<std::uint32_t> parts;
  for (const auto& word : filter) {
    if (word.ends_with("/ffffffff"))
      parts.push_back(htonl(parse_number<std::uint32_t>(word.substr(0, 8), 16).value_or(0)));
  }
  std::array<char, INET6_ADDRSTRLEN> text{};
  if (parts.size() == 1 || parts.size() == 4)
    ::inet_ntop(parts.size() == 1 ? AF_INET : AF_INET6, parts.data(), text.data(), text.size());
  return text.data();
}

std::vector<Strings> filters_on(const std::string& interface, const std::string& side) {
  return entries_in(Tools::show("tc", {"filter", "show", "dev", interface, side}));
}

std::string class_of(const Strings& filter) { return word_after(filter, "flowid") + word_after(filter, "*flowid"); }

}  // namespace

std::vector<Detour> current_detours() {
  std::vector<Detour> detours;
  for (const auto& link : entries_in(Tools::show("ip", {"link", "show"}))) {
    const auto detour =
        link.size() > 1 ? detour_of(link[1].substr(0, link[1].size() - 1), word_after(link, "alias")) : std::nullopt;
    if (detour) detours.push_back(*detour);
  }
  return detours;
}

std::string hook_of(const std::string& interface) {
  for (const auto& qdisc : entries_in(Tools::show("tc", {"qdisc", "show", "dev", interface}))) {
    if (auto kind = word_after(qdisc, "qdisc"); is_one_of(kind, {"clsact", "ingress"})) return kind;
  }
  return {};
}

std::set<int> preferences_on(const std::string& interface, const std::string& side) {
  std::set<int> preferences;
  for (const auto& filter : filters_on(interface, side))
    preferences.insert(parse_number<int>(word_after(filter, "pref")).value_or(0));
  return preferences;
}

std::set<std::string> addresses_of(const Detour& detour) {
  std::set<std::string> addresses;
  for (const auto& [interface, ours] : detour.interfaces) {
    for (const auto& filter : filters_on(interface, detour.hook())) {
      if (word_after(filter, "device") == detour.device()) addresses.insert(address_in(filter));
    }
  }
  return addresses;
}

std::vector<LimitInForce> limits_of(const Detour& detour) {
  const auto listing = [&](const char* kind) {
    return entries_in(Tools::show("tc", {"-s", kind, "show", "dev", detour.device()}));
  };
  const auto number = [](const Strings& entry, const char* key) {
    return parse_number<std::uint64_t>(word_after(entry, key)).value_or(0);
  };
  const auto filters = listing("filter");
  const auto queues = listing("qdisc");
  const auto classes = listing("class");
  std::vector<LimitInForce> limits;
  for (const auto& entry : classes) {
    const auto id = word_after(entry, "htb");
    if (id == "1:2") continue;  // the part of the total that no peer's limit takes
    LimitInForce limit{.inbound = detour.inbound,
                       .setting = lower_case(word_after(entry, "ceil")),
                       .bytes = number(entry, "Sent"),
                       .drops = number(entry, "dropped"),
                       .owner = describe(detour.owner),
                       .abandoned = is_abandoned(detour.owner)};
    for (const auto& child : classes) limit.drops += word_after(child, "parent") == id ? number(child, "dropped") : 0;
    for (const auto& filter : filters) {
      if (class_of(filter) == id) limit.addresses.push_back(address_in(filter));
    }
    if (id == "1:1") {
      const auto all = addresses_of(detour);
      limit.addresses.assign(all.begin(), all.end());
    }
    for (const auto& queue : queues) {
      const auto parent = word_after(queue, "parent");
      if (word_after(queue, "qdisc") != "netem" || (parent != id && (id != "1:1" || parent != "1:2"))) continue;
      for (const auto* key : {"delay", "loss"})
        limit.setting += word_after(queue, key).empty() ? "" : strf(" {} {}", key, word_after(queue, key));
    }
    limits.push_back(std::move(limit));
  }
  return limits;
}

bool is_abandoned(const Owner& owner) {
  if (owner.keeper == 0) return owner.id.empty();
  const auto status = read_file(strf("/proc/{}/stat", owner.keeper));
  // /proc may hide other users' processes.
  return status ? !contains(*status, "(rankwatch-keep)") || contains(*status, ") Z ")
                : ::kill(owner.keeper, 0) != 0 && errno == ESRCH;
}

std::string describe(const Owner& owner) {
  if (owner.id.empty()) return "an interrupted start";
  return owner.keeper == 0 ? strf("`rankwatch shape apply` of {}", owner.user)
                           : strf("run {} of {}", owner.id, owner.user);
}

}  // namespace rankwatch
