#include "diagnostics/verdict/wording/names.h"

#include <algorithm>
#include <array>
#include <ctime>

#include "common/base/strf.h"
#include "diagnostics/model/job_model.h"

namespace rankwatch {
namespace {

constexpr std::size_t kNamedHosts = 4;

}  // namespace

std::string name_hosts(const JobLayout& layout, const std::set<Node>& nodes) {
  // Several copies of `watch` may run on one host.
  Strings names;
  std::set<std::string> hosts;
  for (const Node node : nodes) {
    if (hosts.insert(layout.host_of(node)).second && names.size() < kNamedHosts) names.push_back(layout.host_of(node));
  }
  return join(names, ", ") + (hosts.size() > names.size() ? strf(" and {} more", hosts.size() - names.size()) : "");
}

std::string name_ranks_and_hosts(const JobLayout& layout, const RankSet& ranks) {
  const auto* role = ranks.empty() ? nullptr : layout.role_of(*ranks.begin());
  const bool is_named =
      role != nullptr && !role->name.empty() &&
      std::all_of(ranks.begin(), ranks.end(), [&](Rank rank) { return layout.role_of(rank) == role; });
  auto nodes = layout.nodes_of(ranks);
  std::erase_if(nodes, [&](Node node) { return layout.host_of(node).empty(); });
  return strf("{}{}{}", name_ranks(ranks), is_named ? strf(" ({})", printable(role->name)) : "",
              nodes.empty() ? "" : " on " + name_hosts(layout, nodes));
}

std::string name_moment(const JobModel& model, Millis time) {
  auto relative =
      strf("{} {}", format_duration(time), model.manifest.is_attached() ? "after rankwatch attached" : "into the run");
  std::tm parts{};
  if (::strptime(model.manifest.started_at.c_str(), "%FT%TZ", &parts) == nullptr) return relative;
  const std::time_t clock = ::timegm(&parts) + std::chrono::round<std::chrono::seconds>(time).count();
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), time < 12h ? "%T" : "%F %T", ::gmtime_r(&clock, &parts));
  return strf("{} UTC ({})", text.data(), relative);
}

std::string name_call(const AwaitedCall& call) {
  if (!call.locked_file.empty()) return "the lock on " + printable(call.locked_file);
  if (call.sequence == 0) return call.name.empty() ? "a collective" : call.name;
  return strf("{} #{}{}", call.name.empty() ? "collective" : call.name, call.sequence,
              call.group.empty() ? "" : (call.group.starts_with("communicator") ? " of " : " of group ") + call.group);
}

Strings name_faults(const GpuFaults& faults) {
  Strings names;
  if (faults.lost) names.emplace_back("the driver has lost it");
  if (faults.ecc_errors > 0) names.push_back(counted(faults.ecc_errors, "uncorrected ECC error"));
  if (faults.remap_failed) names.emplace_back("row remapping failed");
  if (!faults.recovery_action.empty()) names.push_back("the driver asks for: " + faults.recovery_action);
  if (faults.nvlinks_down > 0) names.push_back(counted(faults.nvlinks_down, "NVLink") + " went down");
  return names;
}

Strings name_faults(const PortFaults& faults) {
  Strings names;
  if (faults.went_down) names.emplace_back("went down");
  for (const auto& [counter, rise] : faults.rises) names.push_back(strf("{} +{}", counter, rise));
  return names;
}

Strings problems_of(const Gpu& gpu) {
  auto problems = name_faults(faults_of(gpu));
  if (gpu.remap_pending.value_or(false)) problems.emplace_back("a bad row of memory awaits a reset");
  if (gpu.retirement_pending.value_or(false)) problems.emplace_back("a bad page of memory awaits a reset");
  for (const auto& reason : gpu.clock_reasons) {
    if (reason.ends_with("_slowdown")) problems.push_back(reason);
  }
  // A GPU that idles may narrow its link to save power.
  if (gpu.pcie_width && gpu.pcie_width < gpu.pcie_max_width && (gpu.utilization_percent > 0 || gpu.ecc_uncorrected))
    problems.push_back(strf("its PCIe link is x{} of x{}", *gpu.pcie_width, *gpu.pcie_max_width));
  if (gpu.nvlink_errors > 0) problems.push_back(counted(*gpu.nvlink_errors, "NVLink error"));
  if (gpu.shows_error) problems.emplace_back("nvidia-smi shows ERR!");
  return problems;
}

}  // namespace rankwatch
