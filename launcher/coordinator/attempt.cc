#include "launcher/coordinator/attempt.h"

#include <algorithm>
#include <csignal>
#include <variant>

#include "common/base/strf.h"
#include "diagnostics/import/parsers/nvidia_smi.h"
#include "diagnostics/verdict/diagnose.h"
#include "launcher/coordinator/control.h"
#include "launcher/coordinator/status_request.h"
#include "launcher/coordinator/stopper.h"
#include "launcher/launch/mpi_fences.h"
#include "launcher/output/rank_streams.h"
#include "launcher/watch/failure_watch.h"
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
               [this](Node node, Reply reply) { std::visit([&](auto& one) { on(node, one); }, reply); },
               [this](const Bootstrap& bootstrap) {
                 context_.clients.send(
                     {.kind = FeedItem::Kind::bootstrap, .node = bootstrap.node, .bytes = encode(bootstrap)});
               },
               [this](Callback acknowledge) { after_writing_.then(std::move(acknowledge)); }},
        launch_{loop_, job_, fleet_, [this](std::optional<Node> node, const Event& event) { record(node, event); }},
        ticks_{loop_.every(100ms, [this] { tick(); })} {}

  void on_signal(int signal) override {
    if (signal == SIGUSR1 || signal == SIGUSR2) {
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

  void lose(Node node, const std::string& why) override { fleet_.lose(node, why); }

  bool survive(const std::string& error) override {
    if (run().phase != RunPhase::running || !have_all_started()) {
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
  [[nodiscard]] bool have_all_started() const { return std::ssize(model().layout.pids) == model().layout.world_size(); }

  template <typename Step>
  void on(Node node, const Step& step) {
    launch_.on(node, step);
  }
  void on(Node node, const Hello& hello) {
    if (!run().stopping) launch_.on(node, hello);
  }
  void on(Node /*node*/, const CheckAnswer& /*answer*/) {}
  void on(Node node, const Gather& share) { mpi_fences_.on(node, share); }
  void on(Node /*node*/, const NsysPiece& piece) { journal_.writer().append_to(profile_file(piece.rank), piece.bytes); }
  void on(Node node, const InputTaken& taken) { streams_.on(node, taken); }
  void on(Node node, Output& output) { streams_.on(node, std::move(output)); }
  void on(Node node, const Profiles& profiles) { profiler_.on(node, profiles); }
  void on(Node /*node*/, const Done& /*done*/) { stopper_.check(); }

  void on(Node node, Observed& observed) {
    if (const auto* end = std::get_if<RankEnded>(&observed.event)) streams_.settle(end->rank);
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
    std::visit(Overloaded{
                   [&](const Launched&) { job_.manifest.is_attached() ? watch_attached() : begin_watching(); },
                   [&](const RankStarted&) { on_rank_started(); },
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

  void begin_watching() {
    reporter_.say(strf("starting {} on {}; the run is {}", counted(model().layout.world_size(), "rank"),
                       counted(job_.targets.size(), "node"), job_.shown_directory));
    reporter_.save_report(diagnose(model()));
    const auto end_hang = [this] {
      stopper_.stop({.cause = StopCause::hang});
      reporter_.show(diagnose(model()), "ending the job");
    };
    watch_.emplace(loop_, journal_, snapshots_,
                   Watch::Handlers{.on_notice = [this](const std::string& text) { reporter_.say(text); },
                                   .on_verdict = [this](const Verdict& verdict) { reporter_.show_finding(verdict); },
                                   .on_overdue = end_hang});
  }

  void on_rank_started() {
    if (!job_.detach || !have_all_started()) return;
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
    if (end.failed()) return fail();
    if (run().is_over()) return;
    if (end.after_our_signal) return record(node, NodeLost{"its agent has ended its ranks"});
    stop_if_finished();
  }

  void stop_if_finished() {
    const auto serves = [&](Rank rank) { return model().layout.serves(rank); };
    if (have_all_started() && std::all_of(run().running.begin(), run().running.end(), serves))
      stopper_.stop({.cause = StopCause::finished});
  }

  void fail() {
    launch_.cancel();
    failures_.on_failure();
    if (!run().start_failures.empty()) stop_if_failed();
  }

  void stop_if_failed() {
    if (run().phase == RunPhase::failing && failures_.has_learnt_enough()) stopper_.stop({.cause = StopCause::failure});
  }

  void tick() {
    fleet_.pause_output(journal_.writer().backlog() > kMostBacklog && !run().stopping);
    // An error of ours may have cut short the handling of the last rank's end.
    if (!own_errors_.empty() && run().phase == RunPhase::running) stop_if_finished();
    if (!run().ended) streams_.tick();
    stop_if_failed();
  }

  void serve(const std::string& request, const ControlServer::Answer& answer) {
    const auto answer_when_written = [this, answer](int number) {
      journal_.release();
      after_writing_.then([this, answer, number] {
        answer(after_writing_.is_stalled() ? std::string{kDiskIsBehind} : std::to_string(number));
      });
    };
    if (request == "stop" || request == "kill") {
      on_end_.push_back(answer);
      stopper_.stop({.cause = StopCause::signal, .signal = SIGTERM});
      if (request == "kill") stopper_.hurry(0ms);
    } else if (request == "stacks" && run().launched && !run().stopping) {
      snapshots_.take(Occasion::user, "", answer_when_written);
    } else if (const auto status = answer_status_request(model(), request)) {
      journal_.release();
      after_writing_.then([answer, status] { answer(*status); });
    } else {
      answer_when_written(0);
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
  Snapshots snapshots_{loop_, fleet_, launch_, journal_};
  Profiler profiler_{loop_, fleet_, journal_};
  MpiFences mpi_fences_{fleet_, model()};
  RankStreams streams_{context_, journal_, fleet_, reporter_,
                       [this](Node node, const Event& event) { record(node, event); }};
  FailureWatch failures_{journal_, fleet_, launch_, snapshots_, [this] { stop_if_failed(); }};
  Stopper stopper_{journal_, fleet_, launch_, snapshots_, [this] { finish(); }};
  Subscription ticks_;
  std::optional<Watch> watch_;
  Subscription watching_;
  std::vector<ControlServer::Answer> on_end_;
  std::set<std::string> own_errors_;
};

}  // namespace

std::unique_ptr<Attempt> start_attempt_of(Context context) { return std::make_unique<LiveAttempt>(std::move(context)); }

}  // namespace rankwatch
