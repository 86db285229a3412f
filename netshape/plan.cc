#include "netshape/plan.h"

#include <algorithm>

#include "common/base/strf.h"

namespace rankwatch {
namespace {

constexpr int kFirstPreference = 60000;  // after tc's automatic ones, so that other people's filters see every packet
constexpr std::uint64_t kAnyRate = 1'000'000'000'000;
constexpr std::uint64_t kPacket = 1514;
constexpr std::uint64_t kLargestBuffer = 1 << 30;
constexpr Millis kBurst = 10ms;  // with tc's default, rates of 1 Gbit/s and more fall well short
constexpr Millis kQueue = 50ms;
constexpr std::uint64_t kShortestQueue = 512 << 10;  // several streams' offloaded segments, of 64 KiB each
constexpr int kTotalClass = 1;
constexpr int kRestClass = 2;

std::uint64_t rate_of(const Limit& limit) { return limit.bits_per_second != 0 ? limit.bits_per_second : kAnyRate; }

std::uint64_t bytes_in(Millis time, std::uint64_t rate, std::uint64_t least) {
  return std::clamp<std::uint64_t>(rate / 8000 * time.count(), least, kLargestBuffer);
}

class Planner {
 public:
  Planner(const Detour& detour, const Surroundings& surroundings)
      : detour_{detour}, surroundings_{surroundings}, device_{detour.device()} {}

  ShapingCommands plan(const std::vector<Limit>& limits) {
    commands_.ip = {strf("link add {} type ifb", device_),
                    strf("link set {} alias {} txqueuelen 1000 up", device_, detour_.journal())};
    add_classes(limits);
    // The filters come last: until then no packet takes the detour.
    for (const auto& [interface, ours] : detour_.interfaces) {
      if (!surroundings_.hooked.contains(interface)) commands_.tc.push_back(strf("qdisc add dev {} clsact", interface));
      add_filters(interface, limits);
    }
    return commands_;
  }

 private:
  void add_classes(const std::vector<Limit>& limits) {
    const auto total =
        std::find_if(limits.begin(), limits.end(), [](const Limit& limit) { return limit.peer.empty(); });
    const bool is_divided = total != limits.end() && limits.size() > 1;
    commands_.tc.push_back(
        strf("qdisc add dev {} root handle 1: htb default {}", device_, is_divided ? kRestClass : kTotalClass));
    // What a class is promised, HTB sends even past its parent's rate. So the promises add up to the total at most.
    const auto share = is_divided ? rate_of(*total) / limits.size() : 0;
    if (total != limits.end()) add_class(kTotalClass, 0, rate_of(*total), rate_of(*total));
    if (is_divided) add_class(kRestClass, kTotalClass, share, rate_of(*total));
    if (total != limits.end()) add_queue(is_divided ? kRestClass : kTotalClass, *total);

    int number = kRestClass;
    for (const auto& limit : limits) {
      if (limit.peer.empty()) continue;
      const bool is_in_total =
          is_divided && std::count(total->addresses.begin(), total->addresses.end(), limit.addresses.front()) > 0;
      add_class(++number, is_in_total ? kTotalClass : 0, is_in_total ? std::min(share, rate_of(limit)) : rate_of(limit),
                rate_of(limit));
      add_queue(number, is_in_total && !limit.needs_netem() && total->needs_netem() ? *total : limit);
      for (const auto& address : limit.addresses)
        add_filter(device_ + " parent 1:", contains(address, ":"), match(address), strf("flowid 1:{:x}", number));
    }
  }

  void add_class(int number, int parent, std::uint64_t promised, std::uint64_t most) {
    commands_.tc.push_back(
        strf("class add dev {} parent 1:{:x} classid 1:{:x} htb rate {} burst {} ceil {} cburst {} quantum 65536",
             device_, parent, number, format_rate(promised), bytes_in(kBurst, promised, 2 * kPacket), format_rate(most),
             bytes_in(kBurst, most, 2 * kPacket)));
  }

