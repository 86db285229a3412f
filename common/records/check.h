// What `check` asks of a node, and what the node finds.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "common/base/duration.h"
#include "common/base/environment.h"
#include "common/records/gpus.h"

namespace rankwatch {

enum class CheckSubject { clock, node, health, gpus, tcp, all_reduce };
constexpr std::array<std::string_view, 6> names_of(CheckSubject /*unused*/) {
  return {"clock", "node", "health", "gpus", "tcp", "all_reduce"};
}

struct CheckOrder {
  static constexpr auto kType = "check";
  CheckSubject subject = CheckSubject::node;
  Millis deadline = 30s;
  Strings names;  // of hosts, which the node should be able to resolve
  // Nodes that are tested together meet at their leader's address.
  bool leads = false;
  std::string address;
  int port = 0;
  std::string password;
  int followers = 0;
  int first_gpu = 0;  // of this node, in an all-reduce
  int gpus = 0;       // of all nodes in it
  std::int64_t bytes = 0;
  RANKWATCH_FIELDS(subject, deadline, names, leads, address, port, password, followers, first_gpu, gpus, bytes)
};

struct GpuTest {
  std::string name;
  std::string uuid;
  std::int64_t tested_bytes = 0;
  std::int64_t wrong_words = 0;
  std::int64_t wrong_products = 0;
  double gigaflops = 0;
  std::string failure;  // of a call to the driver
  RANKWATCH_FIELDS(name, uuid, tested_bytes, wrong_words, wrong_products, gigaflops, failure)
};

struct Room {
  std::string path;
  std::int64_t free_mib = 0;
  RANKWATCH_FIELDS(path, free_mib)
};

struct Leftover {
  std::string run;
  Pid pid = 0;
  std::string name;
  RANKWATCH_FIELDS(run, pid, name)
};

// The members that the subject calls for.
struct CheckAnswer {
  static constexpr auto kType = "check_answer";
  std::string failure;  // the test went wrong
  std::string skipped;  // the node lacks what the test needs
  Millis wall_clock{};
  Environment facts;
  std::string own_name;
  Strings own_addresses;  // that its name resolves to
  Strings unresolved;
  std::vector<Room> rooms;
  std::vector<Leftover> leftovers;
  int stale_segments = 0;  // NCCL's files in /dev/shm that no process maps
  std::vector<Xid> xids;
  Health health;
  int spare_port = 0;
  std::vector<GpuTest> tests;
  double bytes_per_second = 0;  // received over TCP; or of an all-reduce, the bus bandwidth
  RANKWATCH_FIELDS(failure, skipped, wall_clock, facts, own_name, own_addresses, unresolved, rooms, leftovers,
                   stale_segments, xids, health, spare_port, tests, bytes_per_second)
};

}  // namespace rankwatch
