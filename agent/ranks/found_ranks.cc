#include "agent/ranks/found_ranks.h"

#include <algorithm>
#include <csignal>

#include "agent/probes/probe_protocol.h"
#include "agent/ranks/dump_files.h"
#include "common/base/error.h"
#include "common/wire/bundle.h"

namespace rankwatch {
namespace {

// Ranks come at the start, and after others have gone. So the gaps between searches grow with the time since then.
constexpr Millis kShortestSearchGap = 100ms;
constexpr Millis kLongestSearchGap = 15s;
constexpr Millis kSearchDeadline = 15s;
constexpr Millis kDecisionTime = 1s;     // a dying process waits this long for its number
constexpr double kComputingCores = 0.3;  // an idle raylet takes a few hundredths
constexpr Millis kNoticeDelay = 20ms;
constexpr Millis kAdoptionTimeout = 10s;  // of a process that has ended

}  // namespace

FoundRanks::FoundRanks(Parts parts)
    : parts_{std::move(parts)}, finder_{parts_.loop, parts_.children, {agent_command(parts_.bundle, "searches")}} {
  parts_.inrank.on_notice = [this](Pid pid, const Notice& notice, std::string_view text) {
    on_notice(pid, notice, text);
  };
  parts_.inrank.report_deaths_when([this] { return monotonic_now() >= std::max(searching_until_, undecided_until_); });
}

void FoundRanks::start(Program program) {
  program_ = std::move(program);
  is_started_ = true;
  changed_at_ = monotonic_now();
  search_later();
}

void FoundRanks::stop() {
  for (auto& [pid, process] : processes_) {
    if (!process.end && process.watch->has_come()) note_end(process, process.watch->status());
  }
  is_stopping_ = true;
  next_search_.reset();
  finder_.stop();
}

LocalJob FoundRanks::job() const {
  auto job = parts_.commands();
  if (!are_adopted_) return job;
  job = {.master_port = job.master_port};
  for (const auto& [pid, process] : processes_) {
    if (!process.is_adopted || process.end) continue;
    job.roots.push_back({process.found.rank, pid});
    job.master_port = process.found.master_port;
  }
  std::sort(job.roots.begin(), job.roots.end(), [](const RankRoot& a, const RankRoot& b) { return a.rank < b.rank; });
  return job;
}

bool FoundRanks::has_launcher_computed() {
  const auto earlier = std::exchange(launchers_cpu_, {});
  const auto interval = monotonic_now() - std::exchange(launchers_read_at_, monotonic_now());
  if (!are_adopted_) return false;
  std::set<Pid> tops{1, ::getpid()};
  for (const auto& root : parts_.commands().roots) tops.insert(read_process(root.pid).value_or(ProcessInfo{}).parent);
  Millis used{};
  bool is_runnable = false;
  for (const auto& root : job().roots) {
    for (auto above = read_process(root.pid);
         above && !tops.contains(above->parent) && !launchers_cpu_.contains(above->parent);) {
      above = read_process(above->parent);
      if (!above || processes_.contains(above->pid)) continue;
      launchers_cpu_[above->pid] = above->cpu;
      if (earlier.contains(above->pid)) used += above->cpu - earlier.at(above->pid);
      is_runnable |= above->state == 'R';
    }
  }
  // On a crowded host, a process that computes gets only a part of a core.
  return used > (is_runnable ? kComputingCores / 3 : kComputingCores) * interval;
}

void FoundRanks::on_notice(Pid pid, const Notice& notice, std::string_view text) {
  const auto known = processes_.find(pid);
  if (known != processes_.end()) known->second.sent_notices = true;
  if (notice.kind == kNoticeTraceback) {
    tracebacks_.add(pid, notice.code, text);
    passing_on_ = parts_.loop.after(kNoticeDelay, [this] { pass_on_tracebacks(); });
    if (known != processes_.end()) return;
  }
  if (notice.kind == kNoticeDying) pass_on_tracebacks();
  if (known != processes_.end() && notice.kind == kNoticeExit) known->second.told_status = {.code = notice.code};
  if (known != processes_.end() && notice.signal != 0) known->second.told_status = {.signal = notice.signal};
  if (notice.kind == kNoticeGroup) told_.push_back({notice.rank, notice.world_size, notice.code, pid});
  if (notice.kind == kNoticeExit || (notice.kind == kNoticeDying && known != processes_.end()) || !is_started_) return;
  searching_until_ = monotonic_now() + kDecisionTime;
  search();
}

void FoundRanks::search() {
  searches_again_ = is_searching_;
  if (is_stopping_ || std::exchange(is_searching_, true)) return;
  std::erase_if(told_, [](const GroupMembership& group) { return !read_process(group.pid); });
  next_search_ = parts_.loop.after(
      kSearchDeadline, [this] { give_up_search("the probe did not answer in " + format_duration(kSearchDeadline)); });
  const auto on_answer = [this](const std::string& frame) {
    search_later();
    on_found(decode_found_ranks(frame));
  };
  try {
    if (!finder_.is_started()) finder_.start({}, on_answer, [this] { give_up_search("the probe died"); });
    finder_.send(probe_request(RankSearch{parts_.commands(), told_}));
  } catch (const Error& error) {
    give_up_search(error.what());
  }
}

void FoundRanks::give_up_search(const std::string& why) {
  finder_.stop();
  searches_again_ = false;
  search_later();
  parts_.fail_soft.warn("looking for ranks below the command", why);
}

// A rank whose standard error is a file has its tracebacks read from there.
void FoundRanks::pass_on_tracebacks() {
  for (const auto& [pid, process] : processes_) {
    if (!process.is_adopted) continue;
    const Output output{.rank = process.found.rank + kFirstOwnFile, .errors = true, .bytes = tracebacks_.take(pid)};
    if (!output.bytes.empty() && !files_.reads_own_errors_of(process.found.rank)) parts_.on_output(output);
  }
}

void FoundRanks::search_later() {
  is_searching_ = false;
  if (!searches_again_) searching_until_ = 0ms;
  const auto gap = std::clamp((monotonic_now() - changed_at_) / 8, kShortestSearchGap, kLongestSearchGap);
  next_search_ = parts_.loop.after(searches_again_ ? 0ms : gap, [this] { search(); });
}

void FoundRanks::on_found(const std::vector<FoundRank>& ranks) {
  std::set<Pid> pids;
  for (const auto& found : ranks) {
    pids.insert(found.pid);
    const auto known = processes_.find(found.pid);
    if (known == processes_.end()) {
      add(found);
    } else if (!known->second.end) {
      auto& process = known->second;
      process.is_adopted &= process.found.rank == found.rank && process.found.world_size == found.world_size;
      process.found = found;
    }
  }
  // A process that lives and is no longer found has turned out to be a launcher.
  std::erase_if(processes_, [&](const auto& entry) {
    const auto& process = entry.second;
    return process.end ? !process.is_adopted && monotonic_now() - process.ended_at > kAdoptionTimeout
                       : !pids.contains(entry.first) && !process.watch->has_come();
  });
  if (list() == sent_) return;
  changed_at_ = monotonic_now();
  send_list();
}

void FoundRanks::add(const FoundRank& found) {
  const auto roots = parts_.commands().roots;
  auto& process = processes_[found.pid];
  process.found = found;
  process.is_command =
      std::any_of(roots.begin(), roots.end(), [&](const RankRoot& root) { return root.pid == found.pid; });
  process.sent_notices =
      std::any_of(told_.begin(), told_.end(), [&](const GroupMembership& group) { return group.pid == found.pid; });
  process.name = read_process(found.pid).value_or(ProcessInfo{}).name;
  process.watch.emplace(parts_.loop, found.pid, [this, &process] { on_gone(process); });
}

// The end of a command is reported with its status by its parent. A notice may still wait to be read.
void FoundRanks::on_gone(Process& process) {
  if (process.is_command || process.end) return;
  if (const auto status = process.watch->status()) return note_end(process, status);
  process.awaiting_notice =
      parts_.loop.after(kNoticeDelay, [this, &process] { note_end(process, process.watch->status()); });
}

void FoundRanks::note_command_end(const RankEnded& end) {
  for (auto& [pid, process] : processes_) {
    if (process.end || process.found.command != end.rank || !process.watch->has_come()) continue;
    note_end(process, process.is_command ? end.status() : process.watch->status());
  }
}

void FoundRanks::note_end(Process& process, const std::optional<ExitStatus>& status) {
  if (process.end) return;
  auto known = status ? status : process.told_status;
  const bool may_be_killed = !known || !known->ok();
  const auto oom = oom_ && may_be_killed && !is_stopping_ ? oom_->sign_for(process.found.pid) : OomSign::none;
  if (!known && oom != OomSign::none) known = {.signal = SIGKILL};
  process.end = {.rank = process.found.rank,
                 .code = known ? known->code : 0,
                 .signal = known ? known->signal : 0,
                 .after_our_signal = is_stopping_,
                 .oom = oom,
                 .process_name = process.name,
                 .is_found = true,
                 .lacks_status = !known,
                 .sent_notices = process.sent_notices};
  changed_at_ = process.ended_at = monotonic_now();
  if (!is_searching_) search_later();
  if (!process.is_adopted) return;
  report_end(process);
  send_list();
}

void FoundRanks::report_end(const Process& process) {
  pass_on_tracebacks();
  if (process.end->failed()) {
    report_dump(parts_.fail_soft, program_, process.end->rank, started_at_,
                [this](const Event& event) { parts_.send(Observed{event}); });
  }
  parts_.send(Observed{*process.end});
}

std::vector<FoundRank> FoundRanks::list() const {
  std::vector<FoundRank> ranks;
  for (const auto& [pid, process] : processes_) {
    if (!process.end || !process.is_adopted) ranks.push_back(process.found);
  }
  return ranks;
}

void FoundRanks::send_list() {
  const auto is_undecided = [](const auto& entry) {
    const auto& process = entry.second;
    return !process.is_adopted && (!process.is_command || process.found.rank != process.found.command);
  };
  if (std::any_of(processes_.begin(), processes_.end(), is_undecided))
    undecided_until_ = monotonic_now() + kDecisionTime;
  parts_.send(Found{sent_ = list()});
}

void FoundRanks::adopt(const Adopt& order) {
  are_adopted_ = !order.are_commands;
  undecided_until_ = 0ms;
  const std::set<Pid> pids{order.pids.begin(), order.pids.end()};
  std::erase_if(processes_, [&](const auto& entry) {
    return entry.second.end && entry.second.is_adopted && !pids.contains(entry.first);
  });
  std::vector<const Process*> ended;
  for (auto& [pid, process] : processes_) {
    process.is_adopted = pids.contains(pid);
    if (process.is_adopted)
      parts_.send(Observed{RankStarted{.rank = process.found.rank, .pid = pid, .is_found = true}});
    if (process.is_adopted && process.end) ended.push_back(&process);
  }
  std::sort(ended.begin(), ended.end(), [](const Process* a, const Process* b) { return a->ended_at < b->ended_at; });
  for (const auto* process : ended) report_end(*process);
  if (list() != sent_) parts_.send(Found{sent_ = list()});
  parts_.counters.forget_connections();
  parts_.inrank.renumber();
  if (are_adopted_ && !oom_) {
    oom_.emplace();
    watching_oom_ = parts_.loop.every(OomWatch::kInterval, [this] { oom_->note(job().roots); });
  }
  if (oom_) oom_->note(job().roots);
  files_.follow(are_adopted_ ? job().roots : std::vector<RankRoot>{});
  pass_on_tracebacks();
}

}  // namespace rankwatch
