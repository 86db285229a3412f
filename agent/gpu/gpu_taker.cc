#include "agent/gpu/gpu_taker.h"

#include <utility>

namespace rankwatch {

void GpuTaker::take(const Program& tool, int snapshot, Millis deadline) {
  if (tool.command.empty()) {
    on_state_(GpuState{.snapshot = snapshot, .problem = "nvidia-smi was not found"});
    return;
  }
  snapshots_.push_back(snapshot);
  if (awaited_ > 0) return;
  awaited_ = 2;
  state_ = {};
  auto query = tool;
  query.command.insert(query.command.end(), {"-q", "-x"});
  table_.run(tool, true, deadline, [this](const CommandResult& result) { on_result(&GpuState::table, result); });
  xml_.run(query, false, deadline, [this](const CommandResult& result) { on_result(&GpuState::xml, result); });
}

void GpuTaker::on_result(std::string GpuState::*part, const CommandResult& result) {
  state_.*part = result.output;
  if (!result.problem.empty()) state_.problem = "nvidia-smi " + result.problem;
  if (--awaited_ > 0) return;
  for (const int snapshot : std::exchange(snapshots_, {})) {
    state_.snapshot = snapshot;
    on_state_(state_);
  }
}

}  // namespace rankwatch
