// Which findings can explain which. The rows, and what their words mean, are in causes.txt.
#pragma once

#include "common/records/records.h"

namespace rankwatch {

struct CausePair {
  enum class Reach { job, moved_on, gpu, any_gpu, unnamed };

  Strings causes;
  Strings effects;
  Reach reach = Reach::job;
  std::optional<Millis> lag;  // nothing if the order does not matter
  std::optional<Millis> lead;
  bool leaves_context = false;
};

const std::vector<CausePair>& cause_pairs();

}  // namespace rankwatch
