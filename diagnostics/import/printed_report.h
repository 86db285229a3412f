// Reads the reports that rankwatch, in any release, has printed into a log, as in a batch job's output.
//
// This is the only code that reads our own sentences. Keep it in step with diagnostics/verdict/wording.
#pragma once

#include "diagnostics/import/rank_map.h"

namespace rankwatch {

class PrintedReportReader {
 public:
  // Our tag `[HOST:RANK]` looks like the `[HOST:PID]` of other launchers.
  void correct_tag(std::string_view line, LogSource& source) const;
  // Returns whether the line was ours, and told anything.
  bool read(std::string_view text, const LogPlace& place, RankMap& rank_map);

  std::optional<PrintedReport> latest;  // unless it was withdrawn

 private:
  int world_size_ = 0;
  std::string run_;
  bool awaits_summary_ = false;
};

}  // namespace rankwatch
