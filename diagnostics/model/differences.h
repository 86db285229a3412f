// What is not the same on all nodes.
#pragma once

#include "diagnostics/model/job_model.h"

namespace rankwatch {

struct Difference {
  std::string name;                              // such as "package torch"
  std::map<std::string, std::set<Node>> values;  // "" where it is absent
};

// Among the nodes that have told of each topic.
std::vector<Difference> differences_in(const JobModel& model);

}  // namespace rankwatch
