// Which rank, host and process belong together, from whatever lines mention them.
#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>

#include "diagnostics/import/log_findings.h"

namespace rankwatch {

class RankMap {
 public:
  // Returns whether the line told anything.
  bool read(const TaggedLine& line, int file, LogFindings& findings);
  void note(const LogSource& source, LogFindings& findings);

  // Once all files are read.
  void finish(LogFindings& findings);
  void complete(LogSource& source, int file, const LogFindings& findings) const;

  std::map<Rank, std::string> host_of_rank;
  std::set<std::string, std::less<>> hosts;

 private:
  // An entry of torchrun's table of failures.
  struct Failure {
    int file = 0;
    LogSource who;
    int node_size = 0;
  };

  bool read_launcher(std::string_view text, const LogSource& source, int file, LogFindings& findings);
  bool read_facts(std::string_view text, LogFindings& findings);

  std::vector<Failure> failures_;
  Failure next_failure_;
  std::set<int> closed_pids_;  // by the torchrun whose table comes next
  std::multimap<int, LogSource> processes_;
  std::map<int, LogSource> owners_;  // of files
  std::map<int, std::string> host_of_task_;
  bool in_package_list_ = false;
  bool has_mpirun_ = false;  // that has told of a rank's exit status, so none was killed before
};

// "0-3,8" or "1, 2". At most a million.
RankSet ranks_in(std::string_view list);

}  // namespace rankwatch
