#include "launcher/coordinator/attempt.h"

#include <algorithm>
#include <csignal>
#include <variant>

#include "common/base/strf.h"
#include "diagnostics/import/parsers/nvidia_smi.h"
#include "diagnostics/verdict/diagnose.h"
#include "launcher/coordinator/control.h"
#include "launcher/coordinator/kept_replies.h"
#include "launcher/coordinator/look_request.h"
#include "launcher/coordinator/policy_request.h"
#include "launcher/coordinator/status_request.h"
#include "launcher/coordinator/stopper.h"
#include "launcher/launch/launch.h"
#include "launcher/launch/mpi_fences.h"
#include "launcher/members/fleet.h"
#include "launcher/output/rank_streams.h"
#include "launcher/watch/failure_watch.h"
#include "launcher/watch/found_job.h"
#include "launcher/watch/profiler.h"
#include "launcher/watch/watch.h"

namespace rankwatch {
namespace {

constexpr Millis kDiskTimeout = 10s;
constexpr Millis kWriteTimeout = 1s;  // before output is shown that is not yet stored
constexpr Millis kShortGrace = 500ms;
constexpr Millis kRepeatedSignal = 200ms;  // `timeout` and some shells deliver one signal twice
constexpr std::size_t kMostOwnErrors = 8;  // that are told of
constexpr std::size_t kMostBacklog = 64 << 20;

// Hands each message, signal and request to the part that deals with it. How far the run has come is the model's
// RunPhase, which changes only through records.
class LiveAttempt final : public Attempt {
 public:
  explicit LiveAttempt(Context context)
      : context_{std::move(context)},
        journal_{job_.run_directory, job_.manifest,
                 [this, post = loop_.poster(lifetime_)](const std::string& why) {
                   post([this, why] { record({}, Warning{why}); });
                 },
                 context_.prepare_directory},
        control_{loop_, job_.run_directory,
                 [this](const std::string& request, const ControlServer::Answer& answer) { serve(request, answer); }},
        fleet_{loop_,
               context_.children,
               job_,
               {.on_reply = [this](Node node, Reply reply) { on_reply(node, std::move(reply)); },
                .summon =
                    [this](const Bootstrap& bootstrap) {
                      context_.clients.send(
                          {.kind = FeedItem::Kind::bootstrap, .node = bootstrap.node, .bytes = encode(bootstrap)});
                    },
                .when_stored = [this](Node node, Callback acknowledge) { when_stored(node, std::move(acknowledge)); },
                .on_refused = context_.on_let_go}},
        launch_{loop_, job_, fleet_, [this](std::optional<Node> node, const Event& event) { record(node, event); }},
        ticks_{loop_.every(100ms, [this] { tick(); })} {
    if (!job_.is_running) return;
    journal_.read_back(job_.run_directory);
    adopt_policy();
    streams_.continue_reading();
    kept_.emplace(loop_, job_.targets.size(),
                  [this](std::deque<KeptReplies::Item> items) { catch_up(std::move(items)); });
    if (run().ended)
      context_.on_end(run().ended->exit_status, plan_restart(model(), diagnose(model()), !job_.spares.empty()));
  }

  void on_signal(int signal) override {
    if (is_taking_over_) {
      context_.on_let_go("interrupted; the job is as it was");
    } else if (signal == SIGUSR1 || signal == SIGUSR2) {
      record({}, SignalPassed{signal});
      fleet_.send_to_all(PassSignal{signal});
    } else if (signal == 0) {
      stopper_.stop({.cause = StopCause::launcher_killed, .signal = SIGKILL});
      stopper_.hurry(std::min(model().policy().grace, kShortGrace));
    } else if (!run().stopping) {
      if (!job_.manifest.is_attached()) {
        reporter_.say(strf("{}: stopping the job; its ranks have {} to end (again to end them now)",
                           signal_name(signal), format_duration(model().policy().grace)));
      }
      stopper_.stop({.cause = StopCause::signal, .signal = signal});
    } else if (journal_.now() - run().stopping->time > kRepeatedSignal && !run().evicted) {
      stopper_.hurry(0ms);
    }
  }

  void save() override {
    journal_.release();
    static_cast<void>(journal_.writer().flush(kDiskTimeout));
  }

  void lose(Node node, const std::string& why) override { fleet_.lose(node, why); }

