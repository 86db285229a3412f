// Reads what rankwatch itself has printed into a log, as in a batch job's output. Its verdict had more to go on than
// the log has.
#pragma once

#include "diagnostics/import/rank_map.h"

namespace rankwatch {

class OwnOutput {
 public:
  // Our tag `[HOST:RANK]` looks like the `[HOST:PID]` of others.
  void correct_tag(std::string_view line, LogSource& source) const;
  // Returns whether the line was ours, and told anything.
  bool read(std::string_view text, const LogPlace& place, RankMap& rank_map, LogFindings& findings);

 private:
  int world_size_ = 0;
  bool awaits_summary_ = false;
};

}  // namespace rankwatch
