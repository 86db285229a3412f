#include "launcher/watch/watch.h"

#include "diagnostics/verdict/diagnose.h"

namespace rankwatch {
namespace {

constexpr Millis kShortestFirstGap = 3s;
constexpr Millis kSnapshotSpacing = 2s;

}  // namespace

Watch::Watch(EventLoop& loop, Journal& journal, Snapshots& snapshots, Handlers handlers)
    : journal_{journal},
      model_{journal.model()},
      policy_{model_.manifest.policy},
      snapshots_{snapshots},
      handlers_{std::move(handlers)},
      ticks_{loop.every(sample_interval(policy_) / 4, [this] {
        if (journal_.now() >= resting_until_) tick();
      })} {}

void Watch::poll_if_quiet() {
  const auto now = journal_.now();
  const auto traffic = std::max(model_.timelines.last_traffic(), launch_time(model_.run));
  if (now - traffic < sample_interval(policy_) * 3 / 2) return;
  // The first polls of a stillness come sooner, so that `status` can soon say who waits for whom.
  const auto quiet_at_last_poll = std::max(polled_at_ - traffic, kShortestFirstGap);
  if (now - polled_at_ < std::min(poll_interval(policy_), quiet_at_last_poll)) return;
  polled_at_ = now;
  snapshots_.poll();
}

bool Watch::prepare_for(const Stall& stall) {
  if (snapshots_.is_taking(Occasion::stall)) return false;
  if (stall.identity() == snapshot_identity_) return true;
  // A rank near a threshold may change sides with every sample.
  const auto spacing = stall.is_hang() ? kSnapshotSpacing : std::max(kSnapshotSpacing, stall.lasted / 2);
  if (snapshot_of(model_, stall) != nullptr && journal_.now() - snapshot_asked_at_ < spacing) return true;
  snapshot_identity_ = stall.identity();
  snapshot_asked_at_ = journal_.now();
  snapshots_.take(Occasion::stall, snapshot_identity_, [this](int /*number*/) { tick(); });
  return false;
}

void Watch::tick() {
  const auto start = journal_.now();
  try {
    if (!model_.run.is_over()) judge();
  } catch (const std::exception& error) {
    if (!std::exchange(has_failed_, true))
      handlers_.on_notice(
          std::string{"warning: the job runs on, but a fault in rankwatch keeps it from being judged: "} +
          error.what());
  }
  // In a large job, judging must leave time to hear the nodes.
  resting_until_ = start + 4 * (journal_.now() - start);
}

void Watch::judge() {
  poll_if_quiet();
  const auto stall = find_stall(model_);
  // Ranks that have slept only briefly, with none waiting for them, are at no standstill.
  if (!stall || (stall->waiters.empty() && stall->lasted < policy_.hang_timeout / 2)) journal_.note_no_stall();
  const auto shown_at = stall && stall->waiters.empty() ? stall->limit : policy_.hang_timeout;
  if (stall) {
    const auto ahead = std::min<Millis>(policy_.hang_timeout / 4, 10s);
    if ((stall->is_hang() || stall->lasted >= shown_at - ahead) && !prepare_for(*stall)) return;
    if (stall->is_overdue() && !snapshots_.has_asked_ras(*stall)) return;
    if (stall->is_overdue() && policy_.on_hang != OnHang::report) return handlers_.on_overdue();
  }
  const auto verdict = diagnose(model_);
  const auto* standstill = verdict.finding_of("standstill");
  if (stall && standstill != nullptr && stall->lasted >= shown_at && noticed_stall_ != stall->since) {
    noticed_stall_ = stall->since;
    handlers_.on_notice(standstill->summary);
  }
  if (const auto* decay = verdict.finding_of("decay"); decay != nullptr && !noticed_decay_) {
    noticed_decay_ = true;
    handlers_.on_notice(decay->summary);
  }
  if (const auto* gpu = verdict.finding_of("throttled-gpu");
      gpu != nullptr && verdict.cause == Cause::none && !std::exchange(noticed_throttled_gpu_, true))
    handlers_.on_notice("warning: " + gpu->summary);
  if (const auto* unread = verdict.finding_of("unread-stacks"); unread != nullptr && !noticed_unread_stacks_) {
    noticed_unread_stacks_ = true;
    handlers_.on_notice("warning: a hang could go unseen, since " + unread->summary);
  }
  announce(verdict);
}

void Watch::announce(const Verdict& verdict) {
  if (verdict.cause == announced_.cause && verdict.ranks == announced_.ranks) return;
  announced_ = verdict;
  handlers_.on_verdict(verdict);
}

}  // namespace rankwatch
