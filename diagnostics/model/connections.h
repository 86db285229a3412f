// Which ranks hold the ends of each open TCP connection.
#pragma once

#include <map>
#include <optional>

#include "common/base/fingerprint.h"
#include "common/base/rank_set.h"

namespace rankwatch {

class Connections {
 public:
  // `end` is an entry of RankCounters::opened.
  void open(Fingerprint end, Rank rank);
  void close(Fingerprint connection, Rank rank);

  [[nodiscard]] RankSet holders_of(Fingerprint connection) const;
  [[nodiscard]] bool joins_ranks(Fingerprint connection) const;

 private:
  [[nodiscard]] std::optional<Rank> holder_behind_nat(Fingerprint connection) const;

  std::map<Fingerprint, RankSet> holders_;
  std::map<Fingerprint, Rank> lone_ends_;  // of the connections that have one holder
};

}  // namespace rankwatch
