#include "launcher/coordinator/attempt.h"

#include <csignal>

#include "common/base/files.h"
#include "common/base/strf.h"
#include "diagnostics/import/parsers/nvidia_smi.h"
#include "diagnostics/rules/failure.h"
#include "diagnostics/verdict/diagnose.h"
#include "launcher/coordinator/control.h"
#include "launcher/launch/mpi_fences.h"
#include "launcher/output/feed.h"
#include "launcher/output/reporter.h"
#include "launcher/watch/output_notes.h"
#include "launcher/watch/profiler.h"
#include "launcher/watch/watch.h"

namespace rankwatch {
namespace {

constexpr Millis kStartFailureTimeout = 3s;  // for the other nodes to tell of their problems too
constexpr Millis kCulpritTimeout = 4s;       // for the rank that the victims lost to finish dying
constexpr Millis kSettling = 300ms;          // for ranks that fail at the same moment
constexpr Millis kStoppingTimeout = 6s;      // with a silent node
constexpr Millis kDiskTimeout = 10s;
constexpr Millis kWriteTimeout = 1s;  // before output is shown that is not yet stored
constexpr Millis kShortGrace = 500ms;
constexpr Millis kLastOutput = 200ms;      // for helpers such as `tee` to pass on what they have
constexpr Millis kServersTimeout = 2s;     // for them to end by themselves once the workers have
constexpr Millis kRepeatedSignal = 200ms;  // `timeout` and some shells deliver one signal twice
constexpr std::size_t kMostBacklog = 64 << 20;

class LiveAttempt final : public Attempt {
 public:
  explicit LiveAttempt(Context context)
      : context_{std::move(context)},
        journal_{job_.run_directory, job_.manifest,
                 [this, post = loop_.poster(lifetime_)](const std::string& why) {
                   post([this, why] { record({}, Warning{why}); });
                 }},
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
        snapshots_{loop_, fleet_, launch_, journal_},
        profiler_{loop_, fleet_, journal_},
        ticks_{loop_.every(100ms, [this] { tick(); })} {}

  void on_signal(int signal) override {
    if (signal == SIGUSR1 || signal == SIGUSR2) {
      record({}, SignalPassed{signal});
      fleet_.send_to_all(PassSignal{signal});
    } else if (signal == 0) {
      stop({.cause = StopCause::launcher_killed, .signal = SIGKILL});
      fleet_.send_to_all(Stop{std::min(policy().grace, kShortGrace)});
    } else if (!model().stopping) {
      if (!job_.manifest.is_attached())
        say(strf("{}: stopping the job; its ranks have {} to end (again to end them now)", signal_name(signal),
                 format_duration(policy().grace)));
      stop({.cause = StopCause::signal, .signal = signal});
    } else if (journal_.now() - stopped_at_ > kRepeatedSignal && !model().evicted) {
      hurry();
    }
  }

  void lose(Node node, const std::string& why) override { fleet_.lose(node, why); }
  void give_up() override { stop({.cause = StopCause::our_failure}); }

 private:
  [[nodiscard]] const JobModel& model() const { return journal_.model(); }
  [[nodiscard]] const Policy& policy() const { return job_.manifest.policy; }

  void say(const std::string& text) { reporter_.say(text); }

  template <typename Step>
  void on(Node node, const Step& step) {
    launch_.on(node, step);
  }
  void on(Node node, const Hello& hello) {
    if (!model().stopping) launch_.on(node, hello);
  }
  void on(Node /*node*/, const CheckAnswer& /*findings*/) {}
  void on(Node node, const Gather& share) { mpi_fences_.on(node, share); }
  void on(Node /*node*/, const NsysPiece& piece) { journal_.writer().append_to(profile_file(piece.rank), piece.bytes); }

  void on(Node node, const InputTaken& /*taken*/) {
    if (context_.input < 0) return fleet_.send(node, Input{});
    reading_input_ = loop_.on_readable(context_.input, [this, node] {
      const auto bytes = read_some(context_.input);
      if (!bytes) return;
      reading_input_.reset();
      fleet_.send(node, Input{*bytes});
    });
  }

