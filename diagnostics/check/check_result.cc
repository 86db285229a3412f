#include "diagnostics/check/check_result.h"

#include <algorithm>

#include "common/base/strf.h"
#include "diagnostics/knowledge/xids.h"
#include "diagnostics/verdict/wording/names.h"

namespace rankwatch {
namespace {

constexpr Millis kWorstClock = 5s;  // logs no longer line up, and Munge and Kerberos begin to refuse
constexpr std::int64_t kLeastSharedMib = 512;
constexpr std::int64_t kLeastDiskMib = 256;
constexpr std::int64_t kLeastLockedBytes = std::int64_t{1} << 30;
constexpr int kLeastOpenFiles = 1024;
constexpr int kOccupiedMib = 1024;
constexpr double kSlowGpu = 0.8;  // of the median of its kind

bool is_in_use(const Gpu& gpu) { return !gpu.processes.empty() && gpu.memory_used_mib > kOccupiedMib; }

void judge_rooms(NodeResult& node, const std::vector<Room>& rooms) {
  for (const auto& [path, free_mib] : rooms) {
    if (free_mib < 0) {
      (path == "/dev/shm" ? node.problems : node.notes).push_back(strf("there is no {}", path));
    } else if (path == "/dev/shm" && free_mib < kLeastSharedMib) {
      node.problems.push_back(
          strf("/dev/shm has {} MiB free, too little for NCCL and data loaders; in Docker, use --shm-size", free_mib));
    } else if (free_mib < kLeastDiskMib) {
      node.problems.push_back(strf("{} has only {} MiB free", path, free_mib));
    }
  }
}

void judge_limits(NodeResult& node) {
  const auto limit = [&](const char* name) {
    return parse_number<std::int64_t>(variable_of(node.facts, name)).value_or(INT64_MAX);
  };
  const bool has_rdma =
      std::any_of(node.health.ports.begin(), node.health.ports.end(), [](const RdmaPort& port) { return port.active; });
  if (has_rdma && limit("limit on locked memory") < kLeastLockedBytes)
    node.problems.push_back(strf("only {} KiB of memory may be locked, and RDMA needs `ulimit -l unlimited`",
                                 limit("limit on locked memory") >> 10));
  if (limit("limit on open files") < kLeastOpenFiles)
    node.problems.push_back(strf("only {} files may be open; raise `ulimit -n`", limit("limit on open files")));
  if (limit("limit on address space") != INT64_MAX && !node.health.state.gpus.empty())
    node.problems.emplace_back("the address space is limited, and CUDA needs `ulimit -v unlimited`");
}

std::string name_hosts(Strings hosts) {
  const auto count = hosts.size();
  hosts.resize(std::min<std::size_t>(count, 4));
  return join(hosts, ", ") + (count > hosts.size() ? strf(" and {} more", count - hosts.size()) : "");
}

void compare_facts(CheckResult& outcome) {
  std::set<std::string> names;
  for (const auto& node : outcome.nodes) {
    for (const auto& [name, value] : node.facts) names.insert(name);
  }
  Strings packages;
  for (const auto& name : names) {
    std::map<std::string, Strings> hosts;
    for (const auto& node : outcome.nodes) {
      if (!node.facts.empty()) hosts[variable_of(node.facts, name)].push_back(node.host);
    }
    if (hosts.size() < 2) continue;
    Strings sides;
    for (const auto& [value, some] : hosts)
      sides.push_back(strf("{} on {}", value.empty() ? "absent" : printable(value), name_hosts(some)));
    const auto line = strf("{} differs: {}", printable(name), join(sides, "; "));
    if (is_one_of(name, {"driver", "library libnccl", "package torch", "GPUs"})) {
      outcome.problems.push_back(line);
    } else if (name.starts_with("package ")) {
      packages.push_back(printable(name.substr(8)));
    } else {
      outcome.notes.push_back(line);
    }
  }
  if (!packages.empty())
    outcome.notes.push_back("these Python packages differ: " + shortened(join(packages, ", "), 200));
}

void compare_speeds(CheckResult& outcome) {
  std::map<std::string, std::vector<double>> speeds;
  for (const auto& node : outcome.nodes) {
    for (const auto& test : node.tests) speeds[test.name].push_back(test.gigaflops);
  }
  for (auto& [name, values] : speeds) std::sort(values.begin(), values.end());
  for (auto& node : outcome.nodes) {
    for (std::size_t index = 0; index < node.tests.size(); ++index) {
      const auto& test = node.tests[index];
      const double median = speeds[test.name][speeds[test.name].size() / 2];
      if (test.gigaflops > 0 && test.gigaflops < kSlowGpu * median) {
        node.problems.push_back(
            strf("GPU {} ({}) multiplies at {:.0f}% of the speed of its like; check its cooling and power limit", index,
                 test.uuid, 100 * test.gigaflops / median));
      }
    }
  }
}

}  // namespace

std::size_t CheckResult::problem_count() const {
  auto count = problems.size();
  for (const auto& node : nodes) count += node.problems.size();
  return count;
}

void judge_clock(NodeResult& node, Millis read, Millis asked, Millis answered) {
  node.clock_offset = read - std::clamp(read, asked, std::max(asked, answered));
  const auto error = std::chrono::abs(*node.clock_offset);
  if (error < 1s) return;
  (error >= kWorstClock ? node.problems : node.notes)
      .push_back(strf("its clock is {} {} this machine's; check NTP on both", format_duration(error),
                      read > asked ? "ahead of" : "behind"));
}

void judge_node(NodeResult& node, const CheckAnswer& findings, bool has_peers) {
  if (!findings.failure.empty()) node.problems.push_back("looking at its files and names failed: " + findings.failure);
  node.facts.insert(findings.facts.begin(), findings.facts.end());
  const auto& own = findings.own_addresses;
  if (has_peers && !own.empty() &&
      std::all_of(own.begin(), own.end(), [](const auto& one) { return one.starts_with("127.") || one == "::1"; })) {
    node.problems.push_back(
        strf("its name {} resolves to loopback ({}), so programs that publish it cannot be reached; correct /etc/hosts",
             printable(findings.own_name), own.front()));
  }
  if (own.empty() && findings.failure.empty())
    node.notes.push_back(strf("it cannot resolve its own name, {}", printable(findings.own_name)));
  if (!findings.unresolved.empty()) node.notes.push_back("it cannot resolve " + name_hosts(findings.unresolved));
  judge_rooms(node, findings.rooms);
  judge_limits(node);
  std::map<std::string, Strings> pids;
  for (const auto& leftover : findings.leftovers) pids[leftover.run].push_back(std::to_string(leftover.pid));
  for (const auto& [run, some] : pids)
    node.problems.push_back(
        strf("run {} is dead, and has left processes; end them there with `kill {}`", printable(run), join(some, " ")));
  if (findings.stale_segments > 0)
    node.notes.push_back(
        strf("{} of dead jobs fill /dev/shm; remove /dev/shm/nccl-*", counted(findings.stale_segments, "file")));
  node.xids = findings.xids;
  for (const auto& xid : findings.xids) {
    const auto& meaning = meaning_of(xid);
    if (meaning.blame == Blame::hardware)
      node.notes.push_back(strf("since the node started, GPU {} has reported {}. If it has not been reset since: {}",
                                xid.pci, describe(xid), meaning.action));
  }
}

void judge_health(NodeResult& node, const Health& health) {
  node.health = health;
  if (!health.problem.empty()) node.problems.push_back(health.problem);
  if (!health.state.driver_version.empty()) node.facts["driver"] = health.state.driver_version;
  const auto& gpus = health.state.gpus;
  if (!gpus.empty()) node.facts["GPUs"] = std::to_string(gpus.size());
  int most_links = 0;
  for (const auto& gpu : gpus) most_links = std::max(most_links, gpu.nvlinks_up.value_or(0));
  for (std::size_t index = 0; index < gpus.size(); ++index) {
    const auto& gpu = gpus[index];
    // One error on an NVLink, ever, is no fault, and some machines give all their GPUs a narrower link than they can
    // use.
    auto serious = gpu;
    const bool is_narrower = std::any_of(gpus.begin(), gpus.end(), [&](const Gpu& other) {
      return other.name == gpu.name && other.pcie_width > gpu.pcie_width;
    });
    if (!is_narrower) serious.pcie_width.reset();
    serious.nvlink_errors.reset();
    auto problems = problems_of(serious);
    for (const auto& remark : problems_of(gpu)) {
      if (std::count(problems.begin(), problems.end(), remark) == 0)
        node.notes.push_back(strf("GPU {}: {}", index, remark));
    }
    if (gpu.nvlinks_up && gpu.nvlinks_up < most_links)
      problems.push_back(strf("only {} of {} NVLinks are up", *gpu.nvlinks_up, most_links));
    if (is_in_use(gpu)) {
      const auto& process = gpu.processes.front();
      problems.push_back(
          strf("{} MiB are in use, by process {} ({})", *gpu.memory_used_mib, process.pid, printable(process.command)));
    }
    if (!problems.empty()) node.problems.push_back(strf("GPU {}: {}", index, join(problems, ", ")));
  }
  for (const auto& port : health.ports) {
    const auto errors = name_faults(faults_between(RdmaPort{.active = port.active}, port));
    if (!port.active) node.notes.push_back(strf("RDMA port {} is down", port.name));
    if (!errors.empty())
      node.notes.push_back(strf("RDMA port {} has counted errors since it started: {}", port.name, join(errors, ", ")));
  }
}

void judge_gpu_tests(NodeResult& node, const CheckAnswer& findings) {
  node.tests = findings.tests;
  if (!findings.failure.empty()) node.problems.push_back("the GPU test failed: " + findings.failure);
  if (!findings.skipped.empty() && (!node.health.state.gpus.empty() || contains(findings.skipped, "Toolkit")))
    node.notes.push_back("its GPUs were not tested: " + findings.skipped);
  for (std::size_t index = 0; index < node.tests.size(); ++index) {
    const auto& test = node.tests[index];
    const auto add = [&](const std::string& what) {
      node.problems.push_back(strf("GPU {} ({}) {}; take it out of service", index, test.uuid, what));
    };
    if (!test.failure.empty())
      node.problems.push_back(strf("GPU {} ({}) could not be tested: {}", index, test.uuid, test.failure));
    if (test.wrong_words > 0)
      add(strf("read back {} wrong from {} MiB of memory", counted(test.wrong_words, "word"), test.tested_bytes >> 20));
    if (test.wrong_products > 0) add(strf("got {} of a matrix product wrong", counted(test.wrong_products, "element")));
  }
}

void judge_pairs(CheckResult& outcome, const Narrowing& narrowing, const std::string& test) {
  const auto described = [&](const PairResult& result) {
    return result.failure.empty() ? strf("reaches {}, where others reach {}", format_bandwidth(result.bytes_per_second),
                                         format_bandwidth(narrowing.usual_rate()))
                                  : "fails: " + result.failure;
  };
  for (const Node node : narrowing.culprits()) {
    Strings partners;
    const PairResult* last = nullptr;
    for (const auto& result : narrowing.results()) {
      if (result.first != node && result.second != node) continue;
      partners.push_back(outcome.nodes[result.first + result.second - node].host);
      last = &result;
    }
    outcome.nodes[node].problems.push_back(
        strf("with every partner ({}), {} {}", name_hosts(partners), test, described(*last)));
  }
  for (const auto& result : narrowing.bad_pairs())
    outcome.problems.push_back(strf("between {} and {}, {} {}", outcome.nodes[result.first].host,
                                    outcome.nodes[result.second].host, test, described(result)));
}

void compare_nodes(CheckResult& outcome) {
  compare_facts(outcome);
  compare_speeds(outcome);
}

bool is_occupied(const Health& health) {
  return std::any_of(health.state.gpus.begin(), health.state.gpus.end(), is_in_use);
}

std::string format_bandwidth(double bytes_per_second) {
  const double megabits = bytes_per_second * 8e-6;
  return megabits >= 1000 ? strf("{:.1f} Gbit/s", megabits / 1000) : strf("{:.0f} Mbit/s", megabits);
}

}  // namespace rankwatch
