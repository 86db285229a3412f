#include "launcher/launch/launch.h"

#include <algorithm>

#include "common/base/strf.h"
#include "diagnostics/model/timelines.h"
#include "launcher/launch/rank_environment.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostPeers = 32;

}  // namespace

void Launch::on(Node node, const Hello& /*hello*/) {
  // Even after another node has failed: the user should hear of all problems at once.
  const bool attach = job_.manifest.is_attached();
  Prepare order{.tasks = std::vector<Task>(job_.roles.size()),
                .directory = job_.manifest.directory,
                .variables = job_.variables,
                .defaults = job_.defaults,
                .count_gpus = !job_.manifest.nodes[node].slots && !attach,
                .master_port = node == 0 && !attach ? std::optional{job_.master_port} : std::nullopt,
                .has_peers = job_.targets.size() > 1,
                .purpose = attach ? Purpose::attach : Purpose::run,
                .mpi = job_.mpi};
  // Under other launchers, and in roles, MPI programs are each alone by design.
  const bool is_one_world =
      job_.dialect == Dialect::mpirun || (job_.dialect == Dialect::plain && job_.roles.size() == 1);
  order.wants_one_world = is_one_world && (job_.blocks.size() > 1 || job_.blocks.front().count > 1);
  for (const auto& block : job_.blocks) {
    const auto& [role, directory, variables] = job_.roles[block.role];
    if (block.node == node) order.tasks[block.role] = {role.command, directory, variables};
  }
  fleet_.send(node, order);
}

void Launch::on(Node node, const Ready& ready) {
  ready_[node] = ready;
  if (ready.failure) record_(node, *ready.failure);
  if (!ready.failure && job_.needs_gpus && ready.gpus == 0 && !job_.manifest.nodes[node].slots)
    record_(node, StartFailed{.what = "--nproc-per-node gpu finds no GPU", .hint = "give a number, or auto"});
  if (cancelled_ || ready_.size() < job_.targets.size()) return;
  if (job_.manifest.is_attached() && !find_foreign_ranks()) return;
  const auto& addresses = ready_[0].addresses;
  if (!job_.master_address.empty()) {
    ask_routes({{.address = job_.master_address}});
  } else if (ready_.size() == 1 || addresses.empty()) {
    start({.interface = "lo", .address = "127.0.0.1"}, 0);
  } else {
    ask_routes({addresses.front()});
  }
}

bool Launch::find_foreign_ranks() {
  std::map<Node, std::vector<ForeignProcess>> found;
  for (auto& [node, ready] : ready_) found[node] = std::move(ready.processes);
  try {
    attachment_ = choose_ranks(found, job_.manifest.attached_to);
  } catch (const Error& error) {
    for (const auto& [node, ready] : ready_) record_(node, StartFailed{.what = error.what(), .hint = error.hint()});
    return false;
  }
  for (const auto& [node, count] : attachment_.unreadable) {
    record_(node, Warning{strf("other users' processes that match cannot be read, and are left out: {}", count)});
  }
  return true;
}

Start Launch::attach_order(Node node) const {
  Start order{.sample_interval = sample_interval(job_.manifest.policy),
              .reads_variables = !job_.manifest.policy.hides_variables};
  for (const auto& [rank, place] : attachment_.ranks) {
    if (place.first == node) order.foreign.push_back(place.second);
    order.master_port = place.second.master_port;
  }
  return order;
}

void Launch::ask_routes(std::vector<NodeAddress> candidates) {
  candidates_ = std::move(candidates);
  routes_.clear();
  FindRoutes order{.port = ready_[0].route_port};
  for (const auto& candidate : candidates_) order.addresses.push_back(candidate.address);
  fleet_.send_to_all(order);
}

void Launch::on(Node node, const Routes& routes) {
  routes_[node] = routes;
  if (!cancelled_ && routes_.size() == ready_.size()) choose_route();
}

