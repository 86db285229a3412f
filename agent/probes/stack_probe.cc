#include "agent/probes/stack_probe.h"

#include <algorithm>

#include "agent/probes/proc/system_call.h"
#include "agent/probes/profile.h"
#include "agent/probes/python/python_stack.h"

namespace rankwatch {
namespace {

bool is_clear_of_kernel(const RankCapture& rank) {
  return std::all_of(rank.processes.begin(), rank.processes.end(), [](const ProcessCapture& process) {
    return std::none_of(process.threads.begin(), process.threads.end(),
                        [](const auto& t) { return t.thread.state == "D"; });
  });
}

// Pools of library threads make up most of a rank's stacks. Only one thread of each kind is kept.
void fold_pools(std::vector<ThreadStack>& threads) {
  std::map<Fingerprint, std::size_t> kinds;
  std::vector<ThreadStack> kept;
  for (auto& thread : threads) {
    Fingerprint kind = fingerprint(thread.state);
    for (const auto& frame : thread.native) kind = fingerprint(frame.function, fingerprint(frame.module, kind));
    const bool waits_on_peer = thread.call && !(thread.call->connections.empty() && thread.call->local_peers.empty());
    if (kept.empty() || !thread.python.empty() || waits_on_peer || kinds.try_emplace(kind, kept.size()).second) {
      kept.push_back(std::move(thread));
    } else {
      kept[kinds[kind]].cpu += thread.cpu;
      kept[kinds[kind]].wakes += thread.wakes;
    }
  }
  threads = std::move(kept);
}

ProcessStacks stacks_of(const ProcessCapture& capture, const Sharing& sharing, Binaries& binaries) {
  auto process = capture.process;
  const AddressSpace space{.pid = process.pid,
                           .memory = Memory{capture.memory},
                           .mappings = sharing.mappings(process.pid),
                           .binaries = binaries};
  std::vector<int> tids;
  for (const auto& thread : capture.threads) tids.push_back(thread.inner_tid);
  auto reader = PythonReader::of(space);
  auto python = reader ? reader->read(tids) : PythonStacks{};
  process.python_version = python.version;
  if (process.unreadable.empty()) process.unreadable = python.problem;
  process.written_file = sharing.written_file(process.pid);
  for (const auto& captured : capture.threads) {
    auto& thread = process.threads.emplace_back(captured.thread);
    thread.python = std::move(python.threads[captured.inner_tid]);
    for (const auto& frame : thread.python) {
      if (frame.globals != 0) thread.globals = thread.globals.value_or(0) + frame.globals;
    }
    thread.native = native_stack(space, captured);
    thread.call = describe_call(capture, captured, sharing);
  }
  return process;
}

}  // namespace

void probe_stacks(Capture capture, const std::function<void(const RankStacks&)>& on_rank) {
  if (capture.depth == Depth::profile) {
    for (const auto& rank : take_profile(capture)) on_rank(rank);
    return;
  }
  Sharing sharing{capture};
  // Ranks are visited in order, so that a piece of shared memory is counted for the same rank each time.
  std::map<Rank, std::optional<Fingerprint>> shared;
  for (const auto& rank : capture.ranks) shared[rank.rank] = sharing.shared_content(rank);

  std::stable_partition(capture.ranks.begin(), capture.ranks.end(), is_clear_of_kernel);
  Binaries binaries;
  for (const auto& rank : capture.ranks) {
    RankStacks stacks{.rank = rank.rank, .shared_memory = shared[rank.rank]};
    for (const auto& captured : rank.processes) {
      auto& process = stacks.processes.emplace_back(stacks_of(captured, sharing, binaries));
      sharing.add_unanswered(process.pid, stacks.unanswered);
      if (capture.depth == Depth::poll) {
        fold_pools(process.threads);
      } else if (stacks.processes.size() > 1 && captured.memory >= 0) {
        process.command = shortened(command_of(process.pid), 120);
      }
    }
    on_rank(stacks);
  }
}

RankStacks states_only(const RankCapture& rank, const std::string& why) {
  RankStacks stacks{.rank = rank.rank};
  for (const auto& captured : rank.processes) {
    auto& process = stacks.processes.emplace_back(captured.process);
    process.unreadable = why;
    for (const auto& thread : captured.threads) process.threads.push_back(thread.thread);
  }
  return stacks;
}

}  // namespace rankwatch