  void on(Node node, const Profiles& profiles) { profiler_.on(node, profiles); }
  void on(Node /*node*/, const Done& /*done*/) { finish_if_done(); }

  void on(Node node, Output& output) {
    if (!output.bytes.empty()) journal_.writer().append_to(log_file(output.rank, output.stream()), output.bytes);
    std::vector<Event> noted;
    notes_.add(output, [&](const Event& event) { noted.push_back(event); });
    reporter_.pass_on(node, std::move(output));
    for (const auto& event : noted) record(node, event);
  }

  void on(Node node, Observed& observed) {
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
                   [&](const StartFailed&) { on_start_failed(); },
                   [&](const Dying& dying) { on_dying(node.value_or(0), dying); },
                   [&](const RankEnded& end) { on_rank_ended(end); },
                   [&](const NodeLost&) { fail(); },
                   [&](const Evicted&) { on_eviction(); },
                   [](const auto&) {},
               },
               event);
    finish_if_done();
  }

  // It is watched until it is known to hang, or for long enough to have shown that.
  void watch_attached() {
    say(strf("watching the job for up to {}; the evidence goes to {}", format_duration(job_.watch_for),
             job_.shown_directory));
    const auto end = [this] { stop({.cause = StopCause::watched}); };
    watch_.emplace(loop_, journal_, snapshots_,
                   Watch::Handlers{
                       .on_notice = [](const std::string&) {}, .on_verdict = [](const Verdict&) {}, .on_overdue = end});
    watching_ = loop_.after(job_.watch_for,
                            [this, end] { snapshots_.take(Occasion::user, "", [end](int /*number*/) { end(); }); });
  }

  void begin_watching() {
    say(strf("starting {} on {}; the run is {}", counted(model().world_size(), "rank"),
             counted(job_.targets.size(), "node"), job_.shown_directory));
    reporter_.save_report(diagnose(model()));
    watch_.emplace(loop_, journal_, snapshots_,
                   Watch::Handlers{.on_notice = [this](const std::string& text) { say(text); },
                                   .on_verdict = [this](const Verdict& verdict) { reporter_.show_finding(verdict); },
                                   .on_overdue = [this] { stop({.cause = StopCause::hang}); }});
  }

  void on_rank_started() {
    if (!job_.detach || std::ssize(model().pids) < model().world_size()) return;
    static_cast<void>(journal_.writer().flush(kDiskTimeout));
    after_writing_.run_all();
    context_.on_started();
  }

  // Slurm may kill this process too before the ranks have gone.
  void on_eviction() {
    if (!model().evicted) return;
    stop({.cause = StopCause::signal, .signal = SIGTERM});
    reporter_.show(diagnose(model()), "");
  }

  void on_start_failed() {
    launch_.cancel();
    if (!failed_at_) failed_at_ = journal_.now();
    tick();
  }

  // The process waits, with its connections open, so the others are still where they were.
  void on_dying(Node node, const Dying& dying) {
    const auto release = [this, node, dying] { fleet_.send(node, Release{dying.pid}); };
    if (model().stopping || (model().frozen && dying.signal == 0)) {
      release();
    } else if (dying.signal == 0 && snapshots_.is_taking(Occasion::failure)) {
      held_.emplace_back(release);
    } else {
      snapshots_.take(Occasion::failure, "", [this, release](int /*number*/) {
        release();
        for (const auto& other : std::exchange(held_, {})) other();
      });
    }
  }

  void on_rank_ended(const RankEnded& end) {
    if (end.failed()) {
      fail();
    } else if (!model().frozen && std::ssize(model().pids) == model().world_size() &&
               std::all_of(model().running.begin(), model().running.end(),
                           [&](Rank rank) { return model().serves(rank); })) {
      stop({.cause = StopCause::finished});
    }
  }

