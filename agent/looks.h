// Answers the coordinator's looks: stacks, flight recorders, GPUs, bursts, and what software the ranks run with.
#pragma once

#include "agent/gpu_taker.h"
#include "agent/inrank_link.h"
#include "agent/node_setup.h"
#include "agent/stack_taker.h"

namespace rankwatch {

class Looks {
 public:
  Looks(EventLoop& loop, Children& children, const std::string& bundle, NodeSetup& setup, InrankLink& inrank,
        const std::function<LocalJob()>& job, std::function<void(Reply)> send);

  void take(const Look& order);
  void take_burst();
  void note_installed_software();
  void stop();

 private:
  void note_inventory(std::function<Inventory()> take);

  EventLoop& loop_;
  NodeSetup& setup_;
  InrankLink& inrank_;
  std::function<LocalJob()> job_;
  std::function<void(Reply)> send_;
  StackTaker stacks_;
  StackTaker bursts_;
  GpuTaker gpus_;
  std::map<std::string, Environment> inventories_;
  bool noting_ = false;
};

}  // namespace rankwatch
