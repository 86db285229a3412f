#include "agent/observe/stack_taker.h"

#include <algorithm>

#include "agent/probes/probe_protocol.h"
#include "agent/probes/stack_probe.h"
#include "common/base/strf.h"
#include "common/wire/bundle.h"

namespace rankwatch {
namespace {

constexpr Millis kCaptureDeadline = 4s;
constexpr Millis kProbeDeadline = 12s;  // libraries may have to come over a network file system
constexpr Millis kReapTimeout = 500ms;
constexpr auto kTask = "reading the ranks' stacks";
constexpr auto kStuck = "its memory cannot be read: it seems stuck in the kernel";

}  // namespace

struct StackTaker::Attempt {
  enum class Stage { capturing, probing, finished };

  Stage stage = Stage::capturing;
  LocalJob job;
  std::map<Rank, RankCapture> states;
  RankSet awaited;
  std::map<Rank, std::string> failures;  // why we could not capture these ranks, through no fault of theirs
  Capture capture;
  std::vector<std::shared_ptr<std::vector<UniqueFd>>> descriptors;
  std::map<Rank, RankStacks> stacks;
};

StackTaker::StackTaker(EventLoop& loop, Children& children, FailSoft& fail_soft, const std::string& bundle,
                       std::function<LocalJob()> job)
    : loop_{loop},
      fail_soft_{fail_soft},
      probe_{loop, children, {agent_command(bundle, "stacks")}},
      job_{std::move(job)} {}

void StackTaker::take(ProbeTask task, OnStacks on_stacks) {
  requests_.push_back({.task = std::move(task), .on_stacks = std::move(on_stacks)});
  begin();
}

void StackTaker::stop() {
  if (current_) current_->stage = Attempt::Stage::finished;
  requests_.clear();
  deadline_.reset();
  probe_.stop();
}

void StackTaker::begin() {
  if (current_ || requests_.empty()) return;
  const auto attempt = current_ =
      std::make_shared<Attempt>(Attempt{.job = job_(), .capture = {.task = requests_.front().task}});
  if (const auto& task = attempt->capture.task; task.depth == Depth::error) {
    const auto root = root_above(task.failing, attempt->job);
    std::erase_if(attempt->job.roots, [&](const RankRoot& one) { return !root || one.rank != root->rank; });
  }
  deadline_ = loop_.after(kCaptureDeadline, [this, attempt] { probe(attempt); });
  if (std::exchange(listing_, true)) return;
  const auto list = [this, attempt, job = attempt->job, history = child_history_]() -> Callback {
    history->prune();
    std::vector<RankCapture> states;
    for (const auto& [rank, processes] : processes_by_rank(job))
      states.push_back(capture_states(rank, processes, *history));
    return [this, attempt, states] {
      listing_ = false;
      if (attempt->stage == Attempt::Stage::capturing) capture(attempt, states);
    };
  };
  fail_soft_.in_background(kTask, list, [this, attempt](const std::string& why) {
    listing_ = false;
    if (attempt->stage == Attempt::Stage::capturing) finish(attempt, why);
  });
}

// Each rank is captured on its own thread, so that one stuck rank does not hide the others.
void StackTaker::capture(const AttemptPtr& attempt, std::vector<RankCapture> states) {
  RankSet alive;
  for (auto& rank : states) {
    alive.insert(rank.rank);
    if (rank.has_more_processes) {
      fail_soft_.warn("reading all stacks of a rank",
                      strf("it has over {} processes, and the rest are left out", rank.processes.size()));
    }
    attempt->states[rank.rank] = rank;
    if (!being_captured_.insert(rank.rank).second) continue;
    attempt->awaited.insert(rank.rank);
    capture_rank(attempt, std::move(rank));
  }
  std::erase_if(attempt->job.roots, [&](const RankRoot& root) { return !alive.contains(root.rank); });
  if (attempt->awaited.empty()) probe(attempt);
}

void StackTaker::capture_rank(const AttemptPtr& attempt, RankCapture rank) {
  const auto settle = [this, attempt, number = rank.rank](const Callback& keep_result) {
    being_captured_.erase(number);
    if (attempt->stage != Attempt::Stage::capturing) return;
    keep_result();
    attempt->awaited.erase(number);
    if (attempt->awaited.empty()) probe(attempt);
  };
  const auto on_failure = [attempt, settle, number = rank.rank](const std::string& why) {
    settle([&] { attempt->failures[number] = why; });
  };
  auto copy = [attempt, settle, depth = attempt->capture.task.depth, rank = std::move(rank)]() mutable -> Callback {
    const auto descriptors = std::make_shared<std::vector<UniqueFd>>();
    capture_stacks(rank, depth, *descriptors);
    return [attempt, settle, descriptors, rank = std::move(rank)] {
      settle([&] {
        attempt->capture.ranks.push_back(rank);
        attempt->descriptors.push_back(descriptors);
      });
    };
  };
  fail_soft_.in_background(kTask, std::move(copy), on_failure);
}

void StackTaker::probe(const AttemptPtr& attempt) {
  attempt->stage = Attempt::Stage::probing;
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
  } catch (const std::exception& error) {
    finish(attempt, error.what());
  }
  attempt->descriptors.clear();
}

void StackTaker::finish(const AttemptPtr& attempt, const std::string& why_missing) {
  attempt->stage = Attempt::Stage::finished;
  std::vector<RankStacks> ranks;
  for (const auto& root : attempt->job.roots) {
    if (attempt->stacks.contains(root.rank)) {
      ranks.push_back(std::move(attempt->stacks[root.rank]));
    } else if (attempt->states.contains(root.rank)) {
      ranks.push_back(states_only(attempt->states[root.rank],
                                  attempt->failures.contains(root.rank) ? attempt->failures[root.rank] : why_missing));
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
