#include "launcher/coordinator/coordinator.h"

#include <unistd.h>

#include <csignal>
#include <thread>

#include "common/base/error.h"
#include "common/base/strf.h"
#include "common/records/run_writer.h"
#include "launcher/coordinator/attempt.h"
#include "launcher/coordinator/run_lock.h"
#include "launcher/guest/platform.h"
#include "launcher/launch/stored_job.h"

namespace rankwatch {
namespace {

// Nothing that a coordinator would still write or start is of use once another has taken its job over.
void exit_if_replaced(const std::string& directory, std::int64_t term) {
  if (claimed_term(directory) > term) ::_exit(kExitOurFailure);
}

class Coordinator {
 public:
  Coordinator(Job job, UniqueFd feed, UniqueFd input)
      : job_{std::move(job)},
        input_{std::move(input)},
        signals_{loop_.on_signals({SIGTERM, SIGINT, SIGUSR1, SIGUSR2}, [this](int signal) { on_own_signal(signal); })},
        clients_{loop_, job_, std::move(feed), [this](Node node, int signal) { on_signal(node, signal); }},
        notifier_{loop_, children_, job_, [this](const std::string& text) { clients_.say(text); }} {
    if (job_.outlives) lock_.emplace(job_.run_directory);
    if (!job_.is_running) claim();
    start_attempt();
  }

  [[noreturn]] void run() {
    for (int errors = 0;;) {
      try {
        loop_.run();
        ::_exit(0);  // connection threads may still be waiting for dead nodes
      } catch (const std::exception& error) {
        // A descriptor whose callback throws before it reads stays readable, and would take a whole processor.
        std::this_thread::sleep_for(10ms);
        if (attempt_ && attempt_->survive(error.what())) continue;
        clients_.say(strf("internal error: {}", error.what()));
        if (++errors > 3 || !attempt_) ::_exit(kExitOurFailure);
      }
    }
  }

 private:
  void claim() {
    if (lock_) lock_->claim(job_.term);
  }

  // It runs on the writer's thread, which may outlive this object.
  [[nodiscard]] Callback before_each_write(Callback archive) const {
    return [archive = std::move(archive), outlives = job_.outlives, directory = job_.run_directory, term = job_.term,
            checked_at = Millis{}]() mutable {
      if (outlives && monotonic_now() - checked_at > 1s) {
        exit_if_replaced(directory, term);
        checked_at = monotonic_now();
      }
      if (archive) archive();
      archive = nullptr;
    };
  }

  void start_attempt(const Callback& archive = {}) {
    Strings names;
    for (const auto& node : job_.manifest.nodes) names.push_back(node.name());
    clients_.send_to_all({.kind = FeedItem::Kind::hosts, .bytes = join(names, "\n")});
    attempt_ = start_attempt_of({.loop = loop_,
                                 .children = children_,
                                 .job = job_,
                                 .clients = clients_,
                                 .notifier = notifier_,
                                 .input = input_.get(),
                                 .prepare_directory = before_each_write(archive),
                                 .on_taken_over = [this] { claim(); },
                                 .on_started = [this] { on_started(); },
                                 .on_let_go = [this](const std::string& why) { let_go(why); },
                                 .on_end =
                                     [this](int status, const RestartPlan& plan) {
                                       next_step_ =
                                           loop_.after(0ms, [this, status, plan] { end_attempt(status, plan); });
                                     },
                                 .on_policy = [this](const Policy& policy) { job_.manifest.policy = policy; }});
  }

  void on_started() {
    if (!std::exchange(has_started_, true) && job_.detach) clients_.send_to_all({.kind = FeedItem::Kind::started});
  }

  // A machine that shuts down sends SIGTERM, and so do programs that reap long processes. Slurm's is meant for the job.
  void on_own_signal(int signal) {
    if (signal != SIGTERM || !job_.outlives || !has_started_ || job_.via == Via::srun) return on_signal(0, signal);
    if (attempt_) attempt_->save();
    let_go("the coordinator was sent SIGTERM; the job runs on, and `rankwatch resume` takes it over");
  }

  void let_go(const std::string& why) {
    if (std::exchange(is_leaving_, true)) return;
    next_step_ = loop_.after(0ms, [this, why] {
      attempt_.reset();
      clients_.say(why);
      clients_.close(kExitOurFailure, [this] { loop_.stop(); });
    });
  }

