// Follows a node's GPUs and RDMA ports through one long-lived probe, and its Xids through the kernel's log too.
#pragma once

#include <functional>
#include <list>
#include <map>
#include <optional>
#include <set>

#include "agent/observe/probe_process.h"
#include "agent/probes/gpu/nvml.h"
#include "agent/probes/proc/job_processes.h"
#include "agent/probes/proc/kernel_log.h"
#include "common/base/bounded_command.h"
#include "common/records/records.h"

namespace rankwatch {

class HealthWatch {
 public:
  struct Sources {
    Program probe;
    Program tool;  // nvidia-smi, for where NVML is missing; without a command if there is none
    std::function<LocalJob()> job = [] { return LocalJob{}; };
    std::function<std::map<std::string, RankSet>()> gpu_users = [] { return std::map<std::string, RankSet>{}; };
  };

  HealthWatch(EventLoop& loop, Children& children, Sources sources, std::function<void(Event)> on_event);

  void repeat(Millis interval);
  // Calls back once a Health has been reported, if only one that says that the driver does not answer.
  void read(Millis deadline, Callback on_read);
  void stop();

 private:
  struct Reader {
    Callback on_read;
    Subscription deadline;
  };

  void ask();
  void take(GpuReading reading);
  void add_users(std::vector<Gpu>& gpus);
  void ask_tool(const Health& ports);
  void report(Health health);
  void report_silence();
  void report(const std::vector<Xid>& xids);

  EventLoop& loop_;
  Sources sources_;
  std::function<void(Event)> on_event_;
  ProbeProcess probe_;
  BoundedCommand tool_;
  KernelLog kernel_log_{KernelLog::From::now};
  std::optional<Millis> asked_at_;
  std::optional<Millis> tool_asked_at_;
  bool repeats_ = false;
  bool has_nothing_to_read_ = false;
  Health last_;
  std::map<std::string, RankSet> users_;
  std::map<std::string, Millis> xids_told_at_;
  std::list<Reader> readers_;
  Subscription first_tick_;
  Subscription ticks_;
};

}  // namespace rankwatch
