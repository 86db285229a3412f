// A GPU's driver has reported an error.
#include <algorithm>

#include "diagnostics/knowledge/xids.h"
#include "diagnostics/model/survival.h"
#include "diagnostics/rules/device/gpu_finding.h"
#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::xid(const Situation& situation) {
  const auto& model = situation.model;
  Findings findings;
  for (const auto& [seen, place] : model.devices.xids) {
    const auto& xid = seen.event;
    const auto blame = meaning_of(xid).blame;
    if (blame == Blame::consequence || (blame == Blame::notice && place)) continue;
    const auto gpus = gpus_of(situation, seen.node);
    const auto gpu =
        std::find_if(gpus.begin(), gpus.end(), [&](const Gpu& one) { return short_pci(one.pci) == xid.pci; });
    const details::GpuPlace where{
        seen.node, gpu != gpus.end() ? std::optional<std::size_t>{gpu - gpus.begin()} : std::nullopt, xid.pci};
    auto& finding = findings.emplace_back(gpu_finding(situation, where, seen.time));
    finding.line = {xid.line, place};
    finding.cites = {place ? Citation{.type = PrintedXid::kType, .line = place} : cite(seen)};
    finding.details = details::GpuXid{where, &xid};
    if (blame != Blame::hardware) {
      finding.cause = blame == Blame::application ? Cause::cuda_error : Cause::none;
      finding.weight = blame == Blame::application ? kWeightOfMention + 1 : 0;
      finding.confidence = Confidence::possible;
    }
    if (!place) continue;
    // A kernel's log goes back to the boot. Its Xid is the cause by itself only if no log shows how the job ended.
    const bool has_finished = success_in(model) != nullptr && situation.errors.empty();
    if (!has_finished && (situation.errors.empty() || blame == Blame::application)) finding.role = FindingRole::cause;
  }
  return findings;
}

}  // namespace rankwatch
