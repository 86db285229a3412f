#include "agent/probes/burst.h"

#include <algorithm>
#include <thread>

#include "agent/probes/python_stack.h"
#include "agent/probes/socket_table.h"
#include "common/base/files.h"
#include "common/base/random.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

constexpr int kLooks = 50;
constexpr int kLooksPerSocketTable = 5;

Millis time_queued(int pid) {
  const auto words = split(read_file(proc_path(pid, "schedstat")).value_or(""), " ");
  return Millis{words.size() < 2 ? 0 : parse_number<std::int64_t>(words[1]).value_or(0) / 1000000};
}

// The main thread of a rank's Python process, else of its last.
class Subject {
 public:
  Subject(const RankCapture& rank, Binaries& binaries) : rank_{rank.rank} {
    for (const auto& process : rank.processes) {
      if (process.memory < 0) continue;
      space_.emplace(AddressSpace{.pid = process.process.pid,
                                  .memory = Memory{process.memory},
                                  .mappings = mappings_of(process.process.pid),
                                  .binaries = binaries});
      if (!python_stacks(*space_, {space_->pid}).version.empty()) break;
    }
    if (!space_) return;
    queued_before_ = time_queued(space_->pid);
    for (const auto& file : open_files_of(space_->pid)) sockets_.insert(socket_inode(file.target));
  }

  void look() {
    if (!space_) return;
    const auto wchan = read_file(proc_path(space_->pid, "wchan")).value_or("");
    Pose pose{.python = python_stacks(*space_, {space_->pid}).threads[space_->pid], .wchan = wchan == "0" ? "" : wchan};
    Fingerprint kind = fingerprint(pose.wchan);
    for (const auto& frame : pose.python) kind = fingerprint(strf("{}:{}", frame.function, frame.line), kind);
    ++poses_.try_emplace(kind, std::move(pose)).first->second.count;
  }

  void look_at(const std::vector<TcpSocket>& sockets) {
    for (const auto& socket : sockets) {
      if (socket.backlogged && socket.inode != 0 && sockets_.contains(socket.inode)) ++backlogs_[socket.connection];
    }
  }

  [[nodiscard]] RankStacks result() const {
    Burst burst{.queued = space_ ? time_queued(space_->pid) - queued_before_ : 0ms};
    for (const auto& [kind, pose] : poses_) burst.poses.push_back(pose);
    for (const auto& [connection, count] : backlogs_) {
      if (3 * count >= kLooks / kLooksPerSocketTable) burst.backlogged.push_back(connection);
    }
    return {.rank = rank_, .burst = burst};
  }

 private:
  Rank rank_;
  std::optional<AddressSpace> space_;
  Millis queued_before_{};
  std::set<std::uint64_t> sockets_;
  std::map<Fingerprint, Pose> poses_;
  std::map<Fingerprint, int> backlogs_;
};

}  // namespace

std::vector<RankStacks> take_burst(const Capture& capture) {
  Binaries binaries;
  std::vector<Subject> subjects;
  subjects.reserve(capture.ranks.size());
  for (const auto& rank : capture.ranks) subjects.emplace_back(rank, binaries);

  const auto start = monotonic_now();
  const Millis slot = kBurstLength / kLooks;
  for (int look = 0; look < kLooks; ++look) {
    // At a random moment of each slot, so as not to keep step with the job.
    std::this_thread::sleep_for(start + look * slot + Millis{random_between(0, static_cast<int>(slot.count()))} -
                                monotonic_now());
    const auto sockets = look % kLooksPerSocketTable == 0 ? tcp_sockets() : std::vector<TcpSocket>{};
    for (auto& subject : subjects) {
      subject.look();
      subject.look_at(sockets);
    }
  }
  std::vector<RankStacks> ranks;
  std::transform(subjects.begin(), subjects.end(), std::back_inserter(ranks),
                 [](const Subject& subject) { return subject.result(); });
  return ranks;
}

}  // namespace rankwatch
