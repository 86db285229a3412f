// Answers the coordinator's requests for stacks, flight recorders, GPUs, profiles, and what software the ranks run
// with.
#pragma once

#include "agent/core/node_setup.h"
#include "agent/gpu/gpu_taker.h"
#include "agent/gpu/health_watch.h"
#include "agent/observe/inrank_link.h"
#include "agent/observe/source_sender.h"
#include "agent/observe/stack_taker.h"

namespace rankwatch {

class Observer {
 public:
  Observer(EventLoop& loop, Children& children, FailSoft& fail_soft, const std::string& bundle, const NodeSetup& setup,
           ConnectProbes& connect_probes, InrankLink& inrank, const std::function<LocalJob()>& job,
           std::function<void(Reply)> send);

  // `on_sent` is called once the stacks have been sent.
  void take(const StackRequest& request, const Callback& on_sent = {});
  void take_profile(const TakeProfile& order);
  // Without this, no request reads a rank's variables.
  void allow_variables() { allows_variables_ = true; }
  void forget_sent_source() { sources_.forget_sent(); }
  void ask_ras(const AskRas& order);
  void watch_health(Millis interval);
  void note_installed_software();
  void stop();

 private:
  struct KernelTime {
    Millis read_at{};
    std::chrono::nanoseconds total{};
  };

  void add_calls_and_send(Stacks stacks, const StackRequest& request, const Callback& on_sent);
  void take_error(Pid pid, std::uint64_t error, const Callback& release);
  [[nodiscard]] ProgramAccess allowed(ProgramAccess access) const;
  void add_nccl_share(RankStacks& rank);
  void note_inventory(std::function<Inventory()> take);
  void add_to_gpu_state(int snapshot, const GpuState* state);

  EventLoop& loop_;
  Children& children_;
  FailSoft& fail_soft_;
  std::string bundle_;
  const NodeSetup& setup_;
  ConnectProbes& connect_probes_;
  InrankLink& inrank_;
  std::function<LocalJob()> job_;
  std::function<void(Reply)> send_;
  StackTaker stacks_;
  StackTaker profiles_;
  StackTaker errors_;
  SourceSender sources_;
  GpuTaker gpus_;
  std::optional<HealthWatch> health_;
  std::map<int, GpuState> gpu_states_;
  std::map<std::string, Environment> inventories_;
  std::map<Rank, KernelTime> kernel_times_;
  bool has_gpu_users_ = false;
  unsigned profiles_taken_ = 0;
  bool noting_ = false;
  bool allows_variables_ = false;
  Strings own_packages_;  // as the coordinator last said
};

}  // namespace rankwatch
