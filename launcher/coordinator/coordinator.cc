#include "launcher/coordinator/coordinator.h"

#include <csignal>

#include "common/base/strf.h"
#include "diagnostics/diagnose.h"
#include "diagnostics/gpus/xids.h"
#include "diagnostics/parsers/nvidia_smi.h"
#include "diagnostics/reports/json_report.h"
#include "diagnostics/reports/text_report.h"
#include "diagnostics/rules/failure.h"
#include "diagnostics/rules/nccl_evidence.h"
#include "launcher/coordinator/control.h"
#include "launcher/coordinator/feed.h"
#include "launcher/coordinator/output_notes.h"
#include "launcher/coordinator/pace_watch.h"
#include "launcher/coordinator/watch.h"

namespace rankwatch {
namespace {

constexpr Millis kStartFailurePatience = 3s;  // for the other nodes to tell of their problems too
constexpr Millis kCulpritPatience = 4s;       // for the rank that the victims lost to finish dying
constexpr Millis kSettling = 300ms;           // for ranks that fail at the same moment
constexpr Millis kStoppingPatience = 6s;      // with a silent node
constexpr Millis kDiskPatience = 10s;
constexpr Millis kShortGrace = 500ms;
constexpr Millis kLastOutput = 200ms;      // for helpers such as `tee` to pass on what they have
constexpr Millis kRepeatedSignal = 200ms;  // `timeout` and some shells deliver one signal twice
constexpr std::size_t kMostBacklog = 64 << 20;

class Coordinator {
 public:
  Coordinator(const Job& job, UniqueFd feed)
      : job_{job},
        signals_{loop_.on_signals({SIGTERM, SIGINT, SIGUSR1, SIGUSR2}, [this](int signal) { on_signal(signal); })},
        feed_{loop_, std::move(feed), [this](int signal) { on_signal(signal); }},
        journal_{job.run_directory, job.manifest,
                 [this, post = loop_.poster()](const std::string& why) {
                   post([this, why] { record({}, Warning{why + "; the job goes on, but its record will have gaps"}); });
                 }},
        control_{loop_, job.run_directory,
                 [this](const std::string& request, const ControlServer::Answer& answer) { serve(request, answer); }},
        fleet_{loop_, children_, job,
               [this](Node node, Reply reply) { std::visit([&](auto& one) { on(node, one); }, reply); }},
        launch_{loop_, job, fleet_, [this](std::optional<Node> node, const Event& event) { record(node, event); }},
        snapshots_{loop_, fleet_, launch_, journal_},
        pace_{loop_, fleet_, journal_},
        ticks_{loop_.every(100ms, [this] { tick(); })} {}

  [[noreturn]] void run() {
    while (true) {
      try {
        loop_.run();
        ::_exit(0);  // connection threads may still be waiting for dead nodes
      } catch (const std::exception& error) {
        say(strf("internal error: {}", error.what()));
        if (++internal_errors_ > 3) ::_exit(kExitOurFailure);
        stop({.cause = StopCause::our_failure});
      }
    }
  }

 private:
  [[nodiscard]] const Evidence& evidence() const { return journal_.evidence(); }
  [[nodiscard]] const Policy& policy() const { return job_.manifest.policy; }
  void say(const std::string& text) { feed_.say("rankwatch: " + text + "\n"); }

  template <typename Step>
  void on(Node node, const Step& step) {
    launch_.on(node, step);
  }
  void on(Node node, const Hello& hello) {
    if (!evidence().stopping) launch_.on(node, hello);
  }
  void on(Node /*node*/, const Findings& /*findings*/) {}
  void on(Node node, const Bursts& bursts) { pace_.on(node, bursts); }
  void on(Node /*node*/, const Done& /*done*/) { finish_if_done(); }

  void on(Node node, const Output& output) {
    if (!output.bytes.empty()) journal_.writer().append_log(output.rank, output.stream(), output.bytes);
    feed_.send({.kind = output.errors ? FeedItem::Kind::errors : FeedItem::Kind::output,
                .number = output.rank,
                .node = node,
                .bytes = output.bytes});
    notes_.add(output, [&](const Event& event) { record(node, event); });
  }

  void on(Node node, const Observed& observed) {
    if (const auto* stacks = std::get_if<Stacks>(&observed.event)) {
      snapshots_.on(node, *stacks);
    } else if (const auto* health = std::get_if<Health>(&observed.event)) {
      record(node, parsed(*health));
    } else {
      record(node, observed.event);
    }
    snapshots_.check();
  }

