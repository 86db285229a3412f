#include "agent/probes/profile/sampled_rank.h"

#include <fcntl.h>

#include <algorithm>

#include "agent/inrank/call_log.h"
#include "agent/probes/native/loaded_objects.h"
#include "agent/probes/proc/pid_namespace.h"

namespace rankwatch {
namespace {

constexpr std::size_t kLongestSymbol = 512;
constexpr std::size_t kFirstMappings = 2048;
constexpr std::size_t kMostHelpers = 3;  // processes
constexpr int kWaitsPerHelperSample = 4;

Millis time_queued(Pid pid) {
  const auto words = split(read_file(proc_path(pid, "schedstat")).value_or(""), " ");
  return Millis{words.size() < 2 ? 0 : parse_number<std::int64_t>(words[1]).value_or(0) / 1000000};
}

// Only an interpreter that is linked into the program needs mappings, and the program's are among the first.
std::optional<PythonReader> reader_of(const ProcessCapture& process, Binaries& binaries) {
  const Pid pid = process.process.pid;
  return PythonReader::of({.pid = pid,
                           .memory = Memory{process.memory},
                           .mappings = mappings_of(pid, kFirstMappings),
                           .binaries = binaries});
}

bool waits_for_helper(const ProfileSample& sample) {
  return !sample.wchan.empty() && !sample.python.empty() &&
         is_one_of(base_name(sample.python.front().file),
                   {"threading.py", "selectors.py", "connection.py", "queue.py"});
}

}  // namespace

int SampledRank::Samples::add(ProfileSample sample) {
  const int flags = (sample.collects_garbage ? 1 : 0) + (sample.in_mpi ? 2 : 0) + (sample.gpu_in_nccl == true ? 4 : 0);
  Fingerprint kind = fingerprint(sample.wchan, flags);
  for (const auto& frame : sample.python) kind = fingerprint(frame.function, kind + frame.line);
  const auto [place, is_new] = places.try_emplace(kind, static_cast<int>(list.size()));
  if (is_new) list.push_back(std::move(sample));
  ++list[place->second].count;
  return place->second;
}

SampledRank::SampledRank(const RankCapture& rank, const ProgramAccess& access, Binaries& binaries)
    : rank_{rank}, binaries_{binaries} {
  for (const auto& process : rank.processes) {
    if (process.memory < 0) continue;
    process_ = &process;
    python_ = reader_of(process, binaries);
    if (python_) break;
  }
  if (process_ == nullptr) return;
  pid_ = process_->process.pid;
  inner_pid_ = inner_pid_of(pid_);
  wchan_ = open_file(proc_path(pid_, "wchan"), O_RDONLY);
  queued_before_ = time_queued(pid_);
  activity_ = LoadedObjects{pid_, Memory{process_->memory}}.exported(RANKWATCH_ACTIVITY_SYMBOL);
  if (rank.rank == 0 && access.reads_variables && python_ && python_->knows_version())
    loops_.emplace(python_->objects(), access.own_packages);
}

void SampledRank::take_sample() {
  if (process_ == nullptr) return;
  const auto wchan = read_at(wchan_.get(), 0, kLongestSymbol);
  ProfileSample sample{.wchan = wchan == "0" ? "" : wchan};
  if (const auto activity = activity_ ? Memory{process_->memory}.read<LibraryActivity>(*activity_) : std::nullopt) {
    has_transfers_ = activity->has_transfers != 0;
    sample.in_mpi = activity->is_in_mpi != 0;
    if (activity->has_kernel_events != 0) sample.gpu_in_nccl = activity->running_kernels > 0;
  }
  if (python_) {
    auto stack = std::move(python_->read({inner_pid_}).threads[inner_pid_]);
    if (loops_) loops_->add(monotonic_now(), stack);
    sample.python = std::move(stack.frames);
    sample.collects_garbage = python_->collects_garbage();
  }
  had_frames_ |= !sample.python.empty();
  missing_samples_ = had_frames_ && sample.python.empty() ? missing_samples_ + 1 : 0;
  if (waits_for_helper(sample) && waits_for_helpers_++ % kWaitsPerHelperSample == 0) sample_helpers();
  slots_.push_back(samples_.add(std::move(sample)));
}

void SampledRank::find_helpers() {
  auto& helpers = helpers_.emplace(1, Helper{process_, *python_});
  for (const auto& thread : process_->threads) helpers.front().tids.push_back(thread.inner_tid);
  // A loader's workers are started last, after such helpers as the resource tracker.
  for (auto child = rank_.processes.rbegin(); child != rank_.processes.rend() && helpers.size() <= kMostHelpers;
       ++child) {
    if (child->process.parent != pid_ || child->memory < 0 || child->threads.empty()) continue;
    if (auto python = reader_of(*child, binaries_))
      helpers.push_back({&*child, *python, {child->threads.front().inner_tid}});
  }
}

void SampledRank::sample_helpers() {
  if (!helpers_) find_helpers();
  for (auto& helper : *helpers_) {
    for (auto& [tid, stack] : helper.python.read(helper.tids).threads) {
      if (helper.process != process_ || tid != inner_pid_) helper_samples_.add({.python = std::move(stack.frames)});
    }
  }
}

RankStacks SampledRank::result() const {
  Profile profile{.samples = samples_.list,
                  .queued = pid_ != 0 ? std::max(time_queued(pid_) - queued_before_, 0ms) : 0ms,
                  .slots = slots_,
                  .helpers = helper_samples_.list,
                  .has_transfers = has_transfers_};
  for (const auto& process : rank_.processes) profile.child_count += helpers_ && process.process.parent == pid_ ? 1 : 0;
  if (loops_) profile.loops = loops_->counters();
  return {.rank = rank_.rank, .processes = {{.pid = pid_}}, .profile = profile};
}

}  // namespace rankwatch
