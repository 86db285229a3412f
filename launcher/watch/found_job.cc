#include "launcher/watch/found_job.h"

#include <algorithm>

#include "diagnostics/verdict/diagnose.h"
#include "diagnostics/verdict/restart.h"

namespace rankwatch {
namespace {

constexpr Millis kRestOfGroup = 3s;              // for its other ranks to be found
constexpr Millis kLaunchersLastWords = 15s;      // `mp.spawn` prints a rank's error only when it has ended the others
constexpr Millis kLaunchersGrace = 45s;          // torchrun gives its ranks 30 s to end, and may then start them again
constexpr Millis kDyingTraffic = 20s;            // ranks that exchange data later than this have outlived a failure
constexpr Millis kAfterLastRank = 30s;           // a command that runs on for this long has work of its own
constexpr std::uint64_t kKeepAliveBytes = 4096;  // in one sample

}  // namespace

void FoundJob::on(Node node, const Found& found) {
  if (lists_[node] == found.ranks) return;
  lists_[node] = found.ranks;
  changed_at_ = journal_.now();
  has_news_ = true;
}

bool FoundJob::has_started_on(Node node, Rank rank) const {
  return model_.layout.pids.contains(rank) && model_.layout.node_of(rank) == node;
}

bool FoundJob::admits(Node node, Event& event) {
  const auto& run = model_.run;
  if (const auto* start = std::get_if<RankStarted>(&event)) {
    if (start->is_found) learn_from_model();
    const auto adopted = adopted_.find(start->rank);
    if (start->is_found && (adopted == adopted_.end() || adopted->second != Process{node, start->pid})) return false;
    const auto& pids = (start->is_found ? model_.layout : model_.commands.layout).pids;
    const bool was_out_of_sight = start->is_found == model_.layout.has_found_ranks() && !run.is_over() &&
                                  !run.running.contains(start->rank) && !run.ends.contains(start->rank) &&
                                  (start->is_found || !model_.commands.ends.contains(start->rank)) &&
                                  !model_.manifest.is_attached();
    return !pids.contains(start->rank) || pids.at(start->rank) != start->pid || was_out_of_sight;
  }
  if (const auto* end = std::get_if<RankEnded>(&event)) {
    if (!end->is_found) return !model_.commands.ends.contains(end->rank);
    return model_.layout.has_found_ranks() && has_started_on(node, end->rank) && !run.ends.contains(end->rank);
  }
  auto* counters = std::get_if<Counters>(&event);
  if (counters != nullptr && run.is_over()) note_movement(*counters);
  if (!has_renumbered_) return true;
  const auto is_stale = [&](const auto& one) { return !has_started_on(node, one.rank); };
  if (counters != nullptr) std::erase_if(counters->ranks, is_stale);
  if (auto* stacks = std::get_if<Stacks>(&event)) std::erase_if(stacks->ranks, is_stale);
  const auto* dying = std::get_if<Dying>(&event);
  return dying == nullptr || !is_stale(*dying);
}

// A coordinator that has taken the job over knows the ranks only from the records.
void FoundJob::learn_from_model() {
  if (has_renumbered_ || !model_.layout.has_found_ranks()) return;
  has_renumbered_ = true;
  for (const auto& [rank, pid] : model_.layout.pids) adopted_[rank] = {model_.layout.node_of(rank), pid};
}

void FoundJob::brief(Node node) {
  learn_from_model();
  Adopt order{.are_commands = !model_.layout.has_found_ranks()};
  for (const auto& [rank, process] : adopted_) {
    if (process.first == node) order.pids.push_back(process.second);
  }
  members_.send(node, order);
}

void FoundJob::decide() {
  learn_from_model();
  const auto& commands = model_.commands;
  NumberingFacts facts{.commands = commands.layout.world_size(), .may_have_idle_commands = model_.manifest.is_guest};
  std::vector<PlacedRank> found;
  const auto responsive = members_.responsive();
  for (const Node node : responsive) {
    for (const auto& rank : lists_[node]) found.push_back({node, rank});
  }
  for (const auto& [command, pid] : commands.layout.pids) {
    if (!commands.ends.contains(command) &&
        std::binary_search(responsive.begin(), responsive.end(), commands.layout.node_of(command)))
      facts.running_commands.insert(command);
  }
  for (const auto& [rank, process] : adopted_) facts.current.insert(process);
  const auto numbering = choose_numbering(found, facts);
  has_news_ = false;
  if (!numbering || add_late_ranks(*numbering)) return;
  // A lesser group that has run beside the job is not the job's next attempt.
  if (model_.layout.has_found_ranks() &&
      std::all_of(numbering->ranks.begin(), numbering->ranks.end(),
                  [this](const auto& entry) {
                    return known_at_renumbering_.contains({entry.second.node, entry.second.found.pid, entry.first});
                  }) &&
      numbering->world_size <= model_.layout.world_size())
    return;
  has_news_ = !numbering->is_whole() && journal_.now() - changed_at_ < kRestOfGroup;
  if (has_news_) return;
  const auto has_failed = [](const auto& entry) { return !entry.second.event.status().ok(); };
  const bool had_ranks = model_.layout.has_found_ranks();
  renumber(*numbering, had_ranks && (model_.run.is_over() ||
                                     std::any_of(model_.run.ends.begin(), model_.run.ends.end(), has_failed)));
}

// False if the group is another than the present one.
bool FoundJob::add_late_ranks(const Numbering& numbering) {
  if (!model_.layout.has_found_ranks() || numbering.world_size != model_.layout.world_size()) return false;
  const auto is_replaced = [this](const auto& entry) {
    const auto known = adopted_.find(entry.first);
    return known != adopted_.end() && known->second != Process{entry.second.node, entry.second.found.pid};
  };
  if (std::any_of(numbering.ranks.begin(), numbering.ranks.end(), is_replaced)) return false;
  std::set<Node> nodes;
  for (const auto& [rank, member] : numbering.ranks) {
    if (adopted_.try_emplace(rank, member.node, member.found.pid).second) nodes.insert(member.node);
  }
  for (const Node node : nodes) brief(node);
  return true;
}

// A numbering of no ranks makes the commands the ranks.
void FoundJob::renumber(const Numbering& numbering, bool is_new_attempt) {
  RanksFound event{.world_size = numbering.world_size};
  if (is_new_attempt) {
    const auto verdict = diagnose(model_);
    event.ended_attempt = past_attempt(model_, verdict);
    if (verdict.cause == Cause::none) event.ended_attempt->summary = "the job's launcher ended its ranks";
    handlers_.on_attempt_end(verdict);
  }
  journal_.record({}, event);
  has_renumbered_ = true;
  has_told_ = false;
  adopted_.clear();
  known_at_renumbering_.clear();
  std::map<Node, Adopt> orders;
  for (const Node node : members_.unfinished()) orders[node].are_commands = numbering.world_size == 0;
  for (const auto& [rank, member] : numbering.ranks) {
    adopted_[rank] = {member.node, member.found.pid};
    orders[member.node].pids.push_back(member.found.pid);
  }
  for (const auto& [node, list] : lists_) {
    for (const auto& rank : list) known_at_renumbering_.emplace(node, rank.pid, rank.rank);
  }
  for (const auto& [node, order] : orders) members_.send(node, order);
  handlers_.on_renumbered();
}

// If no rank explains the command's failure, the command's own output may.
void FoundJob::on_command_end(const RankEnded& end) {
  if (end.failed() && model_.layout.has_found_ranks() && !model_.run.stopping && diagnose(model_).cause == Cause::none)
    renumber({}, false);
}

void FoundJob::on_new_command() {
  if (!model_.layout.has_found_ranks() && model_.run.is_over() && !model_.run.stopping) renumber({}, true);
}

void FoundJob::note_movement(const Counters& counters) {
  for (const auto& rank : counters.ranks) {
    std::uint64_t bytes = 0;
    for (const auto& traffic : rank.traffic) {
      if (!traffic.master_port && model_.timelines.holders_of(traffic.connection).size() > 1) bytes += traffic.bytes;
    }
    const auto calls = rank.nccl_calls.value_or(0);
    if (std::exchange(nccl_calls_[rank.rank], calls) != calls || bytes > kKeepAliveBytes) moved_at_ = journal_.now();
  }
}

bool FoundJob::has_survivors() const {
  const auto present = members_.unfinished();
  return std::any_of(model_.layout.pids.begin(), model_.layout.pids.end(), [&](const auto& entry) {
    return !model_.run.ends.contains(entry.first) && present.contains(model_.layout.node_of(entry.first));
  });
}

void FoundJob::go_on_with_survivors() {
  Numbering numbering{.world_size = model_.layout.has_found_ranks() ? model_.layout.world_size() : 0};
  for (const auto& [rank, process] : adopted_) {
    if (!model_.run.ends.contains(rank)) numbering.ranks[rank] = {process.first, {.pid = process.second}};
  }
  renumber(numbering, true);
}

void FoundJob::follow_failure() {
  const auto now = journal_.now();
  const auto failed_at = model_.run.now;
  if (moved_at_ > failed_at + kDyingTraffic && has_survivors()) return go_on_with_survivors();
  if (!has_told_ && now - failed_at >= kLaunchersLastWords) {
    const auto verdict = diagnose(model_);
    has_told_ = verdict.cause != Cause::none;
    if (has_told_) handlers_.on_failure(verdict);
  }
  const auto& policy = model_.policy();
  if (has_told_ && policy.on_hang != OnHang::report && has_survivors() &&
      now - std::max(failed_at, moved_at_) >= std::max(policy.hang_timeout, kLaunchersGrace))
    handlers_.on_overdue();
}

void FoundJob::tick() {
  const auto& run = model_.run;
  if (!run.launched || run.stopping) return;
  if (has_news_) decide();
  const auto now = journal_.now();
  if (now - judged_at_ < 1s) return;
  judged_at_ = now;
  if (run.is_over() && (model_.layout.has_found_ranks() || model_.manifest.is_guest)) follow_failure();
  if (!model_.layout.has_found_ranks() || has_told_ || run.stopping || run.ends.empty() ||
      run.ends.size() < adopted_.size())
    return;
  const auto is_long_ago = [&](const auto& entry) { return now - entry.second.time >= kAfterLastRank; };
  if (std::all_of(run.ends.begin(), run.ends.end(), is_long_ago) && diagnose(model_).cause == Cause::none)
    renumber({}, false);
}

}  // namespace rankwatch
