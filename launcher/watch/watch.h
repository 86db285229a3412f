// Follows a running job: looks closer when it falls quiet, and speaks up when the verdict changes.
#pragma once

#include "diagnostics/model/stall.h"
#include "diagnostics/verdict/verdict.h"
#include "launcher/watch/snapshots.h"

namespace rankwatch {

class Watch {
 public:
  struct Handlers {
    std::function<void(const std::string&)> on_notice;
    std::function<void(const Verdict&)> on_verdict;  // a new one, or Cause::none when the last is withdrawn
    Callback on_overdue;                             // the job is hung, and is to be ended
  };

  Watch(EventLoop& loop, Journal& journal, Snapshots& snapshots, Handlers handlers);

 private:
  void tick();
  void judge();
  void poll_if_quiet();
  // Whether the stall's snapshot is in.
  bool prepare_for(const Stall& stall);
  void announce(const Verdict& verdict);

  Journal& journal_;
  const JobModel& model_;
  const Policy& policy_;
  Snapshots& snapshots_;
  Handlers handlers_;
  Millis polled_at_{};
  Millis snapshot_asked_at_{};
  std::string snapshot_identity_;
  std::optional<Millis> noticed_stall_;
  bool noticed_decay_ = false;
  bool noticed_throttled_gpu_ = false;
  bool noticed_unread_stacks_ = false;
  Verdict announced_;
  Millis resting_until_{};
  bool has_failed_ = false;
  Subscription ticks_;
};

}  // namespace rankwatch
