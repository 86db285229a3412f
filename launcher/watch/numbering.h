// Picks the job out of the ranks that the nodes have found below their commands.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "common/base/rank_set.h"
#include "common/records/found_rank.h"

namespace rankwatch {

struct PlacedRank {
  Node node = 0;
  FoundRank found;
};

struct Numbering {
  int world_size = 0;
  std::map<Rank, PlacedRank> ranks;

  [[nodiscard]] bool is_whole() const { return std::ssize(ranks) == world_size; }
};

struct NumberingFacts {
  int commands = 0;
  RankSet running_commands;
  bool may_have_idle_commands = false;     // such as a Ray head without actors, which only `watch` allows for
  std::set<std::pair<Node, Pid>> current;  // the processes that are the ranks now
};

// The largest group that can be the whole job: it has a rank below each running command, and no number twice. Nothing
// if there is none, or if its ranks are just the commands.
std::optional<Numbering> choose_numbering(const std::vector<PlacedRank>& found, const NumberingFacts& facts);

}  // namespace rankwatch
