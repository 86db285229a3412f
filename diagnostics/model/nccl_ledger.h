// The ranks' NCCL calls, lined up by communicator.
#pragma once

#include "diagnostics/model/collectives.h"
#include "diagnostics/model/stall.h"

namespace rankwatch {

// What a rank's GPU is at, if the rank waits for it.
enum class GpuWork {
  unknown,
  open_call,     // a call is launched and not completed, and nothing says whether the GPU has reached it
  no_open_call,  // by the flight recorder, which does not see CUDA graphs or other libraries' calls
  own_kernel,    // it is in no kernel of NCCL's
  nccl,
};

class NcclLedger {
 public:
  // From the ranks that have ended, the snapshot and the stall's polls. The last two may be null.
  NcclLedger(const JobModel& model, const Snapshot* snapshot, const Stall* stall);

  struct Pending {
    AwaitedCall call;
    RankSet awaited;
  };

  // The call that the rank's GPU is in and others have not begun. Where that is not known, what the rank has launched
  // and others have not. Its GPU cannot get past that, whatever its threads do.
  [[nodiscard]] std::optional<Pending> pending(Rank rank) const;
  // The call that its GPU is in, where NCCL's events say so. `awaited` is empty if all members are in it.
  [[nodiscard]] std::optional<Pending> running(Rank rank) const;
  [[nodiscard]] GpuWork work_of(Rank rank) const;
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
    std::int64_t most_begun = 0;
    std::map<std::int64_t, RankSet> by_begun;
    RankSet not_running;
    bool is_countable = true;
    bool is_replaced = true;  // all members have closed it and have another open, as after a shrink
  };

  void add(Rank rank, const std::vector<Communicator>& communicators, int world_size);
  [[nodiscard]] std::optional<Pending> launched_alone(Rank rank) const;
  [[nodiscard]] bool may_be_in_broadcast(Rank rank) const;
  [[nodiscard]] std::int64_t open_calls_of(Rank rank) const;
  void find_mismatch(const Group& group);

  std::map<std::string, Group> groups_;
  std::map<Rank, const std::vector<Communicator>*> ranks_;
  std::map<Rank, const std::vector<GroupStatus>*> statuses_;
  std::vector<Collectives::Side> mismatch_;
  bool counts_closed_ = false;
};

}  // namespace rankwatch