  void evict(Node node, const Evicted& event) override {
    run().launched && !run().stopping ? record(node, event) : on_signal(SIGTERM);
  }

  bool survive(const std::string& error) override {
    if (is_taking_over_) {
      context_.on_let_go("internal error: " + error);
      return true;
    }
    journal_.turn_back(std::nullopt);
    is_catching_up_ = false;
    if (!run().launched || is_lost() || !have_all_started()) {
      stopper_.stop({.cause = StopCause::our_failure});
      return false;
    }
    if (own_errors_.size() < kMostOwnErrors && own_errors_.insert(error).second)
      record({}, Warning{"a task of the coordinator failed, which may cost evidence but not the job: " + error});
    return true;
  }

 private:
  [[nodiscard]] const JobModel& model() const { return journal_.model(); }
  [[nodiscard]] const RunCourse& run() const { return journal_.model().run; }
  [[nodiscard]] bool have_all_started() const {
    const auto& layout = model().commands.layout;
    return std::ssize(layout.pids) == layout.world_size();
  }

  // Where the ranks were found below the commands, only a command's failure ends the job.
  [[nodiscard]] bool is_lost() const {
    return run().is_over() && (!model().layout.has_found_ranks() || model().commands.has_failure() || run().evicted ||
                               !run().lost_nodes.empty() || !run().start_failures.empty());
  }

  void on_reply(Node node, Reply reply) {
    if (kept_ && kept_->holds(node)) return kept_->add(node, std::move(reply));
    std::visit([&](auto& one) { on(node, one); }, reply);
  }

  void when_stored(Node node, Callback acknowledge) {
    if (!kept_ || !kept_->holds(node)) return after_writing_.then(std::move(acknowledge));
    kept_->defer(node, [this, acknowledge = std::move(acknowledge)] { after_writing_.then(acknowledge); });
  }

  // What has happened meanwhile is only recorded. The coordinator then acts on the state that it has led to.
  void catch_up(std::deque<KeptReplies::Item> items) {
    if (run().ended) return;
    const bool is_first = is_taking_over_;
    if (is_first) {
      if (const auto why = why_none_was_reached(items, model().layout)) return context_.on_let_go(*why);
      is_taking_over_ = false;
      context_.on_taken_over();
      journal_.record({.time = run().latest, .event = CoordinatorLost{}});
    }
    is_catching_up_ = true;
    for (; !items.empty(); items.pop_front()) {
      auto& item = items.front();
      journal_.turn_back(item.age);
      std::visit([&](auto& one) { on(item.node, one); }, item.reply);
    }
    journal_.turn_back(std::nullopt);
    is_catching_up_ = false;
    if (is_first) {
      journal_.record({}, Resumed{own_host_name()});
      begin_watching("resuming");
      announce_start();
    }
    act_on_state();
    for (const auto& request : std::exchange(early_requests_, {})) request();
  }

  void act_on_state() {
    if (run().stopping) return stopper_.carry_on(run().stopping->event.cause);
    if (run().evicted) return on_eviction();
    if (run().phase == RunPhase::failing) fail();
    if (is_lost()) return;
    const auto was_signalled = [](const auto& entry) { return entry.second.event.after_our_signal; };
    const auto& ends = model().commands.ends;
    const auto end = std::find_if(ends.begin(), ends.end(), was_signalled);
    end != ends.end() ? on_rank_ended(end->second.node, end->second.event) : stop_if_finished();
  }

  template <typename Step>
  void on(Node node, const Step& step) {
    launch_.on(node, step);
  }
  void on(Node node, const Hello& hello) {
    if (!run().stopping) launch_.on(node, hello);
  }
  void on(Node node, const TakenOver& greeting) { launch_.on(node, greeting, journal_.now() - launch_time(run())); }
  void on(Node /*node*/, const CheckAnswer& /*answer*/) {}
  void on(Node /*node*/, const Join& /*join*/) {}
  void on(Node node, const Found& found) { found_job_.on(node, found); }
  void on(Node node, const Gather& share) { mpi_fences_.on(node, share); }
  void on(Node /*node*/, const NsysPiece& piece) { journal_.writer().append_to(profile_file(piece.rank), piece.bytes); }
  void on(Node node, const InputTaken& taken) { streams_.on(node, taken); }
  void on(Node node, Output& output) { streams_.on(node, std::move(output)); }
  void on(Node node, const Profiles& profiles) { profiler_.on(node, profiles); }
  void on(Node /*node*/, const Done& /*done*/) { stopper_.check(); }

