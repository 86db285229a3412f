// Holds the agent's bulk data until the uplink has credit for it: the ranks' output, then their Nsight Systems reports,
// then Done. Small replies do not pass through here, so a backlog of output delays none of them.
#pragma once

#include <map>

#include "agent/core/reply_channel.h"
#include "agent/ranks/nsys_reports.h"
#include "common/base/spool.h"

namespace rankwatch {

class Outbox {
 public:
  // `nsys_reports` may be null.
  Outbox(ReplyChannel& uplink, NsysReports* nsys_reports);

  // Never waits. Output that finds no room is dropped, and a Warning says how much.
  void push(Output output);
  // Sends as much as the credit allows.
  void flush();
  // Call it when no more output can come. The reports and Done then follow the last output.
  void close();
  // For a new coordinator that has none of the output: drops what waits, and counts each stream from its start.
  void start_anew();

  // For a new coordinator, which may not know that the old one has had Done.
  void repeat_done();

 private:
  enum class Stage { open, closing, closed };

  struct Sent {
    std::uint64_t bytes = 0;
    std::int64_t lines = 0;
  };

  void send(Output output);
  void note_dropped(const std::string& message);

  ReplyChannel& uplink_;
  NsysReports* nsys_reports_;
  Spool spool_;
  std::map<Rank, std::size_t> dropped_bytes_;
  std::map<std::pair<Rank, Stream>, Sent> sent_;
  Stage stage_ = Stage::open;
};

}  // namespace rankwatch
