// GPUs, ports, links and nodes.
#include "diagnostics/knowledge/xids.h"
#include "diagnostics/verdict/wording/wording.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostCited = 4;

// "GPU 1 (0000:11:00) on n2"
std::string name_gpu(const Subject& subject, const details::GpuPlace& gpu) {
  const auto host = subject.layout().host_of(gpu.node);
  const auto name = gpu.index ? strf("{}{}", *gpu.index, gpu.pci.empty() ? "" : strf(" ({})", gpu.pci)) : gpu.pci;
  return strf("GPU {}{}", name, host.empty() ? "" : " on " + host);
}

// For a fault that is not the verdict: when it came, and why it is not.
std::string as_context(const Subject& subject, const std::string& what) {
  const auto& finding = subject.finding;
  const auto when = finding.time ? strf(" at {} into the run", format_duration(*finding.time)) : "";
  if (finding.was_survived) return what + when + ", and the job went on";
  return what + when + (finding.is_unrelated ? "; no rank uses that GPU" : "");
}

Wording word_gpu_fault(const Subject& subject, const std::string& what, const std::string& action) {
  if (!subject.is_verdict()) return {.summary = strf("{}. {}", as_context(subject, what), action)};
  const auto& finding = subject.finding;
  Wording wording{
      .summary = what + (finding.own_ranks.empty() ? "" : "; it runs " + name_ranks(finding.own_ranks)),
      .advice = finding.cause == Cause::gpu_fault && finding.time ? advice("hardware-at-fault", action) : action};
  if (finding.line.place) wording.evidence = {subject.name_line(*finding.line.place)};
  return wording;
}

std::string name_holder(const details::MemoryHolders::Holder& holder) {
  const auto& process = holder.process;
  if (!holder.ranks.empty()) return name_ranks(holder.ranks);
  if (process.command.empty()) return strf("process {}", process.pid);
  return strf("process {} ({}), which is not of this job,", process.pid, printable(process.command));
}

std::string launchers_host(const JobModel& model) {
  return printable(model.run.resumed_on.empty() ? model.manifest.launcher_host : model.run.resumed_on);
}

}  // namespace

Wording word(const Subject& subject, const details::GpuXid& values) {
  return word_gpu_fault(subject, strf("{} reported {}", name_gpu(subject, values.gpu), describe(*values.xid)),
                        meaning_of(*values.xid).action);
}

Wording word(const Subject& subject, const details::FailedGpu& values) {
  const auto what = strf("{} {}: {}", name_gpu(subject, values.gpu),
                         subject.is_verdict() ? "has failed" : "had a fault", join(name_faults(values.faults), ", "));
  return word_gpu_fault(subject, what, advice("reset-failed-gpu"));
}

Wording word(const Subject& subject, const details::HungDriver& values) {
  const auto what =
      strf("the GPU driver on {} hangs: {}", name_hosts(subject.layout(), subject.finding.nodes), values.problem);
  return word_gpu_fault(subject, what, advice("reboot-for-driver"));
}

Wording word(const Subject& /*subject*/, const details::ListedProblems& values) {
  Wording wording{.summary = strf("nvidia-smi shows problems in {}", counted(values.gpus.size(), "GPU")),
                  .advice = advice("reset-or-cool-gpu")};
  for (const auto& [index, gpu] : values.gpus)
    wording.evidence.push_back(strf("GPU {}: {}", index, join(problems_of(*gpu), ", ")));
  return wording;
}

Wording word(const Subject& subject, const details::MemoryHolders& values) {
  Strings holders;
  for (const auto& holder : values.holders) {
    const auto& mib = holder.process.memory_mib;
    holders.push_back(strf("{} holds {} MiB", name_holder(holder), mib ? std::to_string(*mib) : "?"));
  }
  Wording wording{
      .summary = strf("of the {} MiB of {}, {}", values.total_mib, name_gpu(subject, values.gpu), join(holders, "; "))};
  if (!values.intruder) return wording;
  wording.improves_advice = subject.verdict.cause == Cause::gpu_oom;
  wording.advice = values.intruder->ranks.empty() ? advice("end-other-job", values.intruder->process.pid,
                                                           subject.layout().host_of(values.gpu.node))
                                                  : advice("select-own-gpu");
  return wording;
}

