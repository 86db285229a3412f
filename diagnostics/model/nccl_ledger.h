// The ranks' NCCL calls, lined up by communicator.
#pragma once

#include "diagnostics/model/collectives.h"
#include "diagnostics/model/stall.h"

namespace rankwatch {

class NcclLedger {
 public:
  // From the ranks that have ended, the snapshot and the stall's polls. The last two may be null.
  NcclLedger(const JobModel& model, const Snapshot* snapshot, const Stall* stall);

  struct Pending {
    AwaitedCall call;
    RankSet awaited;
  };

  // What the rank has launched and others have not. Its GPU cannot get past that, whatever its threads do.
  [[nodiscard]] std::optional<Pending> pending(Rank rank) const;
  // The first collective on which members disagree, the smallest side first. Empty if there is none.
  [[nodiscard]] const std::vector<Collectives::Side>& mismatch() const { return mismatch_; }
  [[nodiscard]] bool disagrees(Rank rank) const;
  // The latest collective, if every one of the ranks has launched all that its peers have.
  [[nodiscard]] std::optional<AwaitedCall> common_call(const RankSet& ranks) const;

 private:
  struct Member {
    Rank rank = 0;
    const Communicator* calls = nullptr;
  };

  struct Group {
    std::string name;
    std::map<int, Member> members;  // by their rank in it
    std::int64_t fewest = INT64_MAX;
    std::vector<Rank> furthest_behind;
    bool is_countable = true;
  };

  void add(Rank rank, const std::vector<Communicator>& communicators, int world_size);
  void find_mismatch(const Group& group);

  std::map<std::string, Group> groups_;
  std::map<Rank, const std::vector<Communicator>*> ranks_;
  std::vector<Collectives::Side> mismatch_;
  bool counts_closed_ = false;
};

}  // namespace rankwatch
