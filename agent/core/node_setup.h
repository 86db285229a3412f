// What a node finds out and reserves before its ranks start: the answer to Prepare.
#pragma once

#include "agent/core/connect_probes.h"
#include "agent/core/node_survey.h"
#include "agent/ranks/ranks.h"
#include "common/base/bounded_command.h"
#include "common/base/unique_fd.h"
#include "common/wire/messages.h"

namespace rankwatch {

class NodeSetup {
 public:
  NodeSetup(EventLoop& loop, Children& children, ConnectProbes& connect_probes, std::function<void(const Reply&)> send)
      : loop_{loop}, connect_probes_{connect_probes}, send_{std::move(send)}, gpu_query_{loop, children} {}

  void prepare(const Prepare& order);
  // Leaves the master port for rank 0 to take.
  void release_master_port() { master_socket_.reset(); }

  // The values below are known once Ready has been sent.
  [[nodiscard]] const Ready& ready() const { return ready_; }
  [[nodiscard]] const Program& rank_program() const { return rank_program_; }  // of the first role here
  // The ranks' programs, before the preloaded library, the profiler and MPI's variables are added.
  [[nodiscard]] std::vector<RankProgram> rank_programs(const Start& order) const;
  [[nodiscard]] const MpiPlan& mpi() const { return found_.mpi; }
  [[nodiscard]] const std::string& nsys() const { return found_.nsys; }
  [[nodiscard]] const Program& gpu_tool() const { return gpu_tool_; }  // without a command if there is no nvidia-smi

  [[nodiscard]] const UsersProfiler& profiler() const { return found_.profiler; }
  [[nodiscard]] const std::string& ras_address() const { return found_.ras_address; }

 private:
  void finish_preparing(const Prepare& order);
  void reserve_master_port(int wanted);
  void reserve_ras_port();
  void count_gpus();
  void ask_gpu_tool(bool for_xml);

  EventLoop& loop_;
  ConnectProbes& connect_probes_;
  std::function<void(const Reply&)> send_;
  Program rank_program_;
  Program gpu_tool_;
  Ready ready_;
  Subscription survey_deadline_;
  BoundedCommand gpu_query_;
  UniqueFd master_socket_;
  UniqueFd master_claim_;
  UniqueFd ras_claim_;
  NodeSurvey found_;
};

}  // namespace rankwatch
