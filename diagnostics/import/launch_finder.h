// Finds the launches in a log that has been appended to, and chooses the one to judge.
//
// A launch starts where, after a process has ended, one of the log's opening lines or a launcher's first line comes
// again. The same lines from another source, or with nearly the same time stamp, are another node's of the same launch.
// What can happen only once in a launch shows a start too: a node's torchrun fails, or a lone process dies.
#pragma once

#include <map>
#include <set>

#include "diagnostics/import/log_source.h"

namespace rankwatch {

class LaunchFinder {
 public:
  // For each line that is neither a step nor part of an error. `whole` has the tags and time stamps too.
  // Returns whether a launch starts here.
  bool read(std::string_view whole, const TaggedLine& line, const LogPlace& place, std::int64_t last_ending);

  // For each line that is read. Returns whether torchrun's table of failures ends here.
  bool read_table_of_failures(std::string_view text, const LogPlace& place);

  struct WholeLog {
    LogPlace end;
    bool is_appended = false;  // so its parts follow each other in time
    bool has_ranks = false;    // more than one
  };

  // The last launch is judged if it failed for a reason of its own, or got further without trouble. Nothing if that
  // leaves no launch out.
  [[nodiscard]] std::optional<EarlierLaunches> choose(const std::vector<const Printed*>& errors,
                                                      const WholeLog& log) const;

 private:
  struct Opening {
    int count = 0;  // in the present launch
    std::int64_t line = 0;
    std::optional<int> second_of_day;
  };

  void start_at(const LogPlace& place);

  std::map<std::string, Opening> openings_;  // by source and text without digits
  std::vector<LogPlace> starts_;             // of all launches but the first
  std::int64_t last_dated_start_ = 0;        // the line of the last start that time stamps confirm
  std::set<std::string> failed_hosts_;       // those that torchrun has named as a root cause in the present launch
  LogPlace end_of_table_;                    // torchrun's last
  bool is_in_root_cause_ = false;
  bool has_other_node_ = false;  // its log follows an ending, and opens at the same moment
  bool has_tasks_ = false;
  bool has_launcher_ = false;
};

}  // namespace rankwatch
