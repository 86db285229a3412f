// Who wrote a line of a log, as far as the launchers' tags in front of it say.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "common/base/rank_set.h"

namespace rankwatch {

struct LogSource {
  std::optional<Rank> rank;
  std::optional<int> task;   // srun's, which is a rank unless it runs a launcher
  std::optional<int> local;  // on its node
  std::string host;
  int pid = 0;

  // Fills in what is not known.
  void complete_from(const LogSource& other);
  [[nodiscard]] std::string key() const;
};

struct TaggedLine {
  LogSource source;
  std::string_view text;
  bool is_logged = false;   // a logger wrote it, so any error in it was caught
  bool is_warning = false;  // or less
};

// `hosts` are the names that are known to be hosts, and it learns more.
TaggedLine strip_tags(std::string_view line, std::set<std::string, std::less<>>& hosts);

// Where another tag starts within the text, as after a progress bar or a torn write.
std::size_t find_inner_tag(std::string_view text);

// From names such as "69791_3_log.err", "rank-3.out" and "attempt_0/3/stderr.log".
LogSource source_of_file(std::string_view path);

}  // namespace rankwatch
