#include "agent/core/teardown.h"

#include "common/base/strf.h"

namespace rankwatch {

void Teardown::start(Millis grace, Millis delay) {
  sweep_.emplace(find_, grace, delay);
  steps_ = loop_.every(Sweep::kInterval, [this] { step(); });
  step();
}

void Teardown::shorten_grace(Millis grace) {
  if (sweep_) sweep_->shorten_grace(grace);
}

void Teardown::step() {
  if (!sweep_->step()) return;
  steps_.reset();
  std::vector<Warning> warnings;
  warnings.reserve(sweep_->survivors().size());
  for (const auto& process : sweep_->survivors()) {
    warnings.push_back({strf("process {} ({}) outlived SIGKILL in state {}: the node may need a restart", process.pid,
                             process.name, process.state)});
  }
  on_ended_(warnings);
}

}  // namespace rankwatch
