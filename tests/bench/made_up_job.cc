#include "tests/bench/made_up_job.h"

#include "common/base/files.h"
#include "common/records/run_directory.h"
#include "diagnostics/import/parsers/nvidia_smi.h"
#include "diagnostics/model/stacks/profile_summary.h"

namespace rankwatch {

MadeUpJob::MadeUpJob(int nodes) : world_size_{nodes * kRanksOnNode} {
  const auto data = own_variable("RANKWATCH_TEST_DATA");
  const auto run = data + "/runs/deadlock";
  read_records(run, read_manifest(run), [&](const Record& record) {
    if (const auto* found = std::get_if<Inventory>(&record.event); found != nullptr && inventory.facts.empty())
      inventory = *found;
    if (const auto* stacks = std::get_if<Stacks>(&record.event)) {
      for (const auto& rank : stacks->ranks) (rank.rank == 3 ? blocked_ : waiting_) = rank;
    }
  });
  gpu_xml = read_file(data + "/nvidia-smi.xml").value();
  health.state = parse_smi_xml(gpu_xml).value();
  const Gpu sound{.name = health.state.gpus.front().name,
                  .memory_used_mib = 70000,
                  .utilization_percent = 100,
                  .temperature_celsius = 60};
  health.state.gpus.assign(kRanksOnNode, sound);
  health.state.attached.reset();
}

Counters MadeUpJob::sample(Node node, Millis busy, Millis interval) const {
  Counters sample{.interval = interval};
  for (Rank rank = node * kRanksOnNode; rank < (node + 1) * kRanksOnNode; ++rank) {
    sample.ranks.push_back({.rank = rank,
                            .cpu = busy,
                            .io_bytes = 1000 * busy.count(),
                            .memory_mib = 4000 + busy.count() % 7,
                            .has_torch = true,
                            .has_cuda = true,
                            .nccl_calls = busy.count()});
  }
  return sample;
}

Stacks MadeUpJob::stacks(Node node, int snapshot, Millis busy) const {
  Stacks stacks{.snapshot = snapshot};
  for (Rank rank = node * kRanksOnNode; rank < (node + 1) * kRanksOnNode; ++rank) {
    auto& one = stacks.ranks.emplace_back(rank == culprit() ? blocked_ : waiting_);
    one.rank = rank;
    one.processes.front().pid = 1000 + rank % kRanksOnNode;
    if (snapshot == 0) one.collectives.clear();
    one.communicators = {{.id = "1",
                          .rank = rank,
                          .size = world_size_,
                          .launched = busy.count() - (rank == culprit() ? 1 : 0),
                          .kinds = {{"AllReduce", 1 << 20, "float"}},
                          .recent = std::vector<int>(snapshot == 0 ? 4 : 128)}};
  }
  return stacks;
}

ProfileSummary MadeUpJob::profile(Millis now) const {
  constexpr int kLines = 5;
  ProfileSummary round{.bytes_per_second = 1 << 30};
  StackTabler tabler{round.stacks};
  for (Rank rank = 0; rank < world_size_; ++rank) {
    Profile profile{.first_slot = now / kProfileSlot};
    for (int line = 0; line < kLines; ++line) {
      Frames frames{{.function = "train", .file = "train.py", .line = 10 + line}};
      if (line >= (rank == culprit() ? 3 : 1))
        frames.insert(frames.begin(),
                      {.function = "all_reduce", .file = "/env/site-packages/torch/distributed/distributed_c10d.py"});
      profile.samples.push_back({.python = frames, .count = kProfileSlots / kLines});
    }
    for (int slot = 0; slot < kProfileSlots; ++slot) profile.slots.push_back(slot % kLines);
    round.ranks.push_back(summary_of(rank, profile));
    tabler.add({.rank = rank, .profile = profile});
  }
  return round;
}

}  // namespace rankwatch
