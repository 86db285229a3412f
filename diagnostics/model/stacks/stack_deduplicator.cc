#include "diagnostics/model/stacks/stack_deduplicator.h"

#include "common/base/packing.h"

namespace rankwatch {
namespace {

Fingerprint kind_of(const std::vector<ProcessStacks>& processes) {
  Fingerprint kind = 0;
  for (const auto& process : processes) {
    kind = fingerprint(process.unreadable, fingerprint(process.name, kind));
    for (const auto& thread : process.threads) {
      const bool is_main = &thread == &process.threads.front();
      kind = fingerprint(thread.state == "T" || thread.state == "D" ? thread.state : "", kind + 1);
      if (thread.call)
        kind = fingerprint(thread.call->name + thread.call->path + (is_main ? thread.call->address : ""), kind);
      for (const auto* frames : {&thread.native, &thread.python}) {
        for (const auto& frame : *frames)
          kind = fingerprint(frame.function, kind + frame.line + frame.second_argument.value_or(0));
      }
    }
  }
  return kind;
}

// Leaves each frame with the variables that differ from those of the same frame in `whole`.
void keep_changes(std::vector<FrameVariables>& frames, const std::vector<FrameVariables>& whole) {
  for (std::size_t index = 0; index < std::min(frames.size(), whole.size()); ++index) {
    auto& own = frames[index].variables;
    if (frames[index].function != whole[index].function) return;
    std::map<std::string, std::string> others;
    for (const auto& [name, value] : whole[index].variables) others[name] = value;
    std::erase_if(own, [&](const Variable& variable) {
      const auto other = others.extract(variable.name);
      return other && other.mapped() == variable.value;
    });
    for (const auto& [name, value] : others) own.push_back({name, ""});
  }
}

}  // namespace

void StackDeduplicator::thin(Stacks& stacks, const RankSet& exempt) {
  for (auto& rank : stacks.ranks) {
    auto& kind = processes_.try_emplace(kind_of(rank.processes), Kind{rank.rank}).first->second;
    if (kind.count == 0) kind.variables = rank.variables;
    if (++kind.count > kWhole && !rank.processes.empty() && !exempt.contains(rank.rank)) {
      rank.processes_like = kind.first;
      rank.processes.clear();
      keep_changes(rank.variables, kind.variables);
    }
    const Rank first = collectives_.try_emplace(fingerprint(packed(rank.collectives)), rank.rank).first->second;
    if (++count_ > kWhole && first != rank.rank && !rank.collectives.empty()) {
      rank.collectives_like = first;
      rank.collectives.clear();
    }
  }
}

}  // namespace rankwatch
