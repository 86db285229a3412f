#include "common/records/stack_table.h"

#include <algorithm>
#include <utility>

#include "common/base/strf.h"

namespace rankwatch {
namespace {

template <typename Visit>
void for_each_stack(RankStacks& rank, Visit visit) {
  for (auto& process : rank.processes) {
    for (auto& thread : process.threads) {
      visit(thread.native, true);
      visit(thread.python, true);
    }
  }
  if (!rank.profile) return;
  for (auto& sample : rank.profile->samples) visit(sample.python, false);
  for (auto& sample : rank.profile->helpers) visit(sample.python, false);
}

Fingerprint fingerprint_of(const Frame& frame) {
  const auto numbers = strf("{} {} {}", frame.line, frame.entry, frame.second_argument.value_or(-1));
  return fingerprint(frame.function, fingerprint(frame.file, fingerprint(frame.module, fingerprint(numbers)) + 1) + 1);
}

}  // namespace

StackInTable StackTabler::take(Frames& frames, bool with_locals) {
  auto& table = stacks_.table;
  StackInTable use;
  std::vector<int> indices;
  with_locals &= std::any_of(frames.begin(), frames.end(), [](const Frame& frame) { return frame.locals != 0; });
  for (auto& frame : std::exchange(frames, {})) {
    const auto locals = std::exchange(frame.locals, 0);
    if (with_locals) use.locals.push_back(locals);
    const auto [known, is_new] = frames_.try_emplace(fingerprint_of(frame), static_cast<int>(table.frames.size()));
    if (is_new) table.frames.push_back(std::move(frame));
    indices.push_back(known->second);
  }
  const auto [known, is_new] = known_stacks_.try_emplace(indices, static_cast<int>(table.stacks.size()));
  if (is_new) table.stacks.push_back(std::move(indices));
  use.stack = known->second;
  return use;
}

void StackTabler::add(RankStacks rank) {
  for_each_stack(rank, [&](Frames& frames, bool with_locals) { stacks_.uses.push_back(take(frames, with_locals)); });
  stacks_.ranks.push_back(std::move(rank));
}

void for_each_rank(const TabledStacks& stacks, const std::function<void(RankStacks&)>& take) {
  const auto& table = stacks.table;
  auto use = stacks.uses.begin();
  for (auto rank : stacks.ranks) {
    for_each_stack(rank, [&](Frames& frames, bool /*with_locals*/) {
      if (use == stacks.uses.end()) return;
      const auto& [stack, locals] = *use++;
      if (stack < 0 || stack >= std::ssize(table.stacks)) return;
      frames.reserve(table.stacks[stack].size());
      for (const int index : table.stacks[stack]) {
        if (index < 0 || index >= std::ssize(table.frames)) continue;
        const auto depth = frames.size();
        frames.emplace_back(table.frames[index]).locals = depth < locals.size() ? locals[depth] : 0;
      }
    });
    take(rank);
  }
}

}  // namespace rankwatch
