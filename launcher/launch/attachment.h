// Picks the ranks that `attach` is to watch out of the processes that the nodes have found.
#pragma once

#include <map>

#include "common/base/text.h"
#include "common/records/foreign_process.h"
#include "common/records/manifest.h"

namespace rankwatch {

struct Attachment {
  std::map<Rank, std::pair<Node, ForeignProcess>> ranks;
  int world_size = 0;
  std::map<Node, int> unreadable;  // processes that match, and are not ours to read
};

// Throws Error if it is no regular expression.
void check_pattern(const std::string& pattern);

// Throws Error if the pattern matches no job, or several.
Attachment choose_ranks(const std::map<Node, std::vector<ForeignProcess>>& found, const std::string& pattern);

}  // namespace rankwatch
