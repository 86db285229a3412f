// Raw stacks in a form that is small enough to record every few seconds: each frame and each stack is stored once.
#pragma once

#include <functional>
#include <map>
#include <unordered_map>

#include "common/records/stacks.h"

namespace rankwatch {

struct StackTable {
  Frames frames;                         // without their local variables
  std::vector<std::vector<int>> stacks;  // indices into `frames`
  RANKWATCH_FIELDS(frames, stacks)
};

struct StackInTable {
  int stack = 0;
  std::vector<Fingerprint> locals;  // one for each frame, or none
  RANKWATCH_FIELDS(stack, locals)
};

// Ranks' stacks whose frames have been moved into a table.
struct TabledStacks {
  StackTable table;
  std::vector<RankStacks> ranks;
  // For each rank in turn: each thread's native and Python stack, then each sample of its profile, then its helpers'.
  std::vector<StackInTable> uses;
  RANKWATCH_FIELDS(table, ranks, uses)
};

// Fills a TabledStacks, which must outlive it.
class StackTabler {
 public:
  explicit StackTabler(TabledStacks& stacks) : stacks_{stacks} {}
  void add(RankStacks rank);

 private:
  StackInTable take(Frames& frames, bool with_locals);

  TabledStacks& stacks_;
  std::unordered_map<Fingerprint, int> frames_;
  std::map<std::vector<int>, int> known_stacks_;
};

// Calls `take` with each rank as it was added. An index outside the table gives no frame.
void for_each_rank(const TabledStacks& stacks, const std::function<void(RankStacks&)>& take);

}  // namespace rankwatch
