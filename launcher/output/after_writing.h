// Holds back what is shown or acknowledged until the run directory has it, so that no kill can lose it. A disk that is
// full or dead is not waited for: the job's output matters more.
#pragma once

#include <deque>

#include "common/base/event_loop.h"
#include "common/records/run_writer.h"

namespace rankwatch {

class AfterWriting {
 public:
  AfterWriting(EventLoop& loop, RunWriter& writer, Millis timeout) : loop_{loop}, writer_{writer}, timeout_{timeout} {}

  // Callbacks run in order, once what the writer has been given by now is written.
  void then(Callback callback);
  void run_all();
  // Whether the disk has taken nothing for the time-out, and is no longer waited for.
  [[nodiscard]] bool is_stalled() const { return is_stalled_; }

 private:
  void ask();
  void on_written();
  void run(std::size_t count);

  EventLoop& loop_;
  RunWriter& writer_;
  Millis timeout_;
  std::deque<Callback> waiting_;
  std::size_t asked_for_ = 0;  // of those, by the question that is with the writer
  bool is_asking_ = false;
  bool is_stalled_ = false;
  Subscription deadline_;
  Lifetime lifetime_;
};

}  // namespace rankwatch
