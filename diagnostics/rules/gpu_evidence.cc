#include "diagnostics/rules/gpu_evidence.h"

#include <algorithm>
#include <utility>

#include "common/base/strf.h"
#include "diagnostics/knowledge/xids.h"
#include "diagnostics/model/gpu_problems.h"

namespace rankwatch {
namespace {

constexpr Millis kLeadTime = 2min;  // a job that moved on for longer than this has survived the Xid
constexpr std::size_t kMostCited = 4;

struct Fault {
  Node node = 0;
  RankSet users;  // empty where it is not known which rank uses which GPU
  std::string what;
  std::string action;
  std::string line;
  bool is_of_driver = false;
};

class GpuJudge {
 public:
  GpuJudge(const JobModel& model, Verdict verdict) : model_{model}, verdict_{std::move(verdict)} {}

  Verdict verdict() {
    std::set<Node> nodes;
    for (const auto& [node, health] : model_.health) nodes.insert(node);
    for (const auto& xid : model_.xids) nodes.insert(xid.node);
    for (const Node node : nodes) find_faults(node);
    const auto cause =
        std::find_if(faults_.begin(), faults_.end(), [this](const Fault& fault) { return explains(fault); });
    if (cause != faults_.end()) blame(*cause);
    for (auto fault = faults_.begin(); fault != faults_.end(); ++fault) {
      if (fault != cause) cite(fault->what);
    }
    if (verdict_.cause == Cause::gpu_oom) name_holders();
    if (verdict_.cause == Cause::hang || verdict_.cause == Cause::network) look_at_ports();
    return verdict_;
  }

 private:
  [[nodiscard]] std::vector<Gpu> gpus_on(Node node) const {
    return model_.gpus_on(node, model_.snapshot(verdict_.snapshot)).state.gpus;
  }

  [[nodiscard]] std::string name_gpu(Node node, std::size_t index, const Gpu& gpu) const {
    return strf("GPU {}{} on {}", index, gpu.pci.empty() ? "" : strf(" ({})", short_pci(gpu.pci)),
                model_.host_of(node));
  }

  void cite(const std::string& text) {
    if (++cited_ <= kMostCited) verdict_.evidence.push_back(text);
  }

  void find_faults(Node node) {
    const auto gpus = gpus_on(node);
    const bool is_mapped =
        std::any_of(gpus.begin(), gpus.end(), [&](const Gpu& gpu) { return !users_of(model_, node, gpu).empty(); });
    const auto add = [&](Fault fault, bool is_known_gpu) {
      if (is_mapped && is_known_gpu && fault.users.empty()) return cite(fault.what + "; no rank uses that GPU");
      faults_.push_back(std::move(fault));
    };
    const auto since = (verdict_.cause == Cause::hang ? model_.timelines.last_moved() : model_.now) - kLeadTime;
    for (const auto& seen : model_.xids) {
      if (seen.node != node) continue;
      const auto& xid = seen.event;
      const auto gpu =
          std::find_if(gpus.begin(), gpus.end(), [&](const Gpu& one) { return short_pci(one.pci) == xid.pci; });
      const auto where = gpu != gpus.end() ? name_gpu(node, gpu - gpus.begin(), *gpu)
                                           : strf("GPU {} on {}", xid.pci, model_.host_of(node));
      const auto meaning = meaning_of(xid);
      const auto what = strf("{} reported {}", where, describe(xid));
      if (meaning.blame == Blame::hardware && seen.time >= since && verdict_.cause != Cause::none) {
        add({node, gpu != gpus.end() ? users_of(model_, node, *gpu) : RankSet{}, what, std::string{meaning.action},
             xid.line},
            gpu != gpus.end());
      } else if (meaning.blame != Blame::consequence) {
        cite(strf("{} at {} into the run. {}", what, format_duration(seen.time), meaning.action));
      }
    }
    if (!model_.health.contains(node)) return;
    const auto& [first, latest] = model_.health.at(node);
    for (std::size_t index = 0; index < gpus.size(); ++index) {
      const auto faults =
          faults_since(index < first.state.gpus.size() ? first.state.gpus[index] : gpus[index], gpus[index]);
      if (faults.empty()) continue;
      add({node, users_of(model_, node, gpus[index]),
           strf("{} has failed: {}", name_gpu(node, index, gpus[index]), join(faults, ", ")),
           "Drain the node, and reset the GPU or reboot. `dmesg | grep Xid` there gives the driver's account."},
          true);
    }
    if (latest.driver_hung) {
      faults_.push_back({.node = node,
                         .what = strf("the GPU driver on {} hangs: {}", model_.host_of(node), latest.problem),
                         .action = "Drain and reboot the node. `dmesg | grep Xid` there gives the driver's account.",
                         .is_of_driver = true});
    }
  }

  [[nodiscard]] bool is_in_driver(Rank rank) const {
    const auto& polled = model_.timelines.of(rank).polled;
    return (polled &&
            (polled->wait == Wait::device || (polled->sleep && polled->sleep->path.starts_with("/dev/nvidia")))) ||
           std::any_of(verdict_.stack.begin(), verdict_.stack.end(),
                       [](const Frame& frame) { return contains(frame.module, "libcuda"); });
  }

