// A PMIx server, by which Open MPI's ranks find each other. It is the job's own libpmix, in a process of its own.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/wire/messages.h"

namespace rankwatch {

struct PmixJob {
  std::string library;
  std::string folder;  // private, and removed with the job
  std::string name;
  Node node = 0;
  Start start;
  RANKWATCH_FIELDS(library, folder, name, node, start)
};

// From the agent to the server. The first message describes the job, and each later one holds a result.
struct PmixOrder {
  PmixJob job;
  Gathered gathered;
  RANKWATCH_FIELDS(job, gathered)
};

// From the server to the agent. The first message holds each rank's variables or a failure. Each later one sets one of
// the other members.
struct PmixNews {
  std::vector<Environment> environments;
  std::string failure;
  std::optional<Gather> gather;
  std::optional<Rank> connected;
  std::optional<Rank> aborted;
  int code = 0;
  RANKWATCH_FIELDS(environments, failure, gather, connected, aborted, code)
};

// Messages travel in frames, on the server's standard input.
std::string pmix_request(const PmixOrder& order);
PmixNews decode_pmix_news(std::string_view frame);

// The process's main function.
void serve_pmix();

}  // namespace rankwatch