  void on(Node node, Observed& observed) {
    if (!found_job_.admits(node, observed.event)) return;
    if (const auto* end = std::get_if<RankEnded>(&observed.event)) streams_.settle(*end);
    if (auto* stacks = std::get_if<Stacks>(&observed.event)) {
      snapshots_.on(node, std::move(*stacks));
    } else if (const auto* health = std::get_if<Health>(&observed.event)) {
      record(node, parsed(*health));
    } else {
      record(node, observed.event);
    }
    snapshots_.check();
  }

  void record(std::optional<Node> node, const Event& event) {
    journal_.record(node, event);
    reporter_.remark_on(node.value_or(0), event);
    if (is_catching_up_) return;
    std::visit(
        Overloaded{
            [&](const Launched&) { job_.manifest.is_attached() ? watch_attached() : begin_watching("starting"); },
            [&](const RankStarted& start) {
              job_.outlives && !start.is_found && have_all_started() ? announce_start() : void();
            },
            [&](const StartFailed&) { fail(); },
            [&](const Dying& dying) { failures_.on_dying(node.value_or(0), dying); },
            [&](const WatchdogLine& line) { line.call ? failures_.on_watchdog_timeout() : void(); },
            [&](const RankEnded& end) { on_rank_ended(node, end); },
            [&](const NodeLost&) { fail(); },
            [&](const Evicted&) { on_eviction(); },
            [](const auto&) {},
        },
        event);
    stopper_.check();
  }

  // An attached job is watched until it is known to hang, or for long enough to have shown that.
  void watch_attached() {
    reporter_.say(strf("watching the job for up to {}; the evidence goes to {}", format_duration(job_.watch_for),
                       job_.shown_directory));
    const auto end = [this] { stopper_.stop({.cause = StopCause::watched}); };
    watch_.emplace(loop_, journal_, snapshots_,
                   Watch::Handlers{
                       .on_notice = [](const std::string&) {}, .on_verdict = [](const Verdict&) {}, .on_overdue = end});
    watching_ = loop_.after(job_.watch_for,
                            [this, end] { snapshots_.take(Occasion::user, "", [end](int /*number*/) { end(); }); });
  }

  void begin_watching(const char* verb) {
    reporter_.say(strf("{} {} on {}; the run is {}", verb, counted(model().commands.layout.world_size(), "rank"),
                       counted(job_.targets.size(), "node"), job_.shown_directory));
    reporter_.save_report(diagnose(model()));
    watch_anew();
  }

  void end_hung_job() {
    stopper_.stop({.cause = StopCause::hang});
    reporter_.show(diagnose(model()), "ending the job");
  }

  void watch_anew() {
    failures_.on_renumbering();
    snapshots_.check();
    watch_.emplace(loop_, journal_, snapshots_,
                   Watch::Handlers{.on_notice = [this](const std::string& text) { reporter_.say(text); },
                                   .on_verdict = [this](const Verdict& verdict) { reporter_.show_finding(verdict); },
                                   .on_overdue = [this] { end_hung_job(); }});
  }

  void announce_start() {
    static_cast<void>(journal_.writer().flush(kDiskTimeout));
    after_writing_.run_all();
    context_.on_started();
  }

  // Slurm may kill this process too before the ranks have gone, so the report is shown at once.
  void on_eviction() {
    if (!run().evicted) return;
    stopper_.stop({.cause = StopCause::signal, .signal = SIGTERM});
    reporter_.show(diagnose(model()), "");
  }

  // The job has finished only if every rank that must finish has exited with 0 by itself.
  void on_rank_ended(std::optional<Node> node, const RankEnded& end) {
    if (!end.is_found) found_job_.on_command_end(end);
    if (end.failed()) return fail();
    if (end.is_found || is_lost()) return;
    if (end.after_our_signal) return record(node, NodeLost{"its agent has ended its ranks"});
    stop_if_finished();
  }

  void stop_if_finished() {
    const auto& layout = model().commands.layout;
    const auto is_done = [&](const auto& entry) {
      return model().commands.ends.contains(entry.first) || layout.serves(entry.first);
    };
    if (have_all_started() && !job_.manifest.is_attached() &&
        std::all_of(layout.pids.begin(), layout.pids.end(), is_done))
      stopper_.stop({.cause = StopCause::finished});
  }

