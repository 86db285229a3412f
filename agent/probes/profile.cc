#include "agent/probes/profile.h"

#include <fcntl.h>

#include <algorithm>
#include <thread>

#include "agent/probes/proc/pid_namespace.h"
#include "agent/probes/proc/socket_table.h"
#include "agent/probes/python/python_stack.h"
#include "common/base/files.h"
#include "common/base/random.h"

namespace rankwatch {
namespace {

constexpr int kSamples = 50;
constexpr int kSamplesPerSocketTable = 5;
constexpr std::size_t kLongestSymbol = 512;
constexpr std::size_t kFirstMappings = 2048;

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

// The main thread of a rank's Python process, else of its last.
class SampledRank {
 public:
  SampledRank(const RankCapture& rank, Binaries& binaries) : rank_{rank.rank} {
    for (const auto& process : rank.processes) {
      if (process.memory < 0) continue;
      pid_ = process.process.pid;
      python_ = reader_of(process, binaries);
      if (python_) break;
    }
    if (pid_ == 0) return;
    inner_pid_ = inner_pid_of(pid_);
    wchan_ = open_file(proc_path(pid_, "wchan"), O_RDONLY);
    queued_before_ = time_queued(pid_);
    for (const auto& file : open_files_of(pid_)) sockets_.insert(socket_inode(file.target));
  }

  void take_sample() {
    if (pid_ == 0) return;
    const auto wchan = read_at(wchan_.get(), 0, kLongestSymbol);
    ProfileSample sample{.wchan = wchan == "0" ? "" : wchan};
    if (python_) sample.python = std::move(python_->read({inner_pid_}).threads[inner_pid_]);
    Fingerprint kind = fingerprint(sample.wchan);
    for (const auto& frame : sample.python) kind = fingerprint(frame.function, kind + frame.line);
    ++samples_.try_emplace(kind, std::move(sample)).first->second.count;
  }

  void look_at(const std::vector<TcpSocket>& sockets) {
    for (const auto& socket : sockets) {
      if (socket.backlogged && socket.inode != 0 && sockets_.contains(socket.inode)) ++backlogs_[socket.connection];
    }
  }

  [[nodiscard]] RankStacks result() const {
    Profile profile{.queued = pid_ != 0 ? time_queued(pid_) - queued_before_ : 0ms};
    for (const auto& [kind, sample] : samples_) profile.samples.push_back(sample);
    for (const auto& [connection, count] : backlogs_) {
      if (3 * count >= kSamples / kSamplesPerSocketTable) profile.backlogged.push_back(connection);
    }
    return {.rank = rank_, .profile = profile};
  }

 private:
  Rank rank_;
  Pid pid_ = 0;
  int inner_pid_ = 0;
  std::optional<PythonReader> python_;
  UniqueFd wchan_;
  Millis queued_before_{};
  std::set<std::uint64_t> sockets_;
  std::map<Fingerprint, ProfileSample> samples_;
  std::map<Fingerprint, int> backlogs_;
};

}  // namespace

std::vector<RankStacks> take_profile(const Capture& capture) {
  Binaries binaries;
  std::vector<SampledRank> sampled;
  sampled.reserve(capture.ranks.size());
  for (const auto& rank : capture.ranks) sampled.emplace_back(rank, binaries);

  const auto start = monotonic_now();
  const Millis slot = kProfileLength / kSamples;
  for (int sample = 0; sample < kSamples; ++sample) {
    // Each sample is taken at a random moment of its slot. At a fixed rate, all could hit the same phase of a step.
    std::this_thread::sleep_for(start + sample * slot + Millis{random_between(0, static_cast<int>(slot.count()))} -
                                monotonic_now());
    const auto sockets = sample % kSamplesPerSocketTable == 0 ? tcp_sockets() : std::vector<TcpSocket>{};
    for (auto& rank : sampled) {
      rank.take_sample();
      rank.look_at(sockets);
    }
  }
  std::vector<RankStacks> ranks;
  std::transform(sampled.begin(), sampled.end(), std::back_inserter(ranks),
                 [](const SampledRank& rank) { return rank.result(); });
  return ranks;
}

}  // namespace rankwatch
