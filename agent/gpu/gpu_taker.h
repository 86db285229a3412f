// Saves what nvidia-smi says, under a deadline. A missing or hanging tool is an answer too.
#pragma once

#include "common/base/bounded_command.h"
#include "common/records/records.h"

namespace rankwatch {

class GpuTaker {
 public:
  GpuTaker(EventLoop& loop, Children& children, std::function<void(const GpuState&)> on_state)
      : table_{loop, children}, xml_{loop, children}, on_state_{std::move(on_state)} {}

  // `tool` has the path of nvidia-smi as its command, or no command if there is none.
  void take(const Program& tool, int snapshot, Millis deadline);

 private:
  void on_result(std::string GpuState::*part, const CommandResult& result);

  BoundedCommand table_;
  BoundedCommand xml_;
  std::function<void(const GpuState&)> on_state_;
  std::vector<int> snapshots_;  // those that the running calls will answer
  int awaited_ = 0;
  GpuState state_;
};

}  // namespace rankwatch
