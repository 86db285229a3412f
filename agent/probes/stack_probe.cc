#include "agent/probes/stack_probe.h"

#include <algorithm>

#include "agent/inrank/mpi_record.h"
#include "agent/probes/mpi_reader.h"
#include "agent/probes/native/loaded_objects.h"
#include "agent/probes/proc/system_call.h"
#include "agent/probes/profile/profile.h"
#include "agent/probes/python/python_stack.h"
#include "agent/probes/python/python_variables.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostFramesWithVariables = 96;  // of one rank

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

// A lock knows its holder by the id that the thread has in its own PID namespace.
int outer_tid(const ProcessCapture& process, int inner_tid) {
  const auto found = std::find_if(process.threads.begin(), process.threads.end(),
                                  [&](const ThreadCapture& one) { return one.inner_tid == inner_tid; });
  return found != process.threads.end() ? found->thread.tid : 0;
}

VariableReader variable_reader_of(const ProcessCapture& process, const PythonReader& python, const ProbeTask& task) {
  return {python.objects(), task.access.own_packages,
          [&process](Address thread) { return outer_tid(process, tid_of_pthread(Memory{process.memory}, thread)); }};
}

void add_variables(RankStacks& rank, const ProcessCapture& process, const PythonReader& python, PythonStacks& stacks,
                   const ProbeTask& task) {
  if (rank.variables.size() >= kMostFramesWithVariables) return;
  auto reader = variable_reader_of(process, python, task);
  for (const auto& thread : process.threads)
    reader.add(stacks.threads[thread.inner_tid], process.process.pid, thread.thread.tid);
  for (auto& frame : reader.finish()) {
    if (rank.variables.size() < kMostFramesWithVariables) rank.variables.push_back(std::move(frame));
  }
}

RankStacks variables_of_error(const RankCapture& rank, const ProbeTask& task) {
  RankStacks stacks{.rank = rank.rank};
  for (const auto& process : rank.processes) {
    if (process.process.pid != task.failing || process.memory < 0) continue;
    Binaries binaries;
    auto python = PythonReader::of({task.failing, Memory{process.memory}, mappings_of(task.failing), binaries});
    if (!python || !python->knows_version()) continue;
    const auto traceback = python->traceback_of(task.error);
    auto reader = variable_reader_of(process, *python, task);
    if (task.access.reads_variables) reader.add(traceback, task.failing, task.failing);
    stacks.variables = reader.finish();
    // The lines are wanted all the same, for their source.
    for (const auto& frame : task.access.reads_variables ? Frames{} : traceback.frames)
      stacks.variables.push_back({.file = frame.file, .line = frame.line});
  }
  return stacks;
}

void add_process(RankStacks& rank, const ProcessCapture& capture, const Sharing& sharing, Binaries& binaries,
                 const ProbeTask& task) {
  auto& process = rank.processes.emplace_back(capture.process);
  const AddressSpace space{.pid = process.pid,
                           .memory = Memory{capture.memory},
                           .mappings = sharing.mappings(process.pid),
                           .binaries = binaries};
  std::vector<int> tids;
  for (const auto& thread : capture.threads) tids.push_back(thread.inner_tid);
  auto reader = PythonReader::of(space);
  auto python = reader ? reader->read(tids) : PythonStacks{};
  if (reader && reader->knows_version() && task.depth == Depth::full && task.access.reads_variables)
    add_variables(rank, capture, *reader, python, task);
  process.python_version = python.version;
  if (process.unreadable.empty()) process.unreadable = python.problem;
  process.written_file = sharing.written_file(process.pid);
  for (const auto& captured : capture.threads) {
    auto& thread = process.threads.emplace_back(captured.thread);
    thread.python = std::move(python.threads[captured.inner_tid].frames);
    for (const auto& frame : thread.python) {
      if (frame.globals != 0) thread.globals = thread.globals.value_or(0) + frame.globals;
    }
    thread.native = native_stack(space, captured);
    thread.call = describe_call(capture, captured, sharing);
    if (thread.call && thread.call->lock_owner != 0)
      thread.call->lock_owner = outer_tid(capture, thread.call->lock_owner);
  }
  const auto has_mpi = [](const Mapping& mapping) { return contains(mapping.path, "libmpi"); };
  if (rank.mpi || std::none_of(space.mappings.begin(), space.mappings.end(), has_mpi)) return;
  if (const auto record = LoadedObjects{process.pid, space.memory}.exported(RANKWATCH_MPI_SYMBOL))
    add_mpi_calls(rank, space.memory, *record, task.depth == Depth::full);
}

}  // namespace

void probe_stacks(Capture capture, const std::function<void(const RankStacks&)>& on_rank) {
  const auto& task = capture.task;
  if (task.depth == Depth::profile) {
    for (const auto& rank : take_profile(capture)) on_rank(rank);
    return;
  }
  if (task.depth == Depth::error) {
    for (const auto& rank : capture.ranks) on_rank(variables_of_error(rank, task));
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
      add_process(stacks, captured, sharing, binaries, task);
      auto& process = stacks.processes.back();
      sharing.add_unanswered(process.pid, stacks.unanswered);
      if (task.depth == Depth::poll) {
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