void Launch::choose_route() {
  std::size_t best = 0;
  Strings fewest_missing;
  for (std::size_t route = 0; route < candidates_.size(); ++route) {
    Strings missing;
    for (const auto& [node, routes] : routes_) {
      if (!routes.routes.at(route).answered) missing.push_back(job_.manifest.nodes[node].name());
    }
    if (route > 0 && missing.size() >= fewest_missing.size()) continue;
    best = route;
    fewest_missing = std::move(missing);
  }
  const bool is_given = !job_.master_address.empty();
  if (!fewest_missing.empty() && !is_given) {
    if (candidates_.size() < ready_[0].addresses.size()) {
      ask_routes(ready_[0].addresses);
      return;
    }
    // A firewall may let the job's own ports through, or the job may need none. names.txt has these words too.
    record_(std::nullopt, Warning{strf("{} could not connect to {} ({}); ranks that need rank 0 may never find it",
                                       shortened(join(fewest_missing, ", "), 120), job_.manifest.nodes[0].name(),
                                       candidates_[best].address)});
  }
  start(candidates_[best], best);
}

void Launch::start(const NodeAddress& master, std::size_t route) {
  shaping_.begin(ready_, [this, master, route] {
    if (!cancelled_) start_ranks(master, route);
  });
}

bool Launch::can_profile(const Placement& placement) {
  for (const Rank rank : job_.profiled) {
    if (rank >= std::ssize(placement.seats)) {
      record_(0, StartFailed{.what = strf("--nsys names rank {}, and the job has {}", rank,
                                          counted(placement.seats.size(), "rank"))});
    } else if (const Node node = placement.node_of_rank[rank]; !ready_[node].has_nsys) {
      record_(node, StartFailed{.what = "--nsys needs nsys, which is not in PATH",
                                .hint = "install Nsight Systems there",
                                .exit_status = kExitNotFound});
    } else {
      continue;
    }
    return false;
  }
  return true;
}

void Launch::start_ranks(const NodeAddress& master, std::size_t route) {
  const Placement placement{job_, ready_};
  if (!can_profile(placement)) return;
  auto launch = placement.launched();
  launch.master_address = master.address;
  launch.master_port = ready_[0].master_port;
  if (job_.manifest.is_attached()) launch = {.world_size = attachment_.world_size};
  record_(std::nullopt, launch);
  for (const auto& [node, ready] : ready_) {
    const auto& interface = routes_.contains(node) ? routes_[node].routes.at(route).interface : master.interface;
    auto order =
        job_.manifest.is_attached() ? attach_order(node) : start_order(job_, placement, launch, node, ready, interface);
    const auto own = std::find_if(ready.addresses.begin(), ready.addresses.end(),
                                  [&](const NodeAddress& one) { return one.interface == interface; });
    if (own != ready.addresses.end()) {
      order.as_peer = {.node = node, .address = node == 0 ? master.address : own->address, .port = ready.route_port};
      peers_.push_back(*order.as_peer);
    }
    fleet_.send(node, order);
  }
}

void Launch::on(Node node, const TakenOver& greeting, Millis age) {
  ready_[node] = greeting.ready;
  if (greeting.as_peer) {
    const auto next = std::find_if(peers_.begin(), peers_.end(), [&](const Peer& peer) { return peer.node > node; });
    peers_.insert(next, *greeting.as_peer);
  }
  if (ready_.size() == job_.targets.size()) shaping_.resume(ready_, age);
}

std::vector<Peer> Launch::peers_of(Node node) const {
  // In a large job each node tries the next few, so that every node is tried from several sides.
  const auto first =
      std::find_if(peers_.begin(), peers_.end(), [&](const Peer& peer) { return peer.node > node; }) - peers_.begin();
  std::vector<Peer> peers;
  for (std::size_t count = 0; count < peers_.size() && peers.size() < kMostPeers; ++count) {
    if (const auto& peer = peers_[(first + count) % peers_.size()]; peer.node != node) peers.push_back(peer);
  }
  return peers;
}

}  // namespace rankwatch
