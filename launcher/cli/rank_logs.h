// torchrun's options for the ranks' output: which streams are shown, and which go to files in its log folder.
// The run directory keeps all output, whatever they say.
#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <tuple>

#include "common/base/ids.h"
#include "common/base/unique_fd.h"

namespace rankwatch {

// As torchrun counts them: 1 is the standard output, 2 the standard error, and 3 both.
struct StreamChoice {
  int of_all = 0;
  std::map<int, int> by_local_rank;

  [[nodiscard]] bool has(int local_rank, bool is_errors) const;
};

struct OutputRules {
  std::string folder;  // empty: no files are written
  std::string job;     // begins the name of each node's folder
  StreamChoice redirected;
  StreamChoice teed;
  std::set<int> shown;  // local ranks; empty for all

  [[nodiscard]] bool shows(int local_rank, bool is_errors) const;
};

// Writes FOLDER/JOB_RANDOM/attempt_N/LOCAL_RANK/stdout.log and stderr.log, with one JOB_RANDOM for each node.
class RankLogs {
 public:
  explicit RankLogs(OutputRules rules) : rules_{std::move(rules)} {}

  void begin_attempt();
  // Returns whether the bytes are to be shown too. A file that cannot be written costs one warning.
  bool add(Node node, int local_rank, bool is_errors, std::string_view bytes);

 private:
  UniqueFd open(Node node, int local_rank, bool is_errors);

  OutputRules rules_;
  int attempt_ = -1;
  std::map<Node, std::string> folders_;
  std::map<std::tuple<Node, int, bool>, UniqueFd> files_;
  bool has_failed_ = false;
};

}  // namespace rankwatch
