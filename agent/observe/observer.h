// Answers the coordinator's looks: stacks, flight recorders, GPUs, bursts, and what software the ranks run with.
#pragma once

#include "agent/core/node_setup.h"
#include "agent/gpu/gpu_taker.h"
#include "agent/gpu/health_watch.h"
#include "agent/observe/inrank_link.h"
#include "agent/observe/stack_taker.h"

namespace rankwatch {

class Looks {
 public:
  Looks(EventLoop& loop, Children& children, const std::string& bundle, NodeSetup& setup, InrankLink& inrank,
        const std::function<LocalJob()>& job, std::function<void(Reply)> send);

  void take(const Look& order);
  void take_burst();
  void ask_ras(const AskRas& order);
  void watch_health(Millis interval);
  void note_installed_software();
  void stop();

 private:
  void note_inventory(std::function<Inventory()> take);
  void add_to_gpu_state(int snapshot, const GpuState* state);

  EventLoop& loop_;
  Children& children_;
  std::string bundle_;
  NodeSetup& setup_;
  InrankLink& inrank_;
  std::function<LocalJob()> job_;
  std::function<void(Reply)> send_;
  StackTaker stacks_;
  StackTaker bursts_;
  GpuTaker gpus_;
  std::optional<HealthWatch> health_;
  std::map<int, GpuState> gpu_states_;
  std::map<std::string, Environment> inventories_;
  unsigned bursts_taken_ = 0;
  bool noting_ = false;
};

}  // namespace rankwatch
