#include "agent/core/node_setup.h"

#include <sys/socket.h>

#include <algorithm>
#include <thread>

#include "common/base/error.h"
#include "common/base/random.h"
#include "common/base/sockets.h"
#include "common/base/strf.h"
#include "common/job_setup/nccl_settings.h"

namespace rankwatch {
namespace {

constexpr Millis kSurveyDeadline = 30s;
constexpr Millis kGpuCountDeadline = 20s;  // without persistence mode the driver starts for each call

// The master port lies below the kernel's range for outgoing connections, so that none takes it before rank 0 does.
constexpr int kLowestPort = 20000;
constexpr int kHighestPort = 29399;

std::vector<NodeAddress> own_addresses() {
  const auto ssh = split(own_variable("SSH_CONNECTION"), " ");
  const auto order = [&](const Interface& i) {
    return ssh.size() == 4 && i.address == ssh[2] ? 0 : contains(i.address, ":") ? 2 : 1;
  };
  auto interfaces = own_interfaces();
  std::stable_sort(interfaces.begin(), interfaces.end(),
                   [&](const auto& a, const auto& b) { return order(a) < order(b); });
  std::vector<NodeAddress> addresses;
  addresses.reserve(interfaces.size());
  for (const auto& interface : interfaces) addresses.push_back({interface.name, interface.address});
  return addresses;
}

int count_lines(const std::string& text, std::string_view prefix) {
  const auto lines = split(text, "\n");
  return static_cast<int>(
      std::count_if(lines.begin(), lines.end(), [&](const auto& line) { return trim(line).starts_with(prefix); }));
}

}  // namespace

void NodeSetup::prepare(const Prepare& order) {
  rank_program_ = {.environment = overlaid(own_environment(), order.variables, order.defaults),
                   .directory = order.directory};
  rank_program_.environment["PWD"] = order.directory;
  survey_deadline_ = loop_.after(kSurveyDeadline, [this, order] {
    survey_deadline_.reset();
    const auto what = order.purpose != Purpose::run ? "its processes" : order.directory + " and the command";
    send_(
        Ready{.failure = StartFailed{.what = strf("looking up {} took over {}", what, format_duration(kSurveyDeadline)),
                                     .hint = "a network file system may be down there"}});
  });
  std::thread{[this, order, post = loop_.poster()] {
    post([this, order, found = survey_node(order)] {
      if (!std::exchange(survey_deadline_, nullptr)) return;
      found_ = found;
      finish_preparing(order);
    });
  }}.detach();
}

void NodeSetup::finish_preparing(const Prepare& order) {
  ready_ = {.failure = found_.failure,
            .addresses = own_addresses(),
            .processes = found_.processes,
            .processors = static_cast<int>(std::thread::hardware_concurrency()),
            .wires_mpi = found_.mpi.offers_any(),
            .has_nsys = !found_.nsys.empty()};
  const auto first = std::find_if(found_.programs.begin(), found_.programs.end(),
                                  [](const Program& one) { return !one.command.empty(); });
  if (first != found_.programs.end()) rank_program_ = *first;
  if (order.purpose == Purpose::run && found_.ras_address.empty()) reserve_ras_port();
  if (order.master_port && !found_.failure) reserve_master_port(*order.master_port);
  if (order.has_peers) ready_.route_port = connect_probes_.listen();
  if (!found_.gpu_tool.empty()) gpu_tool_ = {.command = {found_.gpu_tool}, .environment = rank_program_.environment};
  if (order.count_gpus && !ready_.failure) {
    count_gpus();
  } else {
    send_(ready_);
  }
}

std::vector<RankProgram> NodeSetup::rank_programs(const Start& order) const {
  std::vector<RankProgram> ranks;
  for (const auto& rank : order.ranks) {
    auto& program = ranks.emplace_back(RankProgram{rank.rank, found_.programs.at(rank.role)}).program;
    auto defaults = order.defaults;
    if (found_.roles_with_nccl_interface.contains(rank.role)) defaults.erase(kNcclInterfaceVariable);
    program.environment = overlaid(overlaid(program.environment, order.variables, defaults), rank.variables, {});
    program.environment[kRankVariable] = std::to_string(rank.rank);
    if (!found_.ras_address.empty()) program.environment["NCCL_RAS_ADDR"] = found_.ras_address;
    for (auto& word : program.command) {
      const auto at = order.expands_macro ? word.find(kLocalRankMacro) : std::string::npos;
      if (at != std::string::npos) word.replace(at, kLocalRankMacro.size(), program.environment["LOCAL_RANK"]);
    }
  }
  return ranks;
}

void NodeSetup::reserve_master_port(int wanted) {
  for (int attempt = 0; attempt < (wanted != 0 ? 1 : 200) && !master_socket_; ++attempt) {
    ready_.master_port = wanted != 0 ? wanted : random_between(kLowestPort, kHighestPort);
    // The port is free for some seconds before rank 0 listens. This socket keeps our other runs from picking it then.
    master_claim_ = listen_unix(strf("@rankwatch-port-{}", ready_.master_port));
    if (master_claim_) master_socket_ = listen_tcp(ready_.master_port);
  }
  // It stays bound, and takes no connection: a rank on a quicker node would take it for rank 0's, and then be reset.
  if (master_socket_) ::shutdown(master_socket_.get(), SHUT_RD);
  if (!master_socket_) {
    ready_.failure = {.what = strf("cannot use the master port {}: {}", ready_.master_port, errno_text()),
                      .hint = "leave the port unstated, and a free one is picked",
                      .port_in_use = true};
  }
}

// Each run gets its own port for NCCL's RAS. On the default port, another job of the node could answer our query.
void NodeSetup::reserve_ras_port() {
  for (int attempt = 0; attempt < 50; ++attempt) {
    const int port = random_between(kHighestPort + 1000, kHighestPort + 3000);
    ras_claim_ = listen_unix(strf("@rankwatch-port-{}", port));
    if (!ras_claim_ || !listen_tcp(port)) continue;
    found_.ras_address = strf("127.0.0.1:{}", port);
    return;
  }
}

void NodeSetup::count_gpus() {
  const auto& environment = rank_program_.environment;
  const auto lists = found_.amd_gpus > 0
                         ? Strings{"HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"}
                         : Strings{"CUDA_VISIBLE_DEVICES"};
  const auto list =
      std::find_if(lists.begin(), lists.end(), [&](const std::string& name) { return environment.contains(name); });
  if (list == lists.end() && found_.amd_gpus == 0 && !gpu_tool_.command.empty()) {
    ask_gpu_tool(false);
    return;
  }
  if (list == lists.end()) ready_.gpus = found_.amd_gpus;
  // CUDA ignores the list from its first invalid entry on.
  for (const auto& entry : split(list != lists.end() ? environment.at(*list) : "", ", ")) {
    if (!parse_number<unsigned>(entry) && !starts_with_any(entry, {"GPU-", "MIG-"})) break;
    ++ready_.gpus;
  }
  send_(ready_);
}

void NodeSetup::ask_gpu_tool(bool for_xml) {
  auto query = gpu_tool_;
  query.command = for_xml ? Strings{query.command.front(), "-q", "-x"} : Strings{query.command.front(), "-L"};
  gpu_query_.run(query, false, kGpuCountDeadline, [this, for_xml](const CommandResult& result) {
    ready_.gpus = count_lines(result.output, for_xml ? "<gpu id=" : "GPU ");
    if (ready_.gpus == 0 && !for_xml && !result.problem.starts_with("did not answer")) {
      ask_gpu_tool(true);
      return;
    }
    if (ready_.gpus == 0 && !result.problem.empty()) {
      send_(Observed{Warning{strf("nvidia-smi {}, so it gets one rank; state the number with -N", result.problem)}});
    }
    send_(ready_);
  });
}

}  // namespace rankwatch
