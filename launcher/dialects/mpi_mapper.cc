#include "launcher/dialects/mpi_mapper.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <thread>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

int own_sockets() {
  std::set<std::string> sockets;
  const std::string folder = "/sys/devices/system/cpu";
  for (const auto& name : list_directory(folder)) {
    if (const auto number = read_file(strf("{}/{}/topology/physical_package_id", folder, name)))
      sockets.insert(*number);
  }
  return std::max(static_cast<int>(sockets.size()), 1);
}

}  // namespace

MpiMapper::MpiMapper(CommandLine& line, bool is_hydra) : line_{line}, is_hydra_{is_hydra} {
  per_node_ = line.has("pernode") ? 1 : line.number_of(line.has("ppn") ? "ppn" : "N", 1, 65536);
  const auto mapping = line.value_of("map-by").value_or("slot");
  const auto policy = split(lower_case(mapping), ":");
  may_overfill_ =
      is_hydra || line.has("oversubscribe") || std::count(policy.begin(), policy.end(), "oversubscribe") > 0;
  by_node_ = line.has("bynode") || (!policy.empty() && policy[0] == "node");
  auto per_socket = line.number_of("npersocket", 1, 4096);
  if (policy.size() >= 3 && policy[0] == "ppr" && is_one_of(policy[2], {"node", "socket", "package"})) {
    const int count = parse_number<std::uint16_t>(policy[1]).value_or(0);
    if (count < 1) throw Error{"--map-by ppr needs a number above zero"};
    (policy[2] == "node" ? per_node_ : per_socket) = count;
  } else if (!policy.empty() && !is_one_of(policy[0], {"slot", "node", "core", "hwthread", "socket", "package", "numa",
                                                       "oversubscribe"})) {
    line.refuse("--map-by " + mapping, "rankwatch places ranks by slot, node, ppr:N:node or ppr:N:socket");
  }
  if (per_socket) {
    per_node_ = *per_socket * own_sockets();
    line.note(strf("each host counts as having this machine's {}", counted(own_sockets(), "socket")));
  }
  const auto ranking = lower_case(line.value_of("rank-by").value_or(""));
  ranking_ = ranking.substr(0, ranking.find(':'));
  if (!is_one_of(ranking_, {"", "slot", "core", "fill", "node"}) || contains(ranking, "span"))
    line.refuse("--rank-by " + ranking, "rankwatch numbers ranks by slot or by node");
  if (line.value_of("bind-to").value_or("none") != "none" || contains(lower_case(mapping), "pe="))
    line.note("binding has no effect: rankwatch binds no rank to processors");
}

void MpiMapper::place(Layout& layout, HostPool pool, std::optional<int> count) {
  auto& hosts = pool.hosts;
  const bool is_guess =
      !pool.default_slots && std::any_of(hosts.begin(), hosts.end(), [](const Host& host) { return !host.slots; });
  for (auto& host : hosts) {
    const auto slots = host.slots ? host.slots : pool.default_slots;
    if (slots && per_node_ > slots && !may_overfill_)
      line_.note("Open MPI would refuse more ranks on a host than it has slots; rankwatch starts them");
    // Open MPI gives a host without slots in a file as many as it has cores. This machine's stand in for those.
    host.slots = per_node_.value_or(slots.value_or(std::max(1U, std::thread::hardware_concurrency())));
  }
  const int free = std::accumulate(hosts.begin(), hosts.end(), 0,
                                   [&](int sum, const Host& host) { return std::min(sum + room(host), 1 << 24); });
  const int wanted = count.value_or(free);
  if (wanted > free && !may_overfill_ && (!is_guess || per_node_))
    throw Error{strf("{} are asked for, and the hosts have {}", counted(wanted, "rank"), counted(free, "free slot")),
                "add slots, as in -H n1:8, or --oversubscribe"};
  if (wanted == 0) throw Error{"no slot is left for a program"};
  const int role = static_cast<int>(layout.roles.size()) - 1;
  for (const auto& share : ranked(shares_of(hosts, wanted, free))) layout.add(hosts[share.host], role, share.count);
}

int MpiMapper::room(const Host& host) { return std::max(host.slots.value_or(1) - used_[host.host], 0); }

std::vector<MpiMapper::Share> MpiMapper::shares_of(const std::vector<Host>& hosts, int left, int free) {
  std::vector<Share> shares;
  // Hydra goes round again; Open MPI gives every host its share of the excess at once.
  const auto excess = std::div(is_hydra_ || by_node_ ? 0 : std::max(left - free, 0), static_cast<int>(hosts.size()));
  while (left > 0) {
    const bool is_full = std::none_of(hosts.begin(), hosts.end(), [&](const Host& host) { return room(host) > 0; }) &&
                         excess.quot + excess.rem == 0;
    for (int index = 0; index < std::ssize(hosts) && left > 0; ++index) {
      const auto& host = hosts[index];
      const int offered = (is_full ? host.slots.value_or(1) : room(host)) + excess.quot + (index < excess.rem ? 1 : 0);
      const int taken = std::min({left, offered, by_node_ ? 1 : offered});
      if (taken > 0) shares.push_back({index, taken});
      used_[host.host] += taken;
      left -= taken;
    }
  }
  return shares;
}

// --rank-by changes the order of the ranks, and not how many each host has.
std::vector<MpiMapper::Share> MpiMapper::ranked(std::vector<Share> shares) const {
  if (ranking_.empty()) return shares;
  std::map<int, int> left;
  for (const auto& share : shares) left[share.host] += share.count;
  shares.clear();
  while (!left.empty()) {
    for (auto& [host, count] : left) {
      shares.push_back({host, ranking_ == "node" ? 1 : count});
      count -= shares.back().count;
    }
    std::erase_if(left, [](const auto& entry) { return entry.second == 0; });
  }
  return shares;
}

}  // namespace rankwatch
