// Asks the ranks for PyTorch's flight recorders, through the thread that the preloaded library has in each.
#pragma once

#include <functional>
#include <list>
#include <map>
#include <set>

#include "agent/core/fail_soft.h"
#include "agent/inrank/protocol.h"
#include "agent/probes/proc/job_processes.h"

namespace rankwatch {

// What one rank's recorders have said.
struct Recorded {
  bool has_dump = false;  // PyTorch has a function that we know
  std::vector<Collective> calls;
  std::vector<GroupStatus> groups;
};

class RecorderReader {
 public:
  using Recorders = std::map<Rank, Recorded>;
  using OnRead = std::function<void(const Recorders&)>;

  RecorderReader(EventLoop& loop, FailSoft& fail_soft, std::function<LocalJob()> job)
      : loop_{loop}, fail_soft_{fail_soft}, job_{std::move(job)} {}

  // Calls back with the ranks that have answered, when all have or their time is up. Requests are served in turn.
  void read(DumpKind kind, OnRead on_read);
  void read_with_sites(Millis deadline, OnRead on_read);
  // The threads that have been asked. They read pages of PyTorch's code and Python's modules, which is not the job's
  // work.
  [[nodiscard]] const std::vector<int>& reading_threads() const { return reading_threads_; }

  // The bytes that a process sends after its notice. Empty ones end its answer.
  void add(Pid pid, std::string_view bytes);

 private:
  struct Request {
    DumpKind kind = kDumpStatus;
    Millis deadline{};
    OnRead on_read;
  };
  struct Answer {
    Rank rank = 0;
    std::string bytes;
    bool is_whole = false;
  };

  void begin();
  void parse();
  void finish(const Recorders& recorders);

  EventLoop& loop_;
  FailSoft& fail_soft_;
  std::function<LocalJob()> job_;
  std::list<Request> requests_;
  std::map<Pid, Answer> answers_;
  std::set<Pid> busy_;  // a thread that is blocked in a dump is not asked again
  std::vector<int> reading_threads_;
  bool is_awaiting_ = false;
  Subscription deadline_;
};

}  // namespace rankwatch
