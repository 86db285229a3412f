#include "launcher/watch/snapshots.h"

#include <algorithm>

#include "diagnostics/model/nccl_ledger.h"
#include "diagnostics/model/stacks/rank_state.h"

namespace rankwatch {
namespace {

constexpr Millis kGpuDeadline = 3s;
constexpr Millis kUrgentDeadline = 5s;
// PyTorch imports parts of its compiler before it names the lines of its calls, which takes seconds on a busy node.
constexpr Millis kSitesDeadline = 11s;
constexpr Millis kUrgentSitesDeadline = 2s;
constexpr Millis kRasDeadline = 3500ms;
constexpr int kMostRanksInJson = 1024;  // RAS's JSON lists every rank, its text only the odd ones
constexpr Millis kDeadline = 18s;       // longer than an agent gives its probes

// On a GPU a rank waits long after the line that made its call. That line is asked for once the job cannot go on.
bool needs_sites(const JobModel& model, Occasion occasion) {
  const auto& running = model.run.running;
  if (std::none_of(running.begin(), running.end(), [&](Rank rank) { return model.timelines.of(rank).has_cuda; }))
    return false;
  if (occasion == Occasion::failure) return !model.output.timed_out_calls.empty();
  const auto stall = find_stall(model);
  if (!stall || stall->waiters.empty()) return false;
  const NcclLedger nccl{model, nullptr, &*stall};
  // Where all GPUs are in the calls that their peers are in, no line is to blame.
  const bool all_agree = std::all_of(stall->waiters.begin(), stall->waiters.end(),
                                     [&](Rank rank) { return nccl.running(rank) && !nccl.pending(rank); });
  return !nccl.mismatch().empty() || (stall->suspects.empty() && stall->activity == Activity::blocked && !all_agree);
}

}  // namespace

void Snapshots::take(Occasion occasion, const std::string& stall, std::function<void(int)> on_done) {
  ask(occasion, stall, occasion == Occasion::failure, std::move(on_done));
}

void Snapshots::take_before_signal(std::function<void(int)> on_done) {
  ask(Occasion::stall, "", true, std::move(on_done));
}

// An earlier coordinator may have used some.
int Snapshots::next_number() {
  const auto& known = journal_.model().snapshots.all();
  return last_number_ = std::max(last_number_, known.empty() ? 0 : known.rbegin()->first) + 1;
}

// The stacks that several agents have taken of one failure make one snapshot.
int Snapshots::number_for_unasked(Node node) {
  const auto* last = journal_.model().snapshots.find(unasked_number_);
  if (last != nullptr && !last->with_stacks.contains(node) && journal_.now() - last->time < 1min)
    return unasked_number_;
  unasked_number_ = next_number();
  journal_.record(std::nullopt,
                  SnapshotAsked{.snapshot = unasked_number_, .occasion = Occasion::failure, .nodes = {node}});
  return unasked_number_;
}

void Snapshots::ask(Occasion occasion, const std::string& stall, bool is_urgent, std::function<void(int)> on_done) {
  const int number = next_number();
  const auto nodes = fleet_.responsive();
  journal_.record(std::nullopt,
                  SnapshotAsked{.snapshot = number, .occasion = occasion, .stall = stall, .nodes = nodes});
  // A stall's snapshot is asked for ahead of time, so a long time-out leaves a slow driver longer to answer.
  const auto ahead = is_urgent ? 0ms : std::min<Millis>(journal_.model().manifest.policy.hang_timeout / 10, 10s);
  const bool with_sites = occasion != Occasion::user && needs_sites(journal_.model(), occasion);
  const auto sites_deadline = is_urgent || occasion == Occasion::failure ? kUrgentSitesDeadline : kSitesDeadline;
  auto access = journal_.model().program_access();
  access.reads_variables &= occasion != Occasion::user;
  for (const Node node : nodes) {
    fleet_.send(node,
                StackRequest{.snapshot = number,
                             .gpu_deadline = kGpuDeadline + ahead,
                             .peers = occasion == Occasion::user ? std::vector<Peer>{} : peers_of_(node),
                             .with_recorders = occasion != Occasion::user && !journal_.model().manifest.is_attached(),
                             .sites_deadline = with_sites ? sites_deadline : 0ms,
                             .access = access});
  }
  const auto deadline = nodes.empty() ? 0ms : is_urgent ? kUrgentDeadline : kDeadline;
  pending_[number] = {occasion, std::move(on_done), loop_.after(deadline, [this, number] { finish(number); })};
}

bool Snapshots::has_asked_ras(const Stall& stall) {
  const auto& model = journal_.model();
  const auto* snapshot = snapshot_of(model, stall);
  if (snapshot == nullptr || snapshot->ras || model.manifest.is_attached() || model.manifest.is_guest) return true;
  const int number = snapshot->asked.snapshot;
  if (ras_snapshot_ == number) return journal_.now() - ras_asked_at_ > kRasDeadline;
  std::optional<Rank> witness;
  for (const Rank rank : model.run.running) {
    const auto& state = stall.state_of(rank);
    // A query while communicators are being set up has crashed NCCL 2.26.
    if (state.wait == Wait::rendezvous) return true;
    if (!witness && model.timelines.of(rank).has_cuda && !state.stopped) witness = rank;
  }
  if (!witness) return true;
  ras_snapshot_ = number;
  ras_asked_at_ = journal_.now();
  journal_.record(std::nullopt, RasAsked{number});
  fleet_.send(model.layout.node_of(*witness),
              AskRas{.snapshot = number, .as_json = model.layout.world_size() <= kMostRanksInJson});
  return false;
}

void Snapshots::poll() {
  const StackRequest request{.access = {.own_packages = journal_.model().program_access().own_packages}};
  const auto now = journal_.now();
  for (const Node node : fleet_.responsive()) {
    if (now >= resting_until_[node] && polling_since_.try_emplace(node, now).second) fleet_.send(node, request);
  }
}

void Snapshots::on(Node node, Stacks stacks) {
  if (stacks.snapshot == kUnaskedSnapshot) stacks.snapshot = number_for_unasked(node);
  if (stacks.snapshot != 0) {
    RankSet crashed;
    for (const auto& [rank, processes] : journal_.model().run.dying) {
      const auto has_signal = [](const Seen<Dying>& one) { return one.event.signal != 0; };
      if (std::any_of(processes.begin(), processes.end(), has_signal)) crashed.insert(rank);
    }
    deduplicators_[stacks.snapshot].thin(stacks, crashed);
    std::erase_if(deduplicators_,
                  [&](const auto& entry) { return journal_.model().snapshots.find(entry.first) == nullptr; });
    journal_.record(node, std::move(stacks));
    return;
  }
  if (const auto asked = polling_since_.extract(node)) {
    const auto now = journal_.now();
    resting_until_[node] = now + std::min(now - asked.mapped(), poll_interval(journal_.model().manifest.policy));
  }
  StackPoll poll;
  StackTabler tabler{poll.stacks};
  for (auto& rank : stacks.ranks) tabler.add(std::move(rank));
  journal_.record(node, std::move(poll));
}

void Snapshots::check() {
  std::vector<int> complete;
  for (const auto& [number, pending] : pending_) {
    const auto* snapshot = journal_.model().snapshots.find(number);
    if (snapshot == nullptr || snapshot->is_complete()) complete.push_back(number);
  }
  for (const int number : complete) finish(number);
}

void Snapshots::finish(int number) {
  if (auto entry = pending_.extract(number)) entry.mapped().on_done(number);
}

bool Snapshots::is_taking(Occasion occasion) const {
  return std::any_of(pending_.begin(), pending_.end(),
                     [&](const auto& entry) { return entry.second.occasion == occasion; });
}

}  // namespace rankwatch
