// What the agents of a large NCCL job would report: eight ranks to a node, of which one hangs in the end.
// Stacks and software are those of tests/data/runs/deadlock, and the GPUs those of tests/data/nvidia-smi.xml.
#pragma once

#include "common/records/records.h"

namespace rankwatch {

class MadeUpJob {
 public:
  static constexpr int kRanksOnNode = 8;

  explicit MadeUpJob(int nodes);

  // Two thirds of the way through the ranks.
  [[nodiscard]] Rank culprit() const { return 2 * world_size_ / 3; }

  // The job has worked for `busy`, and has made a call for each millisecond of that.
  [[nodiscard]] Counters sample(Node node, Millis busy, Millis interval) const;
  [[nodiscard]] Stacks stacks(Node node, int snapshot, Millis busy) const;
  // The culprit computes in three of five samples, and the others in one.
  [[nodiscard]] ProfileSummary profile(Millis now) const;

  Inventory inventory;
  Health health;
  std::string gpu_xml;

 private:
  int world_size_;
  RankStacks waiting_;
  RankStacks blocked_;
};

}  // namespace rankwatch
