// Decides whether the signals that the copies of `watch` have passed on are what ends the job. A command may handle one
// and go on, so a signal is recorded as the job's end only once something ends after it.
#pragma once

#include "launcher/watch/journal.h"

namespace rankwatch {

class OutsideSignals {
 public:
  using Recorder = std::function<void(std::optional<Node>, const Event&)>;

  OutsideSignals(const Journal& journal, Recorder record) : journal_{journal}, record_{std::move(record)} {}

  void on(Node node, const SignalPassed& passed);
  void on(Node node, const Evicted& evicted);

  // Call it before a rank's or a command's end is recorded.
  void before_end();
  void tick();

 private:
  [[nodiscard]] bool is_aftermath() const;

  const Journal& journal_;
  Recorder record_;
  std::map<Node, Evicted> evictions_;
  bool is_from_scheduler_ = false;
  int signal_ = 0;
  Millis signalled_at_{};
};

}  // namespace rankwatch