  [[nodiscard]] bool explains(const Fault& fault) const {
    const auto ranks = fault.users.empty() ? model_.ranks_on(fault.node) : fault.users;
    const auto any = [&](const auto& test) { return std::any_of(ranks.begin(), ranks.end(), test); };
    const auto is_culprit = [&](Rank rank) { return verdict_.ranks.contains(rank); };
    const bool uses_gpu = !fault.users.empty() || any([&](Rank rank) { return model_.timelines.of(rank).has_cuda; });
    switch (verdict_.cause) {
      case Cause::cuda_error:
      case Cause::gpu_fault:
        return any(is_culprit) || (!fault.is_of_driver && uses_gpu) || verdict_.ranks.empty();
      case Cause::hang:
      case Cause::crash:
      case Cause::network:
      case Cause::unknown:
        if (verdict_.ranks.empty()) return uses_gpu;
        return any([&](Rank rank) { return is_culprit(rank) && (!fault.users.empty() || is_in_driver(rank)); });
      default:
        return false;
    }
  }

  void blame(const Fault& fault) {
    verdict_.evidence.insert(verdict_.evidence.begin(), "the job showed it like this: " + verdict_.summary);
    std::erase_if(verdict_.ranks, [&](Rank rank) { return model_.node_of(rank) != fault.node; });
    if (!fault.users.empty()) verdict_.ranks = fault.users;
    verdict_.nodes = {fault.node};
    verdict_.cause = Cause::gpu_fault;
    verdict_.confidence = fault.is_of_driver ? Confidence::possible : Confidence::likely;
    verdict_.summary = fault.what + (fault.users.empty() ? "" : strf("; it runs {}", name_ranks(fault.users)));
    verdict_.advice = "The job's code is not at fault. " + fault.action;
    if (!fault.line.empty()) verdict_.log_line = fault.line;
  }

  void name_holders() {
    const Rank rank = verdict_.ranks.empty() ? 0 : *verdict_.ranks.begin();
    const Node node = model_.node_of(rank);
    const auto gpus = gpus_on(node);
    const bool is_mapped = std::any_of(gpus.begin(), gpus.end(),
                                       [&](const Gpu& gpu) { return users_of(model_, node, gpu).contains(rank); });
    for (std::size_t index = 0; index < gpus.size(); ++index) {
      if (is_mapped && !users_of(model_, node, gpus[index]).contains(rank)) continue;
      Strings holders;
      std::optional<GpuProcess> intruder;
      for (const auto& process : gpus[index].processes) {
        const auto users = users_of(model_, node, {.processes = {process}});
        // Inside a container the driver may give pids that mean nothing here.
        const auto who = !users.empty()            ? name_ranks(users)
                         : process.command.empty() ? strf("process {}", process.pid)
                                                   : strf("process {} ({}), which is not of this job,", process.pid,
                                                          printable(process.command));
        holders.push_back(strf("{} holds {} MiB", who, process.memory_mib ? std::to_string(*process.memory_mib) : "?"));
        const bool is_other = users.empty() ? !process.command.empty() : !users.contains(rank);
        if (is_other && process.memory_mib > gpus[index].memory_total_mib.value_or(0) / 10) intruder = process;
      }
      if (holders.empty()) continue;
      cite(strf("of the {} MiB of {}, {}", gpus[index].memory_total_mib.value_or(0), name_gpu(node, index, gpus[index]),
                join(holders, "; ")));
      if (!intruder || !is_mapped) continue;
      verdict_.advice =
          users_of(model_, node, {.processes = {*intruder}}).empty()
              ? strf("Another job holds much of that GPU's memory. End process {} on {}, or use another GPU.",
                     intruder->pid, model_.host_of(node))
              : "Several ranks use that one GPU. Select each rank's GPU by LOCAL_RANK, and load checkpoints with "
                "map_location.";
    }
  }

  void look_at_ports() {
    for (const auto& [node, health] : model_.health) {
      for (const auto& port : health.latest.ports) {
        const auto& before = health.first.ports;
        const auto same =
            std::find_if(before.begin(), before.end(), [&](const RdmaPort& one) { return one.name == port.name; });
        const auto faults = same != before.end() ? faults_since(*same, port) : Strings{};
        if (faults.empty()) continue;
        const auto what = strf("RDMA port {} on {}: {}", port.name, model_.host_of(node), join(faults, ", "));
        if (!verdict_.ranks.empty() || !verdict_.nodes.empty() || !contains(what, "down")) {
          cite(what);
          continue;
        }
        verdict_.evidence.insert(verdict_.evidence.begin(),
                                 "the job showed it like this: " + std::exchange(verdict_.summary, what));
        verdict_.cause = Cause::network;
        verdict_.confidence = Confidence::likely;
        verdict_.nodes = {node};
        verdict_.advice = "Run without that node, and have the port's cable, transceiver and switch port checked.";
      }
    }
  }

  const JobModel& model_;
  Verdict verdict_;
  std::vector<Fault> faults_;
  std::size_t cited_ = 0;
};

}  // namespace

Verdict with_gpu_evidence(const JobModel& model, Verdict verdict) {
  return GpuJudge{model, std::move(verdict)}.verdict();
}

RankSet users_of(const JobModel& model, Node node, const Gpu& gpu) {
  RankSet users{gpu.ranks.begin(), gpu.ranks.end()};
  for (const auto& process : gpu.processes) {
    if (const auto rank = process.rank ? process.rank : model.rank_of(node, process.pid)) users.insert(*rank);
  }
  return users;
}

}  // namespace rankwatch
