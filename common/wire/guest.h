// What the processes of one copy of `watch` say to each other, and how a copy addresses a coordinator.
//
//   front -- FrontNotice --> agent <-- Leads -- keeper
//         <-- one byte -----       -- KeeperRequest -->
#pragma once

#include <cstring>

#include "common/wire/messages.h"
#include "common/wire/transport.h"

namespace rankwatch {

// It is sent as its bytes.
struct FrontNotice {
  enum class Kind : std::int32_t {
    started,  // the first, which the keeper reads; the value is the command's pid
    signal,   // that the command has been sent
    dropped,  // the KiB of output that the agent was too slow to get a copy of
    ended,    // the value is a status of wait(2)
  };

  Kind kind = Kind::started;
  std::int32_t value = 0;
};

// The agent's answers to the front process.
constexpr char kWaitForVerdict = 'w';
constexpr char kEndingHungCommand = 'h';

// The first frame that the agent reads from its keeper.
struct GuestBootstrap {
  std::string id;  // of this copy
  Node node = 0;
  Pid front = 0;
  Pid command_pid = 0;
  std::vector<Pid> own_processes;  // the front's children that are not the job's
  Strings command;
  std::string directory;
  std::string platform;  // empty if there is none that ends jobs
  bool ends_hung_command = false;
  Millis grace{};
  Millis head_timeout{};  // a copy that has found no head in this time watches alone
  int front_socket = -1;
  int output = -1;  // the copies of the command's output
  int errors = -1;
  int rank_listener = -1;  // the preloaded library's socket, which only the first agent gets
  bool reads_variables = false;
  RANKWATCH_FIELDS(id, node, front, command_pid, own_processes, command, directory, platform, ends_hung_command, grace,
                   head_timeout, front_socket, output, errors, rank_listener, reads_variables)
};

// Where coordinators may be, and the keys for them. It replaces the last one.
struct Leads {
  std::string coordinator_key;
  std::string public_key;
  std::string secret_key;
  Strings endpoints;
  std::vector<int> ports;  // at which a successor may listen
  RANKWATCH_FIELDS(coordinator_key, public_key, secret_key, endpoints, ports)

  bool operator==(const Leads&) const = default;
};

struct KeeperRequest {
  enum class Kind {
    search,     // the head does not answer, so its address or keys may have changed
    rest,       // it answers
    take_over,  // no coordinator answers, and it is this copy's turn
    step_down,  // an earlier coordinator than this copy's answers again
  };

  Kind kind = Kind::search;
  std::vector<Record> recap;  // see Successors
  RANKWATCH_FIELDS(kind, recap)
};
constexpr std::array<std::string_view, 4> names_of(KeeperRequest::Kind /*unused*/) {
  return {"search", "rest", "take_over", "step_down"};
}

// It goes before each packet of a Link between a copy and a coordinator, so that a coordinator that has started anew at
// the same address is not taken for the old one. A packet that has nothing else asks who is there, or answers that.
struct CoordinatorTag {
  std::uint64_t id = 0;
  std::int64_t precedence = 0;  // 0 for the head; copies prefer the lowest

  [[nodiscard]] std::string before(std::string_view packet) const {
    return std::string{reinterpret_cast<const char*>(this), sizeof *this}.append(packet);
  }

  // Removes it from the packet. A packet that is too short has the id 0.
  static CoordinatorTag take_from(std::string_view& packet) {
    CoordinatorTag tag;
    if (packet.size() >= sizeof tag) std::memcpy(&tag, packet.data(), sizeof tag);
    packet.remove_prefix(std::min(packet.size(), sizeof tag));
    return tag;
  }
};

}  // namespace rankwatch