  void add_queue(int number, const Limit& limit) {
    const auto bytes = bytes_in(kQueue + limit.delay + limit.jitter, rate_of(limit), kShortestQueue);
    const auto kind = limit.needs_netem()
                          ? strf("netem limit {} delay {}ms {}ms loss {:.4f}%", bytes / kPacket, limit.delay.count(),
                                 limit.jitter.count(), limit.loss_per_million / 1e4)
                          : strf("bfifo limit {}", bytes);
    commands_.tc.push_back(strf("qdisc add dev {} parent 1:{:x} {}", device_, number, kind));
  }

  void add_filters(const std::string& interface, const std::vector<Limit>& limits) {
    const auto place = strf("{} {}", interface, detour_.hook());
    for (const bool is_ipv6 : {false, true}) {
      std::set<std::string> addresses;
      for (const auto& limit : limits) {
        std::copy_if(limit.addresses.begin(), limit.addresses.end(), std::inserter(addresses, addresses.end()),
                     [&](const std::string& address) {
                       return contains(address, ":") == is_ipv6 && surroundings_.routes.at(address) == interface;
                     });
      }
      if (addresses.empty()) continue;
      // A filter without an action lets its packets go their usual way.
      const auto* family = is_ipv6 ? "ip6" : "ip";
      for (const int port : surroundings_.spared_ports) {
        for (const auto* end : {"sport", "dport"})
          add_filter(place, is_ipv6, strf("match {0} protocol 6 0xff match {0} {1} {2} 0xffff", family, end, port),
                     "flowid 1:1");
      }
      for (const auto& address : addresses)
        add_filter(place, is_ipv6, match(address), "action mirred egress redirect dev " + device_);
    }
  }

  [[nodiscard]] std::string match(const std::string& address) const {
    const bool is_ipv6 = contains(address, ":");
    return strf("match {} {} {}/{}", is_ipv6 ? "ip6" : "ip", detour_.inbound ? "src" : "dst", address,
                is_ipv6 ? 128 : 32);
  }

  void add_filter(const std::string& place, bool is_ipv6, const std::string& matches, const std::string& action) {
    commands_.tc.push_back(strf("filter add dev {} pref {} protocol {} u32 {} {}", place,
                                detour_.preference + (is_ipv6 ? 1 : 0), is_ipv6 ? "ipv6" : "ip", matches, action));
  }

  const Detour& detour_;
  const Surroundings& surroundings_;
  std::string device_;
  ShapingCommands commands_;
};

}  // namespace

std::string Detour::device() const { return strf("rw{}{}", inbound ? "in" : "out", preference); }

std::string Detour::journal() const {
  auto text = strf("rankwatch/{}/{}/{}", owner.id, owner.user, owner.keeper);
  for (const auto& [interface, ours] : interfaces) text += strf("/{}{}", ours ? '+' : '=', interface);
  return text;
}

std::optional<Detour> detour_of(const std::string& device, const std::string& alias) {
  const bool inbound = device.starts_with("rwin");
  const auto preference =
      inbound || device.starts_with("rwout") ? parse_number<int>(device.substr(inbound ? 4 : 5)) : std::nullopt;
  const auto words = split(alias, "/");
  if (preference < kFirstPreference || (!words.empty() && (words.size() < 4 || words[0] != "rankwatch")))
    return std::nullopt;
  Detour detour{.inbound = inbound, .preference = preference.value_or(0)};
  if (words.empty()) return detour;
  detour.owner = {.id = words[1], .user = words[2], .keeper = parse_number<int>(words[3]).value_or(0)};
  for (auto word = words.begin() + 4; word != words.end(); ++word)
    detour.interfaces[word->substr(1)] = word->starts_with('+');
  return detour;
}

int free_preference(const std::vector<Detour>& detours) {
  int preference = kFirstPreference;
  while (std::any_of(detours.begin(), detours.end(),
                     [&](const Detour& detour) { return detour.preference == preference; }))
    preference += 2;
  return preference;
}

ShapingCommands commands_for(const Detour& detour, const std::vector<Limit>& limits, const Surroundings& surroundings) {
  return Planner{detour, surroundings}.plan(limits);
}

}  // namespace rankwatch
