#include "agent/observe/stack_taker.h"

#include <algorithm>
#include <thread>

#include "agent/probes/probe_protocol.h"
#include "agent/probes/stack_probe.h"
#include "common/base/error.h"
#include "common/wire/bundle.h"

namespace rankwatch {
namespace {

constexpr Millis kCaptureDeadline = 4s;
constexpr Millis kProbeDeadline = 12s;  // libraries may have to come over a network file system
constexpr Millis kReapTimeout = 500ms;
constexpr auto kStuck = "its memory cannot be read: it seems stuck in the kernel";

}  // namespace

struct StackTaker::PastAttempt {
  enum class Stage { capturing, probing, finished };

  Stage stage = Stage::capturing;
  LocalJob job;
  std::map<Rank, RankCapture> states;
  RankSet awaited;
  Capture capture;
  std::vector<std::shared_ptr<std::vector<UniqueFd>>> descriptors;
  std::map<Rank, RankStacks> stacks;
};

StackTaker::StackTaker(EventLoop& loop, Children& children, const std::string& bundle, std::function<LocalJob()> job)
    : loop_{loop}, probe_{loop, children, {agent_command(bundle, "stacks")}}, job_{std::move(job)} {}

void StackTaker::take(Depth depth, OnStacks on_stacks) {
  requests_.push_back({.depth = depth, .on_stacks = std::move(on_stacks)});
  begin();
}

void StackTaker::stop() {
  if (current_) current_->stage = PastAttempt::Stage::finished;
  requests_.clear();
  deadline_.reset();
  probe_.stop();
}

void StackTaker::begin() {
  if (current_ || requests_.empty()) return;
  const auto attempt = current_ =
      std::make_shared<PastAttempt>(PastAttempt{.job = job_(), .capture = {.depth = requests_.front().depth}});
  deadline_ = loop_.after(kCaptureDeadline, [this, attempt] { probe(attempt); });
  if (std::exchange(listing_, true)) return;
  std::thread{[this, attempt, job = attempt->job, post = loop_.poster()] {
    std::vector<RankCapture> states;
    for (const auto& [rank, processes] : processes_by_rank(job)) states.push_back(capture_states(rank, processes));
    post([this, attempt, states] {
      listing_ = false;
      if (attempt->stage == PastAttempt::Stage::capturing) capture(attempt, states);
    });
  }}.detach();
}

// A thread for each rank, so that one stuck rank hides no other.
void StackTaker::capture(const AttemptPtr& attempt, std::vector<RankCapture> states) {
  RankSet alive;
  for (auto& rank : states) {
    alive.insert(rank.rank);
    attempt->states[rank.rank] = rank;
    if (!being_captured_.insert(rank.rank).second) continue;
    attempt->awaited.insert(rank.rank);
    std::thread{[this, attempt, depth = attempt->capture.depth, rank = std::move(rank),
                 post = loop_.poster()]() mutable {
      const auto descriptors = std::make_shared<std::vector<UniqueFd>>();
      capture_stacks(rank, depth, *descriptors);
      post([this, attempt, descriptors, rank = std::move(rank)] {
        being_captured_.erase(rank.rank);
        if (attempt->stage != PastAttempt::Stage::capturing) return;
        attempt->capture.ranks.push_back(rank);
        attempt->descriptors.push_back(descriptors);
        attempt->awaited.erase(rank.rank);
        if (attempt->awaited.empty()) probe(attempt);
      });
    }}.detach();
  }
  std::erase_if(attempt->job.roots, [&](const RankRoot& root) { return !alive.contains(root.rank); });
  if (attempt->awaited.empty()) probe(attempt);
}

void StackTaker::probe(const AttemptPtr& attempt) {
  attempt->stage = PastAttempt::Stage::probing;
  auto& captured = attempt->capture.ranks;
  if (captured.empty()) {
    finish(attempt, kStuck);
    return;
  }
  std::sort(captured.begin(), captured.end(),
            [](const RankCapture& a, const RankCapture& b) { return a.rank < b.rank; });
  std::vector<int> inherited;
  for (const auto& of_rank : attempt->descriptors) {
    for (const auto& fd : *of_rank) inherited.push_back(fd.get());
  }
  const auto on_rank = [this, attempt](const std::string& frame) {
    auto stacks = decode_rank_stacks(frame);
    const Rank rank = stacks.rank;
    attempt->stacks[rank] = std::move(stacks);
    if (attempt->stacks.size() == attempt->capture.ranks.size()) finish(attempt, kStuck);
  };
  try {
    probe_.start(inherited, on_rank, [this, attempt] { finish(attempt, "the stack probe died"); });
    probe_.send(probe_request(attempt->capture));
    deadline_ = loop_.after(kProbeDeadline, [this, attempt] {
      finish(attempt, "the stack probe did not answer in " + format_duration(kProbeDeadline));
    });
  } catch (const Error& error) {
    finish(attempt, error.what());
  }
  attempt->descriptors.clear();
}

void StackTaker::finish(const AttemptPtr& attempt, const std::string& why_missing) {
  attempt->stage = PastAttempt::Stage::finished;
  std::vector<RankStacks> ranks;
  for (const auto& root : attempt->job.roots) {
    if (attempt->stacks.contains(root.rank)) {
      ranks.push_back(std::move(attempt->stacks[root.rank]));
    } else if (attempt->states.contains(root.rank)) {
      ranks.push_back(states_only(attempt->states[root.rank], why_missing));
    } else {
      ranks.push_back({.rank = root.rank, .unreadable = why_missing});
    }
  }
  const auto request = std::move(requests_.front());
  requests_.pop_front();
  const auto go_on = [this, attempt] {
    if (current_ != attempt) return;
    current_.reset();
    deadline_.reset();
    begin();
  };
  deadline_ = loop_.after(kReapTimeout, go_on);
  probe_.stop(go_on);
  request.on_stacks(std::move(ranks));
}

}  // namespace rankwatch