  void on_signal(Node node, int signal) {
    if (is_leaving_) return;
    if (node == 0 && has_started_ && signal == 0 && job_.detach) return;
    if (has_started_ && job_.manifest.policy.keeps_running && (signal == 0 || signal == SIGHUP)) return;
    if (node > 0 && (signal == 0 || signal == kAgentDied || signal == kAgentCutOff)) {
      is_wanted_ &= signal != 0;
      attempt_->lose(node, signal == 0            ? "its rankwatch command has ended"
                           : signal == kAgentDied ? "its agent died"
                                                  : "it cannot reach the first node's ports");
      return;
    }
    is_wanted_ &= signal == SIGUSR1 || signal == SIGUSR2;
    // Each node of a joined run has its own command, which is what the platform ends.
    const auto scheduler = scheduler_in(own_environment());
    if (signal == SIGTERM && job_.via == Via::joined && (node > 0 || !scheduler.empty()))
      return attempt_->evict(node, {.platform = scheduler == "Slurm" ? "" : scheduler.empty() ? "SIGTERM" : scheduler});
    attempt_->on_signal(signal);
  }

  void end_attempt(int status, const RestartPlan& plan) {
    if (job_.outlives) exit_if_replaced(job_.run_directory, job_.term);
    if (!plan.refusal.empty()) clients_.say("the job is not restarted: " + plan.refusal);
    if (plan.attempt && is_wanted_) {
      try {
        return restart(plan);
      } catch (const Error& error) {
        clients_.say(strf("the job cannot be restarted: {}", error.what()));
        if (!attempt_) ::_exit(status);
      }
    }
    forget_job(job_.run_directory);
    notifier_.when_done([this, status] { clients_.close(status, [this] { loop_.stop(); }); });
  }

  void restart(const RestartPlan& plan) {
    auto& manifest = job_.manifest;
    if (job_.outlives) job_.earlier_attempt = job_.attempt_id();
    job_.is_running = false;
    manifest.attempts.push_back(*plan.attempt);
    clients_.say(strf("restart {} of at most {}; the last attempt's evidence is in {}/attempts/{}",
                      manifest.attempts.size(), manifest.policy.max_restarts, job_.shown_directory,
                      manifest.attempts.size()));
    for (const Node node : plan.at_fault) {
      if (!job_.spares.empty()) replace(node);
    }
    // On a full disk the job restarts all the same. The next attempt's writer tries again before it writes anything.
    std::function<void()> archive = [job = job_] {
      archive_attempt(job.run_directory, job.manifest);
      store_job(job);
    };
    try {
      archive();
      archive = nullptr;
    } catch (const Error& error) {
      clients_.say(strf("warning: {}; the job restarts, and its record waits for room", error.what()));
    }
    attempt_.reset();
    start_attempt(archive);
  }

  void replace(Node node) {
    const auto spare = job_.spares.front();
    job_.spares.erase(job_.spares.begin());
    auto& host = job_.manifest.nodes[node];
    clients_.say(strf("{} takes the place of {}", spare.host.name(), host.name()));
    for (auto& shape : job_.shapes) {
      for (auto* name : {&shape.on, &shape.limit.peer}) *name = *name == host.name() ? spare.host.name() : *name;
    }
    host.host = spare.host.host;
    job_.targets[node] = spare.target;
    job_.on_launcher.erase(node);
    if (!spare.target) job_.on_launcher.insert(node);
    if (node > 0) return;
    job_.variables.erase("MASTER_ADDR");
    job_.master_address.clear();
  }

  Job job_;
  UniqueFd input_;
  EventLoop loop_;
  Children children_{loop_};
  Subscription signals_;
  Clients clients_;
  Notifier notifier_;
  std::optional<RunLock> lock_;
  std::unique_ptr<Attempt> attempt_;
  Subscription next_step_;
  bool has_started_ = false;
  bool is_wanted_ = !job_.is_unwanted;
  bool is_leaving_ = false;
};

}  // namespace

void coordinate(Job job, UniqueFd feed, UniqueFd input) {
  Coordinator{std::move(job), std::move(feed), std::move(input)}.run();
}

}  // namespace rankwatch
