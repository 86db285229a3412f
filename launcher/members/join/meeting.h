// How launchers that were started once on each node, as torchrun is, find each other and become one run.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/base/fields.h"
#include "common/base/text.h"
#include "launcher/members/auth/secure_socket.h"

namespace rankwatch {

struct MeetingPlace {
  std::string host;
  int port = 0;
  int nodes = 0;
  std::optional<int> node_rank;  // without one, the node at that address leads
  std::string job;               // --rdzv-id
  Millis timeout = 15min;
};

// What one node is to run.
struct Introduction {
  std::string host;
  std::optional<int> node_rank;
  int nodes = 0;
  std::string job;
  std::string bundle;
  std::optional<int> ranks;
  Strings command;
  std::string directory;
  RANKWATCH_FIELDS(host, node_rank, nodes, job, bundle, ranks, command, directory)
};

struct Follower {
  Introduction introduction;
  std::shared_ptr<SecureSocket> connection;
};

// For the leader, the others in the order of their ranks. For one of those, its connection.
struct Meeting {
  std::vector<Follower> followers;
  std::shared_ptr<SecureSocket> leader;
};

// Waits until all have come. The port is then free again. Throws Error.
Meeting meet(const MeetingPlace& place, const Introduction& own);

}  // namespace rankwatch
