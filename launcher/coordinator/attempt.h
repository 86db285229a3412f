// One attempt at a job, from the start of its agents to its verdict. It decides when the job stops.
#pragma once

#include <functional>
#include <memory>

#include "diagnostics/verdict/restart.h"
#include "launcher/output/clients.h"
#include "launcher/output/notifier.h"

namespace rankwatch {

struct Context {
  EventLoop& loop;
  Children& children;
  const Job& job;
  Clients& clients;
  Notifier& notifier;
  int input = -1;              // for rank 0
  Callback prepare_directory;  // see RunWriter
  Callback on_taken_over;      // before anything is recorded
  Callback on_started;
  std::function<void(const std::string& why)> on_let_go;  // the job is left as it is, to another coordinator
  std::function<void(int exit_status, const RestartPlan&)> on_end;
  std::function<void(const Verdict&)> on_verdict;  // each that is printed or withdrawn; it may be null
  std::function<void(const Policy&)> on_policy;    // `rankwatch set` may have changed it
};

class Attempt {
 public:
  virtual ~Attempt() = default;

  // 0: the command that started the job is gone.
  virtual void on_signal(int signal) = 0;
  // Writes all evidence, for a coordinator that leaves its job running.
  virtual void save() = 0;
  virtual void lose(Node node, const std::string& why) = 0;
  virtual void evict(Node node, const Evicted& event) = 0;
  // After an error of our own. A job whose ranks run goes on, and the result is true. Any other is given up.
  virtual bool survive(const std::string& error) = 0;
};

std::unique_ptr<Attempt> start_attempt_of(Context context);

}  // namespace rankwatch
