// Who holds which connection is known only from all changes, so those of a dropped sample go into the next one kept.
#pragma once

#include <map>
#include <set>

#include "common/records/records.h"

namespace rankwatch {

class DroppedSamples {
 public:
  void drop(const Counters& sample);
  void complete(Counters& sample);

 private:
  struct Changes {
    std::set<Fingerprint> opened;
    std::set<Fingerprint> closed;
  };

  std::map<Rank, Changes> changes_;
};

}  // namespace rankwatch