  void fail() {
    launch_.cancel();
    failures_.on_failure();
    if (!run().start_failures.empty()) stop_if_failed();
  }

  void stop_if_failed() {
    if (run().phase == RunPhase::failing && is_lost() && failures_.has_learnt_enough())
      stopper_.stop({.cause = StopCause::failure});
  }

  void tick() {
    if (is_taking_over_) return;
    fleet_.pause_output(journal_.writer().backlog() > kMostBacklog && !run().stopping);
    // An error of ours may have cut short the handling of the last rank's end.
    if (!own_errors_.empty() && run().phase == RunPhase::running) stop_if_finished();
    if (!run().ended) streams_.tick();
    if (!is_lost() && !job_.manifest.is_attached()) found_job_.tick();
    stop_if_failed();
  }

  // It holds for later attempts too.
  void adopt_policy() {
    if (run().stopping) return;
    fleet_.set_timeout(model().policy().node_timeout);
    context_.on_policy(model().policy());
  }

  void serve(const std::string& request, const ControlServer::Answer& answer) {
    if (is_taking_over_ && !request.starts_with("status")) {
      early_requests_.emplace_back([this, request, answer] { serve(request, answer); });
    } else if (request == "stop" || request == "kill") {
      on_end_.push_back(answer);
      stopper_.stop({.cause = StopCause::signal, .signal = SIGTERM});
      if (request == "kill") stopper_.hurry(0ms);
    } else if (const auto result = answer_policy_request(journal_, fleet_, job_.manifest.policy, request)) {
      adopt_policy();
      after_writing_.then([answer, result] { answer(*result); });
    } else {
      answer_look_request({journal_, after_writing_, snapshots_}, request, answer);
    }
  }

  void finish() {
    const auto verdict = diagnose(model());
    const int status = exit_status_of(model(), verdict);
    journal_.record({}, Ended{status});
    reporter_.conclude(verdict, status);
    if (!journal_.writer().flush(kDiskTimeout))
      reporter_.say("warning: the disk is full or does not answer, so the run directory is incomplete");
    after_writing_.run_all();
    if (!after_writing_.is_stalled()) save_status(model(), job_.run_directory, job_.bundle.id());
    control_.close();
    for (const auto& answer : on_end_) answer(std::to_string(status));
    context_.on_end(status, on_end_.empty() ? plan_restart(model(), verdict, !job_.spares.empty()) : RestartPlan{});
  }

  Context context_;
  const Job& job_ = context_.job;
  EventLoop& loop_ = context_.loop;
  Lifetime lifetime_;
  Journal journal_;
  AfterWriting after_writing_{loop_, journal_.writer(), kWriteTimeout};
  Reporter reporter_{context_, journal_, after_writing_};
  ControlServer control_;
  Fleet fleet_;
  Launch launch_;
  Snapshots snapshots_{loop_, fleet_, [this](Node node) { return launch_.peers_of(node); }, journal_};
  Profiler profiler_{loop_, fleet_, journal_};
  MpiFences mpi_fences_{fleet_, model()};
  RankStreams streams_{context_, journal_, fleet_, reporter_,
                       [this](Node node, const Event& event) { record(node, event); }};
  FailureWatch failures_{journal_, fleet_, [this] { return launch_.answers(); }, snapshots_,
                         [this] { stop_if_failed(); }};
  Stopper stopper_{journal_, fleet_, launch_, snapshots_, [this] { finish(); }};
  FoundJob found_job_{journal_,
                      fleet_,
                      {.on_renumbered = [this] { watch_anew(); },
                       .on_attempt_end = [this](const Verdict& verdict) { reporter_.conclude_attempt(verdict); },
                       .on_failure = [this](const Verdict& verdict) { reporter_.show_finding(verdict); },
                       .on_overdue = [this] { end_hung_job(); }}};
  Subscription ticks_;
  std::optional<Watch> watch_;
  Subscription watching_;
  std::vector<ControlServer::Answer> on_end_;
  std::set<std::string> own_errors_;
  std::optional<KeptReplies> kept_;
  bool is_taking_over_ = job_.is_running;  // until the nodes have answered
  bool is_catching_up_ = false;
  std::vector<Callback> early_requests_;
};

}  // namespace

std::unique_ptr<Attempt> start_attempt_of(Context context) { return std::make_unique<LiveAttempt>(std::move(context)); }

}  // namespace rankwatch
