// Takes the stacks of a node's ranks under a deadline: captures on throwaway threads, then a probe process.
// Every request is answered, if only with why there are no stacks.
#pragma once

#include <deque>

#include "agent/core/fail_soft.h"
#include "agent/observe/probe_process.h"
#include "agent/probes/capture.h"

namespace rankwatch {

class StackTaker {
 public:
  using OnStacks = std::function<void(std::vector<RankStacks>)>;

  StackTaker(EventLoop& loop, Children& children, FailSoft& fail_soft, const std::string& bundle,
             std::function<LocalJob()> job);

  // Requests are served one after another.
  void take(ProbeTask task, OnStacks on_stacks);
  void stop();

 private:
  struct Request {
    ProbeTask task;
    OnStacks on_stacks;
  };
  struct Attempt;
  using AttemptPtr = std::shared_ptr<Attempt>;

  void begin();
  void capture(const AttemptPtr& attempt, std::vector<RankCapture> states);
  void capture_rank(const AttemptPtr& attempt, RankCapture rank);
  void probe(const AttemptPtr& attempt);
  void finish(const AttemptPtr& attempt, const std::string& why_missing);

  EventLoop& loop_;
  FailSoft& fail_soft_;
  ProbeProcess probe_;
  std::function<LocalJob()> job_;
  std::deque<Request> requests_;
  AttemptPtr current_;
  bool listing_ = false;
  std::shared_ptr<ChildHistory> child_history_ = std::make_shared<ChildHistory>();  // the listing thread's
  RankSet being_captured_;
  Subscription deadline_;
};

}  // namespace rankwatch
