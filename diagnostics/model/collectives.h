// The ranks' flight recorders, lined up by group and sequence number.
#pragma once

#include <tuple>

#include "diagnostics/model/snapshots.h"

namespace rankwatch {

class JobModel;

// What a rank waits in.
struct AwaitedCall {
  std::string name;           // empty if only "a collective" is known
  std::int64_t sequence = 0;  // of a collective in its group, where that is known
  std::string group;          // empty for the default one
  std::string locked_file;    // where it waits for a lock on a file

  [[nodiscard]] auto key() const { return std::tie(name, sequence, group, locked_file); }
  bool operator<(const AwaitedCall& other) const { return key() < other.key(); }
};

AwaitedCall awaited_call(const Collective& call);

class Collectives {
 public:
  // From a snapshot, which may be null, and from the dump files of ranks that have ended.
  Collectives(const JobModel& model, const Snapshot* snapshot);

  // The first call that the rank has begun and not finished, or null.
  [[nodiscard]] const Collective* pending(Rank rank) const;
  // The same, or the send or receive that comes before it.
  [[nodiscard]] const Collective* first_unfinished(Rank rank) const;
  // The members that have launched that call behind another unfinished one.
  [[nodiscard]] RankSet held_back_from(const Collective& call) const;
  // The members of its group that have not begun that call. A rank with no call in the group counts only if the dump
  // lists it as a member and it waits in no other call: a dump may hold only the unfinished ones.
  [[nodiscard]] RankSet absent_from(const Collective& call) const;
  // The ranks that have not finished calls which another member of the group finished well before.
  [[nodiscard]] RankSet lagging() const;

  struct Side {
    RankSet ranks;
    Collective call;
  };
  // The first call on which members of a group disagree, the smallest side first. Empty if there is none.
  [[nodiscard]] std::vector<Side> first_mismatch() const;
  // The number of the rank's latest call in the group of that call.
  [[nodiscard]] std::int64_t reached_by(Rank rank, const Collective& call) const;
  // The first call of that group, before that call, which the two ranks have made on different lines: as each made it.
  [[nodiscard]] std::optional<std::pair<Collective, Collective>> first_parting(Rank one, Rank other,
                                                                               const Collective& call) const;

 private:
  using GroupKey = std::pair<std::string, Rank>;
  static GroupKey group_of(const Collective& call) { return {call.group, call.lowest_member}; }

  // In a large job, many ranks share one.
  struct List {
    const std::vector<Collective>* calls = nullptr;
    std::vector<Rank> ranks;
  };

  std::map<Rank, const std::vector<Collective>*> calls_;
  std::vector<List> lists_;
  std::map<GroupKey, std::map<std::size_t, std::int64_t>> reached_;  // by group and list
};

}  // namespace rankwatch
