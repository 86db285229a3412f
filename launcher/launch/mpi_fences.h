// The exchanges by which MPI's ranks on different nodes learn each other's addresses.
#pragma once

#include <deque>
#include <map>
#include <set>
#include <string>

#include "diagnostics/model/job_model.h"
#include "launcher/members/fleet.h"

namespace rankwatch {

class Gatherings {
 public:
  Gatherings(Fleet& fleet, const Evidence& evidence) : fleet_{fleet}, evidence_{evidence} {}

  void on(Node node, const Gather& share);

 private:
  Fleet& fleet_;
  const Evidence& evidence_;
  std::map<std::string, std::map<Node, std::deque<std::string>>> shares_;
};

}  // namespace rankwatch
