#include "launcher/shaping/shape_spec.h"

#include <netdb.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "common/base/error.h"
#include "common/base/sockets.h"
#include "common/base/strf.h"
#include "launcher/hosts/host_names.h"

namespace rankwatch {
namespace {

constexpr Millis kLongestDelay = 1min;

int parse_loss(std::string_view text) {
  double percent = -1;
  const auto number = text.substr(0, text.size() - (text.ends_with('%') ? 1 : 0));
  const auto* end = std::from_chars(number.data(), number.data() + number.size(), percent).ptr;
  if (end != number.data() + number.size() || !(percent >= 0 && percent <= 100))
    throw Error{strf("loss={} is not a percentage", printable(text))};
  return static_cast<int>(std::lround(percent * 1e4));
}

// To tc a bare number is microseconds, and to our other options seconds.
Millis parse_delay(const std::string& text) {
  if (!text.ends_with('s') || parse_duration(text) > kLongestDelay)
    throw Error{strf("'{}' is not a delay such as 20ms, of a minute at most", printable(text))};
  return parse_duration(text);
}

void set(ShapeSpec& spec, const std::string& key, const std::string& value) {
  if (key == "on" || key == "peer") {
    check_name(value, "host");
    (key == "on" ? spec.on : spec.limit.peer) = lower_case(value);
  } else if (key == "dir") {
    if (!is_one_of(value, {"in", "out", "both"}))
      throw Error{strf("dir={} is none of in, out and both", printable(value))};
    spec.inbound = value != "out";
    spec.outbound = value != "in";
  } else if (key == "at") {
    spec.at = parse_duration(value);
  } else if (key == "delay" || key == "jitter") {
    (key == "delay" ? spec.limit.delay : spec.limit.jitter) = parse_delay(value);
  } else if (key == "loss") {
    spec.limit.loss_per_million = parse_loss(value);
  } else {
    throw Error{strf("'{}' is none of on, peer, dir, at, delay, jitter and loss", printable(key))};
  }
}

Strings addresses_named(const std::string& name) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (::getaddrinfo(name.c_str(), nullptr, &hints, &found) != 0)
    throw Error{strf("peer={} is not one of the hosts, and its name does not resolve", name)};
  std::set<std::string> addresses;
  for (const auto* entry = found; entry != nullptr; entry = entry->ai_next)
    addresses.insert(address_text(entry->ai_addr));
  ::freeaddrinfo(found);
  return {addresses.begin(), addresses.end()};
}

}  // namespace

ShapeSpec parse_shape(std::string_view text) {
  ShapeSpec spec;
  const auto parts = split(text, ", ");
  if (parts.empty() || contains(parts.front(), "="))
    throw Error{strf("'{}' does not start with a rate", printable(text)),
                "write 200mbit,on=n1, say, or none,delay=20ms"};
  spec.limit.bits_per_second = parse_rate(parts.front());
  std::set<std::string> keys;
  for (auto part = parts.begin() + 1; part != parts.end(); ++part) {
    const auto equals = part->find('=');
    if (equals == std::string::npos) throw Error{strf("'{}' has no value", printable(*part))};
    const auto key = lower_case(part->substr(0, equals));
    if (!keys.insert(key).second)
      throw Error{strf("{}= is given twice", printable(key)), "repeat the whole limit for each"};
    set(spec, key, part->substr(equals + 1));
  }
  if (spec.limit.jitter > spec.limit.delay) throw Error{"jitter= needs a delay= at least as long"};
  return spec;
}

void resolve_shapes(std::vector<ShapeSpec>& specs, const std::vector<Host>& hosts) {
  const auto is_host = [&](const std::string& name) {
    return std::any_of(hosts.begin(), hosts.end(), [&](const Host& host) { return host.name() == name; });
  };
  for (auto& spec : specs) {
    const auto& peer = spec.limit.peer;
    if (!spec.on.empty() && !is_host(spec.on)) throw Error{strf("on={} is not one of the hosts", spec.on)};
    if (!peer.empty() && !is_host(peer)) {
      spec.limit.addresses = addresses_named(peer);
    } else if (hosts.size() == 1 || (!peer.empty() && peer == spec.on)) {
      throw Error{"a limit needs a second host: tc cannot limit traffic within one machine",
                  "give more hosts, or name one with peer="};
    }
  }
}

std::vector<Limit> limits_at(Millis time, const std::vector<ShapeSpec>& specs, const std::vector<Host>& hosts,
                             const std::vector<Strings>& addresses, Node node) {
  const auto own_name = hosts[node].name();
  std::map<std::pair<bool, std::string>, const ShapeSpec*> latest;
  for (const auto& spec : specs) {
    if (spec.at > time || !spec.applies_to(own_name)) continue;
    for (const bool inbound : {false, true}) {
      if (!(inbound ? spec.inbound : spec.outbound)) continue;
      auto& holder = latest[{inbound, spec.limit.peer}];
      if (holder == nullptr || holder->at <= spec.at) holder = &spec;
    }
  }
  std::vector<Limit> limits;
  for (const auto& [key, spec] : latest) {
    auto limit = spec->limit;
    limit.inbound = key.first;
    for (std::size_t other = 0; other < hosts.size(); ++other) {
      const auto name = hosts[other].name();
      if (limit.peer.empty() ? name != own_name : name == limit.peer)
        limit.addresses.insert(limit.addresses.end(), addresses[other].begin(), addresses[other].end());
    }
    if (limit.bits_per_second != 0 || limit.needs_netem()) limits.push_back(std::move(limit));
  }
  return limits;
}

}  // namespace rankwatch
