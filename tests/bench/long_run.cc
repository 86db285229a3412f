// long-run DIRECTORY DAYS MAX_MIB [NODES SECONDS]: replays a job of two nodes, or NODES, through the coordinator's
// journal, on a clock of its own. Its counters are read every 2 s, or SECONDS. It pauses every few hours, keeps opening
// connections, and hangs in the end. For each day this prints the memory and the directory's largest size.
#include <filesystem>
#include <fstream>
#include <iostream>

#include "common/base/error.h"
#include "common/base/strf.h"
#include "diagnostics/model/stacks/stack_deduplicator.h"
#include "launcher/watch/journal.h"
#include "tests/bench/made_up_job.h"

namespace rankwatch {
namespace {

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
  Replay(const std::string& directory, const Manifest& manifest, Millis working_step)
      : directory_{directory},
        nodes_{static_cast<int>(manifest.nodes.size())},
        working_step_{working_step},
        journal_{directory, manifest, [](const std::string& why) { std::cerr << why << "\n"; }} {
    record({}, Launched{.ranks_per_node = std::vector(nodes_, MadeUpJob::kRanksOnNode)});
    for (Rank rank = 0; rank < journal_.model().layout.world_size(); ++rank)
      record(rank / MadeUpJob::kRanksOnNode, RankStarted{rank, 1000 + rank % MadeUpJob::kRanksOnNode});
  }

  void pass_day(int day) {
    std::uintmax_t largest = 0;
    for (int part = 0; part < 8; ++part) {
      for (const auto end = (day - 1) * 24h + (part + 1) * 3h - kPause; now_ < end;) {
        work();
        if (now_ % 10min >= working_step_) continue;
        flush();
        largest = std::max(largest, size_of(directory_));
      }
      if (nodes_ <= 2 || part == 7) stand_still();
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

  void step(Millis length) {
    now_ += length;
    for (Node node = 0; node < nodes_; ++node) {
      auto sample = job_.sample(node, busy_, length);
      sample.ranks.front().opened = {static_cast<Fingerprint>(now_.count())};
      sample.ranks.front().closed = {static_cast<Fingerprint>((now_ - length).count())};
      record(node, std::move(sample));
      if (now_ % 6s == 0ms) record(node, job_.health);
    }
  }

  void work() {
    busy_ += working_step_;
    step(working_step_);
    if (now_ % 10s != 0ms) return;
    ++lines_;
    for (Rank rank = 0; rank < 2 * MadeUpJob::kRanksOnNode; ++rank)
      journal_.writer().append_to(log_file(rank, Stream::output), strf("step {} {:.<80}\n", lines_, ""));
    if (now_ % 1min == 0ms) record(Node{0}, Steps{.calls_per_step = 1, .count = 240, .length = 1min});
    if (now_ % 2min < working_step_) record({}, job_.profile(now_));
  }

  void stand_still() {
    for (const auto end = now_ + kPause; now_ < end;) {
      step(kStep);
      for (Node node = 0; node < nodes_ && now_ % 16s == 0ms; ++node) {
        StackPoll poll;
        StackTabler tabler{poll.stacks};
        for (const auto& rank : job_.stacks(node, 0, busy_).ranks) tabler.add(rank);
        record(node, poll);
      }
    }
    SnapshotAsked asked{.snapshot = ++snapshots_, .occasion = Occasion::stall};
    for (Node node = 0; node < nodes_; ++node) asked.nodes.push_back(node);
    record({}, asked);
    StackDeduplicator deduplicator;
    for (Node node = 0; node < nodes_; ++node) {
      auto stacks = job_.stacks(node, snapshots_, busy_);
      deduplicator.thin(stacks, {});
      record(node, std::move(stacks));
    }
  }

  std::string directory_;
  int nodes_;
  Millis working_step_;
  Journal journal_;
  MadeUpJob job_{nodes_};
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
    if (argc != 4 && argc != 6) throw Error{"usage: long-run DIRECTORY DAYS MAX_MIB [NODES SECONDS]"};
    Manifest manifest{.run_id = "long", .command = {"train"}, .policy = {.max_bytes = std::stoll(argv[3]) << 20}};
    for (int node = 1; node <= (argc == 6 ? std::stoi(argv[4]) : 2); ++node)
      manifest.nodes.push_back({strf("n{}", node)});
    create_run_directory(argv[1], manifest);
    Replay replay{argv[1], manifest, argc == 6 ? std::stoi(argv[5]) * 1s : kStep};
    for (int day = 1; day <= std::stoi(argv[2]); ++day) replay.pass_day(day);
    replay.end();
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << "\n";
    return 1;
  }
}
