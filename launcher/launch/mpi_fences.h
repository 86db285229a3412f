// The exchanges by which MPI's ranks on different nodes learn each other's addresses.
#pragma once

#include <deque>
#include <map>
#include <set>
#include <string>

#include "diagnostics/model/job_model.h"
#include "launcher/members/fleet.h"

namespace rankwatch {

class MpiFences {
 public:
  MpiFences(Fleet& fleet, const JobModel& model) : fleet_{fleet}, model_{model} {}

  void on(Node node, const Gather& share);

 private:
  Fleet& fleet_;
  const JobModel& model_;
  std::map<std::string, std::map<Node, std::deque<std::string>>> shares_;
};

}  // namespace rankwatch
