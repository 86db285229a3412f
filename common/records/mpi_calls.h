// What an MPI rank is doing, by the record that the preloaded library keeps of its calls.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/base/fields.h"
#include "common/base/ids.h"

namespace rankwatch {

// MPI's collectives are stored as a flight recorder's are, with their communicator as the group.
constexpr auto kMpiWorld = "MPI_COMM_WORLD";

struct MpiTransfer {
  bool is_send = false;
  std::optional<Rank> peer;  // nothing for MPI_ANY_SOURCE, or in a communicator whose members are not known
  std::optional<int> tag;    // nothing for MPI_ANY_TAG
  std::int64_t count = 0;
  std::string communicator;  // the same name on all its members; empty if it is not known
  RANKWATCH_FIELDS(is_send, peer, tag, count, communicator)
};

struct MpiCalls {
  std::string call;                 // that it is in, or that it polls with; empty for any other
  std::vector<MpiTransfer> open;    // what that call waits for. Of several, some may have ended.
  std::vector<MpiTransfer> recent;  // at a snapshot: its other latest transfers, each kind once, the latest first
  RANKWATCH_FIELDS(call, open, recent)
};

}  // namespace rankwatch
