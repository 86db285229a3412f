// long-run DIRECTORY DAYS MAX_MIB: replays a job of two nodes through the coordinator's journal, on a clock of its own.
// It pauses every few hours, and hangs in the end. For each day this prints the memory and the directory's largest
// size.
#include <filesystem>
#include <fstream>
#include <iostream>

#include "common/base/error.h"
#include "common/base/strf.h"
#include "diagnostics/model/stacks/rank_state.h"
#include "launcher/watch/journal.h"
#include "tests/bench/made_up_job.h"

namespace rankwatch {
namespace {

constexpr int kNodes = 2;
constexpr Millis kStep = 2s;
constexpr Millis kPause = 3min;

std::uintmax_t size_of(const std::string& directory) {
  std::uintmax_t size = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator{directory})
    size += entry.is_regular_file() ? entry.file_size() : 0;
  return size;
}

long resident_kib() {
  long pages = 0;
  std::ifstream{"/proc/self/statm"} >> pages >> pages;
  return 4 * pages;
}

class Replay {
 public:
  Replay(const std::string& directory, const Manifest& manifest)
      : directory_{directory}, journal_{directory, manifest, [](const std::string& why) { std::cerr << why << "\n"; }} {
    record({}, Launched{.ranks_per_node = std::vector(kNodes, MadeUpJob::kRanksOnNode)});
    for (Rank rank = 0; rank < journal_.model().layout.world_size(); ++rank)
      record(rank / MadeUpJob::kRanksOnNode, RankStarted{rank, 1000 + rank % MadeUpJob::kRanksOnNode});
  }

  void pass_day(int day) {
    std::uintmax_t largest = 0;
    for (int part = 0; part < 8; ++part) {
      for (const auto end = now_ + 3h - kPause; now_ < end;) {
        work();
        if (now_ % 10min != 0ms) continue;
        flush();
        largest = std::max(largest, size_of(directory_));
      }
      stand_still();
    }
    std::cout << day << " " << resident_kib() << " " << largest << std::endl;
  }

  void end() {
    record({}, Stopping{.cause = StopCause::hang});
    record({}, Ended{124});
    flush();
  }

 private:
  void record(std::optional<Node> node, Event event) { journal_.record({now_, node, std::move(event)}); }
  void flush() {
    if (!journal_.writer().flush(1min)) throw Error{"the disk does not answer"};
  }

  void step() {
    now_ += kStep;
    for (Node node = 0; node < kNodes; ++node) {
      record(node, job_.sample(node, busy_, kStep));
      if (now_ % 6s == 0ms) record(node, job_.health);
    }
  }

  void work() {
    busy_ += kStep;
    step();
    if (now_ % 10s != 0ms) return;
    ++lines_;
    ProfileSummary pace{.bytes_per_second = 1 << 30};
    for (Rank rank = 0; rank < journal_.model().layout.world_size(); ++rank) {
      journal_.writer().append_to(log_file(rank, Stream::output), strf("step {} {:.<80}\n", lines_, ""));
      pace.ranks.push_back({.rank = rank, .looks = 50, .waiting = 10});
    }
    if (now_ % 2min == 0ms) record({}, pace);
  }

  void stand_still() {
    for (const auto end = now_ + kPause; now_ < end;) {
      step();
      for (Node node = 0; node < kNodes && now_ % 16s == 0ms; ++node) {
        StackPoll poll;
        StackTabler tabler{poll.stacks};
        for (const auto& rank : job_.stacks(node, 0, busy_).ranks) tabler.add(rank);
        record(node, poll);
      }
    }
    record({}, SnapshotAsked{.snapshot = ++snapshots_, .occasion = Occasion::stall, .nodes = {0, 1}});
    for (Node node = 0; node < kNodes; ++node) record(node, job_.stacks(node, snapshots_, busy_));
  }

  std::string directory_;
  Journal journal_;
  MadeUpJob job_{kNodes};
  Millis now_{};
  Millis busy_{};
  int lines_ = 0;
  int snapshots_ = 0;
};

}  // namespace
}  // namespace rankwatch

int main(int argc, char** argv) {
  using namespace rankwatch;
  try {
    if (argc != 4) throw Error{"usage: long-run DIRECTORY DAYS MAX_MIB"};
    const Manifest manifest{.run_id = "long",
                            .command = {"train"},
                            .nodes = {{"n1"}, {"n2"}},
                            .policy = {.max_bytes = std::stoll(argv[3]) << 20}};
    create_run_directory(argv[1], manifest);
    Replay replay{argv[1], manifest};
    for (int day = 1; day <= std::stoi(argv[2]); ++day) replay.pass_day(day);
    replay.end();
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << "\n";
    return 1;
  }
}
