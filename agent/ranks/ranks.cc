#include "agent/ranks/ranks.h"

#include <fcntl.h>

#include <algorithm>

#include "agent/core/node_setup.h"
#include "agent/ranks/dump_files.h"
#include "agent/ranks/sweep.h"
#include "common/base/error.h"
#include "common/base/files.h"

namespace rankwatch {
namespace {

constexpr std::size_t kLastErrors = 32 << 10;
constexpr int kPipeSize = 256 << 10;
constexpr std::int64_t kBatch = 60 << 10;  // less than the smallest pipe, so that a full one is read at once
constexpr Millis kBatchTime = 2ms;

bool catches(Pid pid, int signal) {
  return ((field_of(read_file(proc_path(pid, "status")).value_or(""), "SigCgt", 16) >> (signal - 1)) & 1U) != 0;
}

// A signal goes to the topmost processes that handle it. A wrapper script above them would die of it, and data loader
// workers below them should not each write a checkpoint.
std::vector<ProcessInfo> receivers_of(int signal, const ProcessInfo& root) {
  auto tree = descendants_of(root.pid);
  tree.insert(tree.begin(), root);
  std::vector<ProcessInfo> receivers;
  std::set<int> covered;
  for (const auto& process : tree) {
    if (!covered.contains(process.parent)) {
      if (!catches(process.pid, signal)) continue;
      receivers.push_back(process);
    }
    covered.insert(process.pid);
  }
  return receivers.empty() ? std::vector{root} : receivers;
}

}  // namespace

void Ranks::start(const std::vector<RankProgram>& ranks, bool has_input) {
  for (auto [rank, program] : ranks) {
    try {
      const auto input = has_input && rank == 0 ? make_pipe() : Pipe{};
      program.input = input.read_end.get();
      start_one(std::move(program), rank);
      if (!input.write_end) continue;
      input_.emplace(loop_, input.write_end.get(), [this] {
        if (on_input_taken_) std::exchange(on_input_taken_, nullptr)();
      });
    } catch (const Error& error) {
      handlers_.on_event(StartFailed{.what = error.what(), .exit_status = kExitCannotRun});
      return;
    }
  }
}

void Ranks::feed(const std::string& bytes, Callback on_taken) {
  if (bytes.empty()) input_.reset();
  if (!input_ || ranks_[0].pid == 0) return;
  input_->write(bytes);
  if (!input_->backlogged()) return on_taken();
  on_input_taken_ = std::move(on_taken);
}

void Ranks::note_abort(Rank rank, int code) {
  if (stopping_ || !ranks_.contains(rank) || ranks_[rank].pid == 0 || std::exchange(ranks_[rank].has_aborted, true))
    return;
  drain(rank);
  handlers_.on_event(RankEnded{.rank = rank,
                               .code = (code & 0xFF) != 0 ? code & 0xFF : 1,
                               .last_errors = ranks_[rank].last_errors,
                               .aborted = true});
}

void Ranks::start_one(Program program, Rank rank) {
  std::array pipes{make_pipe(), make_pipe()};
  for (const auto& pipe : pipes) ::fcntl(pipe.read_end.get(), F_SETPIPE_SZ, kPipeSize);
  program.output = pipes[0].write_end.get();
  program.errors = pipes[1].write_end.get();
  const Pid pid = children_.start(program, [this, rank](const ExitStatus& status) { on_exit(rank, status); });
  watch(rank, pid, std::move(program), {std::move(pipes[0].read_end), std::move(pipes[1].read_end)});
}

void Ranks::watch(Rank rank, Pid pid, Program program, std::array<UniqueFd, 2> pipes) {
  if (ranks_.empty()) started_at_ = std::time(nullptr);
  auto& process = ranks_[rank];
  process.pid = pid;
  process.program = std::move(program);
  for (const bool errors : {false, true}) {
    process.sources.at(errors ? 1 : 0).pipe = std::move(pipes.at(errors ? 1 : 0));
    listen(rank, errors);
  }
  watching_oom_ = loop_.every(OomWatch::kInterval, [this] { oom_.note(running()); });
  oom_.note({{rank, pid}});
  handlers_.on_event(RankStarted{.rank = rank, .pid = pid});
}

// A rank that writes line after line is read in batches: each read costs a message, and each wake-up of the agent costs
// the rank time.
void Ranks::listen(Rank rank, bool errors) {
  auto& source = ranks_[rank].sources.at(errors ? 1 : 0);
  source.is_waiting = false;
  source.readable = loop_.on_readable(source.pipe.get(), [this, &source, rank, errors] {
    // Steps that were printed before an error must not seem to have outlived it, so a batch that waits goes first.
    if (errors && ranks_[rank].sources[0].is_waiting) read_once(rank, false);
    const auto before = ranks_[rank].output_bytes;
    if (!read_once(rank, errors)) return;
    const auto now = monotonic_now();
    source.is_waiting =
        now - std::exchange(source.read_at, now) <= 2 * kBatchTime && ranks_[rank].output_bytes - before < kBatch;
    if (source.is_waiting) source.readable = loop_.after(kBatchTime, [this, rank, errors] { listen(rank, errors); });
  });
}

bool Ranks::read_once(Rank rank, bool errors) {
  auto& process = ranks_[rank];
  const auto& pipe = process.sources.at(errors ? 1 : 0).pipe;
  auto bytes = pipe ? read_some(pipe.get(), kPipeSize) : std::nullopt;
  if (!bytes) return false;
  if (bytes->empty()) {
    close(rank, errors);
    return false;
  }
  process.output_bytes += std::ssize(*bytes);
  if (errors && !stopping_) {
    process.last_errors += *bytes;
    if (process.last_errors.size() > 2 * kLastErrors)
      process.last_errors.erase(0, process.last_errors.size() - kLastErrors);
  }
  handlers_.on_output({.rank = rank, .errors = errors, .bytes = std::move(*bytes), .after_stop = stopping_});
  return true;
}

// The number of reads is bounded, since a child that outlives the rank may write without end.
void Ranks::drain(Rank rank) {
  if (!ranks_.contains(rank)) return;
  for (const bool errors : {false, true}) {
    for (int reads = 0; reads < 8 && read_once(rank, errors);) ++reads;
  }
}

void Ranks::drain_all() {
  for (const auto& [rank, process] : ranks_) drain(rank);
}

void Ranks::close(Rank rank, bool errors) {
  auto& source = ranks_[rank].sources.at(errors ? 1 : 0);
  if (!source.pipe) return;
  source = {};
  handlers_.on_output({.rank = rank, .errors = errors, .after_stop = stopping_});
}

void Ranks::on_exit(Rank rank, const ExitStatus& status) {
  drain(rank);
  auto& process = ranks_[rank];
  const Pid pid = std::exchange(process.pid, 0);
  if (process.has_aborted) return;
  const bool has_failed = !status.ok() && !stopping_;
  if (has_failed) report_dump(fail_soft_, process.program, rank, started_at_, handlers_.on_event);
  const bool says_nothing = status.ok() && !stopping_;
  handlers_.on_event(RankEnded{.rank = rank,
                               .code = status.code,
                               .signal = status.signal,
                               .after_our_signal = stopping_,
                               .last_errors = says_nothing ? "" : std::move(process.last_errors),
                               .oom = has_failed ? oom_.sign_for(pid) : OomSign::none,
                               .process_name = status.process_name});
}

void Ranks::pass_signal(int signal) {
  for (const auto& root : running()) {
    const auto process = read_process(root.pid);
    if (!process) continue;
    for (const auto& receiver : receivers_of(signal, *process)) signal_process(receiver, signal);
  }
}

void Ranks::note_stopping() {
  children_.reap();
  for (const auto& root : running()) drain(root.rank);
  stopping_ = true;
}

void Ranks::close_output() {
  for (const auto& [rank, process] : ranks_) {
    drain(rank);
    for (const bool errors : {false, true}) close(rank, errors);
  }
}

std::vector<RankRoot> Ranks::running() const {
  std::vector<RankRoot> roots;
  for (const auto& [rank, process] : ranks_) {
    if (process.pid != 0) roots.push_back({.rank = rank, .pid = process.pid});
  }
  return roots;
}

}  // namespace rankwatch
