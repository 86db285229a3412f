#include "agent/ranks/attached_ranks.h"

namespace rankwatch {
namespace {

constexpr Millis kPollInterval = 200ms;

}  // namespace

void AttachedRanks::watch(const std::vector<ForeignProcess>& processes) {
  for (const auto& process : processes) {
    running_.push_back({.rank = process.rank.value_or(0), .pid = process.pid});
    on_event_(RankStarted{.rank = running_.back().rank, .pid = process.pid});
  }
  polling_ = loop_.every(kPollInterval, [this] { drop_ended(); });
}

void AttachedRanks::drop_ended() {
  std::erase_if(running_, [this](const RankRoot& root) {
    if (const auto process = read_process(root.pid); process && !process->is_dead()) return false;
    on_event_(RankGone{root.rank});
    return true;
  });
}

}  // namespace rankwatch