Wording word(const Subject& subject, const details::Port& values) {
  const auto what = strf("RDMA port {} on {}: {}", values.name, name_hosts(subject.layout(), subject.finding.nodes),
                         join(name_faults(values.faults), ", "));
  return {.summary = subject.is_verdict() ? what : as_context(subject, what), .advice = advice("check-port")};
}

Wording word(const Subject& subject, const details::BrokenLink& values) {
  const auto& layout = subject.layout();
  const auto& nodes = subject.finding.nodes;
  Wording wording{.advice = advice("check-links")};
  for (const auto& [from, to, ranks] : values.pairs) {
    if (wording.evidence.size() == kMostCited) break;
    wording.evidence.push_back(ranks.empty() ? strf("the agent on {} could not connect to the one on {}",
                                                    layout.host_of(from), layout.host_of(to))
                                             : "TCP gets no acknowledgement between " + name_ranks(ranks));
  }
  wording.evidence.emplace_back("their agents still answer the launcher");
  if (nodes.size() == 1) {
    auto others = values.all_nodes;
    others.erase(*nodes.begin());
    wording.summary = strf("{} is cut off from {}", name_hosts(layout, nodes), name_hosts(layout, others));
  } else if (values.pairs.size() == 1) {
    wording.summary =
        strf("{} and {} cannot reach each other", layout.host_of(*nodes.begin()), layout.host_of(*nodes.rbegin()));
  } else {
    wording.summary =
        strf("{} pairs of nodes cannot reach each other, among {}", values.pairs.size(), name_hosts(layout, nodes));
  }
  return wording;
}

Wording word(const Subject& subject, const details::LostNode& values) {
  const auto& finding = subject.finding;
  return {.summary = strf("{} {} lost: {}", name_hosts(subject.layout(), finding.nodes),
                          finding.nodes.size() == 1 ? "is" : "are",
                          values.why.empty() ? "it fell silent, and then other ranks failed" : values.why),
          .evidence = {"it ran " + name_ranks(finding.ranks)},
          .advice = advice("check-node")};
}

Wording word(const Subject& subject, const details::LauncherStoodStill& /*values*/) {
  const auto& model = subject.model();
  return {.summary = strf("rankwatch on {} did not answer for {}, so the nodes ended their ranks",
                          launchers_host(model), format_duration(model.policy().node_timeout)),
          .evidence = {"the nodes still reached it afterwards, so it was probably suspended or could not run"},
          .advice = advice("keep-launcher-running")};
}

Wording word(const Subject& subject, const details::LauncherCutOff& /*values*/) {
  const auto& manifest = subject.model().manifest;
  return {.summary =
              strf("all {} nodes fell silent at the same moment, so the launcher's machine, {}, was probably cut off",
                   manifest.nodes.size(), launchers_host(subject.model())),
          .evidence = {strf("no node was heard for {}, after which each ends its own ranks",
                            format_duration(manifest.policy.node_timeout))},
          .advice = advice("check-launchers-network")};
}

Wording word(const Subject& subject, const details::NoCoordinator& /*values*/) {
  return {.summary = strf("no coordinator has recorded anything since {} into the run",
                          format_duration(*subject.model().run.unwatched_since))};
}

Wording word(const Subject& subject, const details::NotResumed& /*values*/) {
  const auto& model = subject.model();
  return {
      .summary = strf("the coordinator was lost, and the run was not resumed within {}, so every node gave the job up",
                      format_duration(model.policy().node_timeout)),
      .evidence = {strf("its last record is from {} into the run", format_duration(*model.run.unwatched_since)),
                   "ranks that had not ended by themselves were ended; how each ended is not known"},
      .advice = advice("keep-running")};
}

Wording word(const Subject& subject, const details::SilentNodes& /*values*/) {
  const auto& nodes = subject.model().run.silent;
  return {.summary = name_hosts(subject.layout(), nodes) + (nodes.size() == 1 ? " does not answer" : " do not answer")};
}

}  // namespace rankwatch