  void record(std::optional<Node> node, const Event& event) {
    journal_.record(node, event);
    const auto host = node ? evidence().host_of(*node) : "";
    std::visit(
        Overloaded{
            [&](const Launched&) { job_.manifest.is_attached() ? watch_attached() : begin_watching(); },
            [&](const RankStarted&) { on_rank_started(); },
            [&](const StartFailed&) { on_start_failed(); },
            [&](const Dying& dying) { on_dying(node.value_or(0), dying); },
            [&](const RankEnded& end) { on_rank_ended(end); },
            [&](const NodeLost&) { fail(); },
            [&](const NodeSilent&) {
              say(strf("{} does not answer; it counts as lost after {}", host, format_duration(policy().node_timeout)));
            },
            [&](const NodeBack& back) { say(strf("{} is back after {}", host, format_duration(back.silence))); },
            [&](const Xid& xid) { tell_of(host, xid); },
            [&](const NcclSaid&) { warn_of_sockets(); },
            [&](const Health& health) {
              if (!health.ports.empty()) warn_of_sockets();
              if (health.driver_hung) say_once(strf("warning: the GPU driver on {} does not answer", host));
            },
            [&](const Warning&) { say("warning: " + evidence().warnings.back()); },
            [](const auto&) {},
        },
        event);
    finish_if_done();
  }

  void say_once(const std::string& text) {
    if (said_.insert(text).second) say(text);
  }

  void tell_of(const std::string& host, const Xid& xid) {
    if (meaning_of(xid).blame != Blame::consequence)
      say_once(strf("warning: GPU {} on {} reports {}", xid.pci, host, describe(xid)));
  }

  void warn_of_sockets() {
    if (warned_of_sockets_ || evidence().nccl_transports.empty()) return;
    const auto text = socket_fallback(evidence());
    warned_of_sockets_ = !text.empty();
    if (!warned_of_sockets_) return;
    journal_.record({}, Warning{text});
    say("warning: " + text);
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
    say(strf("starting {} on {}; the run is {}", counted(evidence().world_size(), "rank"),
             counted(job_.targets.size(), "node"), job_.shown_directory));
    save_report(diagnose(evidence()));
    watch_.emplace(loop_, journal_, snapshots_,
                   Watch::Handlers{.on_notice = [this](const std::string& text) { say(text); },
                                   .on_verdict = [this](const Verdict& verdict) { on_verdict(verdict); },
                                   .on_overdue = [this] { stop({.cause = StopCause::hang}); }});
  }

  void on_rank_started() {
    if (!job_.detach || std::ssize(evidence().pids) < evidence().world_size()) return;
    static_cast<void>(journal_.writer().flush(kDiskPatience));
    detached_ = true;
    feed_.send({.kind = FeedItem::Kind::started});
  }

  void on_start_failed() {
    launch_.cancel();
    if (!failed_at_) failed_at_ = journal_.now();
    tick();
  }

  // The process waits, with its connections open, so the others are still where they were.
  void on_dying(Node node, const Dying& dying) {
    const auto release = [this, node, dying] { fleet_.send(node, Release{dying.pid}); };
    if (evidence().stopping || (evidence().frozen && dying.signal == 0)) {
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
    } else if (!evidence().frozen && std::ssize(evidence().ends) == evidence().world_size()) {
      stop({.cause = StopCause::finished});
    }
  }

  // The survivors are looked at before they are stopped.
  void fail() {
    if (failed_at_ || evidence().stopping) return;
    launch_.cancel();
    failed_at_ = journal_.now();
    const auto* last = evidence().last_snapshot(Occasion::failure);
    const bool is_fresh =
        last != nullptr && !evidence().dying.empty() && *failed_at_ - last->time < 2 * kCulpritPatience;
    if (evidence().launched && !is_fresh) snapshots_.take(Occasion::failure, "", [this](int /*number*/) { tick(); });
  }

  [[nodiscard]] bool has_learnt_enough(Millis waited) const {
    if (!evidence().start_failures.empty() || !evidence().launched) {
      const auto unreachable = std::count_if(evidence().start_failures.begin(), evidence().start_failures.end(),
                                             [](const auto& failure) { return failure.event.unreachable; });
      return launch_.answers() + unreachable >= job_.targets.size() || waited >= kStartFailurePatience;
    }
    if (snapshots_.is_taking(Occasion::failure)) return false;
    if (std::ssize(evidence().ends) == evidence().world_size() || !evidence().lost_nodes.empty()) return true;
    return waited >= kCulpritPatience ||
           (waited >= kSettling && !has_only_victims(evidence()) && !evidence().has_dying_rank());
  }

  void tick() {
    fleet_.pause_output(journal_.writer().backlog() > kMostBacklog && !evidence().stopping);
    if (failed_at_ && !evidence().stopping && has_learnt_enough(journal_.now() - *failed_at_))
      stop({.cause = StopCause::failure});
  }

