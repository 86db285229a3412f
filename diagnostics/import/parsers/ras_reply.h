// What NCCL's RAS answers to VERBOSE STATUS, as text or JSON.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rankwatch {

struct RasRank {
  int rank = 0;  // in its communicator
  int pid = 0;
  std::string host;
};

struct RasReply {
  // Against most ranks, in some operation. One that is both has called another operation than they have.
  std::vector<RasRank> behind;
  std::vector<RasRank> ahead;
  std::vector<RasRank> missing;  // stopped or dead
  std::vector<RasRank> failed;   // with an error, which is often about a missing one
};

std::optional<RasReply> parse_ras_reply(std::string_view reply);

}  // namespace rankwatch