  // The survivors are looked at before they are stopped.
  void fail() {
    if (failed_at_ || model().stopping) return;
    launch_.cancel();
    failed_at_ = journal_.now();
    const auto* last = model().last_snapshot(Occasion::failure);
    const bool is_fresh = last != nullptr && !model().dying.empty() && *failed_at_ - last->time < 2 * kCulpritTimeout;
    if (model().launched && !is_fresh) snapshots_.take(Occasion::failure, "", [this](int /*number*/) { tick(); });
  }

  [[nodiscard]] bool has_learnt_enough(Millis waited) const {
    if (!model().start_failures.empty() || !model().launched) {
      const auto unreachable = std::count_if(model().start_failures.begin(), model().start_failures.end(),
                                             [](const auto& failure) { return failure.event.unreachable; });
      return launch_.answers() + unreachable >= job_.targets.size() || waited >= kStartFailureTimeout;
    }
    if (snapshots_.is_taking(Occasion::failure)) return false;
    if (std::ssize(model().ends) == model().world_size() || !model().lost_nodes.empty()) return true;
    return waited >= kCulpritTimeout ||
           (waited >= kSettling && !has_only_victims(model()) && !model().has_dying_rank());
  }

  void tick() {
    fleet_.pause_output(journal_.writer().backlog() > kMostBacklog && !model().stopping);
    if (failed_at_ && !model().stopping && has_learnt_enough(journal_.now() - *failed_at_))
      stop({.cause = StopCause::failure});
  }

  void hurry() {
    fleet_.send_to_all(Stop{});
    fleet_.wind_down(1s);
  }

  void stop(const Stopping& why) {
    if (model().stopping) return;
    launch_.cancel();
    stopped_at_ = journal_.now();
    journal_.record({}, why);
    if (why.cause == StopCause::hang) reporter_.show(diagnose(model()), "ending the job");
    fleet_.wind_down(kStoppingTimeout);
    fleet_.send_to_all(Stop{.grace = policy().grace,
                            .delay = why.cause != StopCause::finished ? 0ms
                                     : model().running.empty()        ? kLastOutput
                                                                      : kServersTimeout});
    finish_if_done();
  }

  void serve(const std::string& request, const ControlServer::Answer& answer) {
    const auto answer_when_written = [this, answer](int number) {
      journal_.release();
      static_cast<void>(journal_.writer().flush(1s));
      answer(std::to_string(number));
    };
    if (request == "stop" || request == "kill") {
      on_end_.push_back(answer);
      stop({.cause = StopCause::signal, .signal = SIGTERM});
      if (request == "kill") hurry();
    } else if (request == "stacks" && model().launched && !model().stopping) {
      snapshots_.take(Occasion::user, "", answer_when_written);
    } else {
      answer_when_written(0);
    }
  }

  void finish_if_done() {
    if (!model().stopping || !fleet_.is_finished() || std::exchange(finishing_, true)) return;
    fleet_.dismiss([this] { finish(); });
  }

  void finish() {
    const auto verdict = diagnose(model());
    const int status = exit_status_of(model(), verdict);
    journal_.record({}, Ended{status});
    reporter_.conclude(verdict, status);
    if (!journal_.writer().flush(kDiskTimeout))
      say("warning: the disk is full or does not answer, so the run directory is incomplete");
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
  Snapshots snapshots_;
  Profiler profiler_;
  MpiFences mpi_fences_{fleet_, model()};
  Subscription reading_input_;
  OutputNotes notes_;
  Subscription ticks_;
  std::optional<Watch> watch_;
  Subscription watching_;
  std::vector<Callback> held_;
  std::vector<ControlServer::Answer> on_end_;
  std::optional<Millis> failed_at_;
  Millis stopped_at_{};
  bool finishing_ = false;
};

}  // namespace

std::unique_ptr<Attempt> start_attempt_of(Context context) { return std::make_unique<LiveAttempt>(std::move(context)); }

}  // namespace rankwatch