  void on_signal(int signal) {
    if (signal == SIGUSR1 || signal == SIGUSR2) {
      record({}, SignalPassed{signal});
      fleet_.send_to_all(PassSignal{signal});
    } else if (signal == 0) {
      if (detached_) return;
      stop({.cause = StopCause::launcher_killed, .signal = SIGKILL});
      fleet_.send_to_all(Stop{std::min(policy().grace, kShortGrace)});
    } else if (!evidence().stopping) {
      if (!job_.manifest.is_attached())
        say(strf("{}: stopping the job; its ranks have {} to end (again to end them now)", signal_name(signal),
                 format_duration(policy().grace)));
      stop({.cause = StopCause::signal, .signal = signal});
    } else if (journal_.now() - stopped_at_ > kRepeatedSignal) {
      hurry();
    }
  }

  void hurry() {
    fleet_.send_to_all(Stop{});
    fleet_.wind_down(1s);
  }

  void stop(const Stopping& why) {
    if (evidence().stopping) return;
    launch_.cancel();
    stopped_at_ = journal_.now();
    journal_.record({}, why);
    if (why.cause == StopCause::hang) show(diagnose(evidence()), "ending the job");
    fleet_.wind_down(kStoppingPatience);
    fleet_.send_to_all(Stop{.grace = policy().grace, .delay = why.cause == StopCause::finished ? kLastOutput : 0ms});
    finish_if_done();
  }

  void on_verdict(const Verdict& verdict) {
    if (verdict.cause != Cause::none) {
      show(verdict, verdict.cause == Cause::straggler
                        ? "the job runs on"
                        : strf("the job runs on; `rankwatch stop {}` ends it", shell_quoted(job_.shown_directory)));
      return;
    }
    shown_ = {};
    save_report(verdict);
    say(evidence().silent.empty() ? "the job moves normally again: the finding is withdrawn"
                                  : "the finding is withdrawn while a node is silent");
  }

  void save_report(const Verdict& verdict) {
    journal_.release();
    journal_.writer().replace({.path = kReportFile, .content = json_report(evidence(), verdict)});
  }

  void show(const Verdict& verdict, const std::string& outcome) {
    save_report(verdict);
    const auto before = std::exchange(shown_, verdict);
    if (before.cause != verdict.cause || before.ranks != verdict.ranks || before.log_line != verdict.log_line)
      feed_.say("\n" + text_report(evidence(), verdict) + "\n");
    say(outcome);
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
    } else if (request == "stacks" && evidence().launched && !evidence().stopping) {
      snapshots_.take(Occasion::user, "", answer_when_written);
    } else {
      answer_when_written(0);
    }
  }

  void finish_if_done() {
    if (!evidence().stopping || !fleet_.unfinished().empty() || std::exchange(finishing_, true)) return;
    fleet_.dismiss([this] { finish(); });
  }

  void finish() {
    const auto verdict = diagnose(evidence());
    const int status = exit_status_of(evidence(), verdict);
    journal_.record({}, Ended{status});
    if (job_.manifest.is_attached()) {
      save_report(verdict);
      if (!evidence().start_failures.empty()) say(strf("{}\n  {}", verdict.summary, verdict.advice));
    } else if (verdict.cause != Cause::none) {
      show(verdict, strf("exit status {}; the evidence is in {}", status, job_.shown_directory));
    } else {
      save_report(verdict);
      say(verdict.summary);
    }
    if (!journal_.writer().flush(kDiskPatience))
      say("warning: the disk does not answer, so the run directory is incomplete");
    control_.close();
    for (const auto& answer : on_end_) answer(std::to_string(status));
    feed_.close({.kind = FeedItem::Kind::exit, .number = status}, [this] { loop_.stop(); });
  }

  const Job& job_;
  EventLoop loop_;
  Children children_{loop_};
  Subscription signals_;
  Feed feed_;
  Journal journal_;
  ControlServer control_;
  Fleet fleet_;
  Launch launch_;
  Snapshots snapshots_;
  PaceWatch pace_;
  OutputNotes notes_;
  std::set<std::string> said_;
  bool warned_of_sockets_ = false;
  Subscription ticks_;
  std::optional<Watch> watch_;
  Subscription watching_;
  std::vector<Callback> held_;
  std::vector<ControlServer::Answer> on_end_;
  std::optional<Millis> failed_at_;
  Millis stopped_at_{};
  Verdict shown_;
  int internal_errors_ = 0;
  bool detached_ = false;
  bool finishing_ = false;
};

}  // namespace

void coordinate(const Job& job, UniqueFd feed) { Coordinator{job, std::move(feed)}.run(); }

}  // namespace rankwatch
