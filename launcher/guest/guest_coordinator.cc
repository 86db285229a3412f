#include "launcher/guest/guest_coordinator.h"

#include <unistd.h>

#include <csignal>
#include <thread>

#include "common/base/bounded_command.h"
#include "common/base/strf.h"
#include "diagnostics/import/parsers/nvidia_smi.h"
#include "diagnostics/reports/platform_report.h"
#include "diagnostics/verdict/diagnose.h"
#include "launcher/coordinator/attempt.h"
#include "launcher/coordinator/look_request.h"
#include "launcher/coordinator/policy_request.h"
#include "launcher/coordinator/run_lock.h"
#include "launcher/coordinator/status_request.h"
#include "launcher/guest/outside_signals.h"
#include "launcher/guest/succession.h"
#include "launcher/output/rank_streams.h"
#include "launcher/output/reporter.h"
#include "launcher/watch/failure_watch.h"
#include "launcher/watch/found_job.h"
#include "launcher/watch/profiler.h"
#include "launcher/watch/watch.h"

namespace rankwatch {
namespace {

constexpr Millis kGuestDiskTimeout = 5s;
constexpr Millis kOthersEnd = 10s;  // after its own command's end, the coordinator waits this long for the other copies
constexpr Millis kOthersEndAfterVerdict = 1s;
constexpr Millis kLastOrders = 500ms;
constexpr Millis kShortestLife = 2s;        // of a job whose copies can be expected to meet
constexpr Millis kAfterCopysSilence = 15s;  // a job that still moves then has not lost that node
constexpr Millis kSlurmTimeout = 3s;
constexpr std::size_t kMostUnwritten = 64 << 20;
constexpr std::size_t kLongestComment = 400;

class GuestCoordinator {
 public:
  GuestCoordinator(GuestRun run, UniqueFd feed)
      : own_{run.node},
        job_{std::move(run.job)},
        comments_in_slurm_{run.comments_in_slurm},
        is_head_{run.address.precedence == 0},
        clients_{loop_, job_, std::move(feed), [this](Node /*node*/, int /*signal*/) { finish(true); }},
        fleet_{loop_, run.address, [this](Node node, Reply reply) { on_reply(node, std::move(reply)); }} {
    lock_.claim(0);
    journal_.record(
        {}, Launched{.ranks_per_node = std::vector<int>(job_.manifest.nodes.size(), 1), .imports_output = true});
    if (!run.address.ports.empty() && !fleet_.is_listening())
      record({}, Warning{strf("port {} is in use, so no other copy can join; choose one with --head HOST:PORT",
                              run.address.ports.front())});
    take_over(run.recap);
    reporter_.say(strf("watching the command; the run is {}", job_.shown_directory));
    reporter_.save_report(diagnose(model()));
    watch_anew();
  }

  [[noreturn]] void run() {
    for (std::set<std::string> errors;;) {
      try {
        loop_.run();
        ::_exit(0);
      } catch (const std::exception& error) {
        std::this_thread::sleep_for(10ms);  // a descriptor whose callback throws before it reads stays readable
        if (is_finished_) ::_exit(kExitOurFailure);
        if (errors.size() < 8 && errors.insert(error.what()).second)
          clients_.say(strf("warning: a task of the coordinator failed, which may cost evidence but not the job: {}",
                            error.what()));
      }
    }
  }

 private:
  [[nodiscard]] const JobModel& model() const { return journal_.model(); }
  [[nodiscard]] const RunCourse& course() const { return journal_.model().run; }
  [[nodiscard]] const Seen<RankEnded>* end_of(Node node) const {
    const auto end = model().commands.ends.find(static_cast<int>(node));
    return end != model().commands.ends.end() ? &end->second : nullptr;
  }

  void take_over(const std::vector<Record>& recap) {
    for (const auto& one : recap) {
      if (const auto* joined = std::get_if<Joined>(&one.event)) note_host(one.node.value_or(0), joined->host);
      journal_.record(one.node, one.event);
    }
    for (const auto& [command, pid] : model().commands.layout.pids) {
      const Node node = model().commands.layout.node_of(command);
      const bool has_coordinated = node == recap.front().node;
      if (end_of(node) == nullptr) fleet_.expect(node, has_coordinated ? 4s : 1s);
    }
    if (course().is_over()) failures_.on_failure();
  }

  // A record of a node that the stored manifest lacks would be taken for damage.
  void note_host(Node node, const std::string& host) {
    auto& nodes = job_.manifest.nodes;
    const bool grows = node >= std::ssize(nodes);
    if (grows) nodes.resize(node + 1);
    has_new_hosts_ |= std::exchange(nodes[node].host, host) != host;
    if (grows) store_manifest();
  }

  void store_manifest() {
    has_new_hosts_ = false;
    journal_.writer().replace({.path = kManifestFile, .content = stored_form(job_.manifest)});
  }

  void on_reply(Node node, Reply reply) {
    if (!is_finished_) std::visit([&](auto& one) { on(node, one); }, reply);
  }

  template <typename Other>
  void on(Node /*node*/, const Other& /*reply*/) {}
  void on(Node node, const Found& found) { found_job_.on(node, found); }
  void on(Node node, const Profiles& profiles) { profiler_.on(node, profiles); }
  void on(Node node, Output& output) { streams_.on(node, std::move(output)); }

  void on(Node node, const Join& join) {
    const auto host = printable(shortened(join.host, 255));
    note_host(node, host);
    record(node, Joined{host});
    snapshots_.forget_poll(node);
    succession_.on_join(join.as_peer);
    fleet_.send(node, Welcome{sample_interval(model().policy())});
    if (!conclusion_.text.empty()) fleet_.send(node, conclusion_);
    found_job_.brief(node);
  }

  void on(Node node, Observed& observed) {
    auto& event = observed.event;
    if (const auto* passed = std::get_if<SignalPassed>(&event)) return signals_.on(node, *passed);
    if (const auto* evicted = std::get_if<Evicted>(&event)) return signals_.on(node, *evicted);
    if (!found_job_.admits(node, event)) return;
    const auto* start = std::get_if<RankStarted>(&event);
    const auto* end = std::get_if<RankEnded>(&event);
    if (start != nullptr && !start->is_found && model().commands.layout.pids.contains(start->rank))
      found_job_.on_new_command();
    if (end != nullptr || std::holds_alternative<Dying>(event)) signals_.before_end();
    if (end != nullptr) streams_.settle(*end);
    if (start != nullptr || end != nullptr) succession_.note_change();
    if (auto* stacks = std::get_if<Stacks>(&event)) {
      snapshots_.on(node, std::move(*stacks));
    } else {
      const auto* health = std::get_if<Health>(&event);
      record(node, health != nullptr ? Event{parsed(*health)} : event);
    }
    snapshots_.check();
    if (end != nullptr && !end->is_found) let_copies_go();
  }

  void record(std::optional<Node> node, const Event& event) {
    journal_.record(node, event);
    reporter_.remark_on(node.value_or(0), event);
    if (const auto* dying = std::get_if<Dying>(&event)) failures_.on_dying(node.value_or(0), *dying);
    if (const auto* line = std::get_if<WatchdogLine>(&event); line != nullptr && line->call)
      failures_.on_watchdog_timeout();
    if (const auto* end = std::get_if<RankEnded>(&event); end != nullptr && !end->is_found)
      found_job_.on_command_end(*end);
    if (std::holds_alternative<NodeSilent>(event) || std::holds_alternative<NodeBack>(event)) succession_.note_change();
    if (course().phase == RunPhase::failing) failures_.on_failure();
  }

  void watch_anew() {
    has_told_ = false;
    failures_.on_renumbering();
    snapshots_.check();
    succession_.note_change();
    watch_.emplace(loop_, journal_, snapshots_,
                   Watch::Handlers{[this](const std::string& notice) { reporter_.say(notice); },
                                   [this](const Verdict& verdict) { reporter_.show_finding(verdict); },
                                   [this] { end_hung_job(); }});
  }

  void end_hung_job() {
    journal_.record({}, Stopping{StopCause::hang});
    reporter_.show(diagnose(model()), "ending the job");
    fleet_.send_to_all(Stop{});
  }

  void tell_platform(const Verdict& verdict) {
    conclusion_ = {.text = short_report(verdict), .is_final = verdict.cause != Cause::none && course().is_over()};
    fleet_.send_to_all(conclusion_);
    const auto scontrol = find_program("scontrol", own_variable("PATH"));
    if (!comments_in_slurm_ || (conclusion_.text.empty() && !has_commented_)) return;
    if (scontrol.empty() || own_variable("SLURM_JOB_ID").empty())
      return reporter_.say("warning: --slurm-comment needs scontrol in PATH, and a Slurm job");
    const auto line = conclusion_.text.substr(0, conclusion_.text.find('\n'));
    has_commented_ = is_commenting_ = true;
    commenter_.run({.command = {scontrol, "update", "JobId=" + own_variable("SLURM_JOB_ID"),
                                "Comment=" + (line.empty() ? "" : shortened("rankwatch: " + line, kLongestComment))},
                    .environment = own_environment()},
                   true, kSlurmTimeout, [this](const CommandResult& result) {
                     is_commenting_ = false;
                     if (!result.problem.empty())
                       clients_.say(strf("warning: scontrol {}: {}", result.problem, one_line(result.output)));
                   });
  }

  // Silence may also mean that only rankwatch's processes there are gone. So a node is lost only if the job waits.
  void judge_silent_copies() {
    if (course().is_over() || course().silent.empty()) return;
    const auto now = journal_.now();
    const auto moved = model().timelines.last_moved();
    const auto& policy = model().policy();
    const bool ranks_wait = std::any_of(course().running.begin(), course().running.end(), [&](Rank rank) {
      return !course().silent.contains(model().layout.node_of(rank)) &&
             model().timelines.of(rank).latest().state->wait != Wait::none;
    });
    for (const Node node : std::set<Node>{course().silent}) {
      const auto heard = course().last_heard.at(node);
      const bool is_overdue =
          now - heard >= policy.node_timeout && now - moved >= std::min(policy.node_timeout, policy.hang_timeout);
      if (is_overdue && ranks_wait) {
        record(node, NodeLost{"it has been silent for " + format_duration(policy.node_timeout)});
      } else if (is_overdue || moved > std::max(heard, launch_time(course())) + kAfterCopysSilence) {
        record(node, CopyLeft{});
        record(node, Warning{"rankwatch does not answer there, and the job goes on; those ranks are not watched"});
      }
    }
  }

  void warn_of_missing_copies(Millis after) {
    const auto& layout = model().commands.layout;
    if (!is_head_ || journal_.now() < after || std::ssize(layout.pids) >= layout.world_size() ||
        std::exchange(has_warned_, true))
      return;
    record({},
           Warning{strf("only {} of {} copies have joined; each needs the same RANKWATCH_SECRET, or a home or --out "
                        "that they share, and the same build of rankwatch",
                        layout.pids.size(), layout.world_size())});
  }

  // One copy's exit may make the platform end all others, so none exits before a failure's verdict is out.
  void let_copies_go() {
    const auto present = fleet_.unfinished();
    const bool has_ended =
        std::any_of(present.begin(), present.end(), [this](Node node) { return end_of(node) != nullptr; });
    if (course().phase == RunPhase::failing && !has_told_) {
      const bool needs_verdict = has_ended || course().evicted || !course().lost_nodes.empty();
      if (!needs_verdict || !failures_.has_learnt_enough()) return;
      has_told_ = true;
      if (const auto verdict = diagnose(model()); verdict.cause != Cause::none) reporter_.show(verdict, "");
      static_cast<void>(journal_.writer().flush(kGuestDiskTimeout));
      after_writing_.run_all();
    }
    if (is_commenting_) return;
    for (const Node node : present) {
      if (node == own_ || end_of(node) == nullptr) continue;
      fleet_.send(node, Leave{});
      fleet_.forget(node);
    }
    if (end_of(own_) == nullptr) return;
    if (!own_ended_at_) own_ended_at_ = journal_.now();
    const auto limit =
        conclusion_.is_final && !course().was_stopped_for(StopCause::hang) ? kOthersEndAfterVerdict : kOthersEnd;
    if (fleet_.responsive().size() <= 1 || journal_.now() - *own_ended_at_ >= limit) finish(false);
  }

  void tick() {
    if (is_finished_) return;
    fleet_.pause_output(journal_.writer().backlog() > kMostUnwritten);
    streams_.tick();
    signals_.tick();
    found_job_.tick();
    judge_silent_copies();
    warn_of_missing_copies(std::min<Millis>(model().policy().hang_timeout, 1min));
    // Each change goes to all copies, so a large job collects changes for longer.
    if (journal_.now() - announced_at_ >= std::min<Millis>(5ms * model().commands.layout.pids.size(), 500ms)) {
      announced_at_ = journal_.now();
      succession_.announce();
      if (has_new_hosts_) store_manifest();
    }
    let_copies_go();
  }

  [[nodiscard]] StopCause cause_of_end() const {
    const auto& commands = model().commands;
    if (commands.has_failure() || (course().is_over() && commands.ends.size() < commands.layout.pids.size()))
      return StopCause::failure;
    return commands.ends.size() == commands.layout.pids.size() ? StopCause::finished : StopCause::watched;
  }

  // A coordinator that steps down leaves the verdict to the one that the copies have gone to.
  void finish(bool steps_down) {
    if (std::exchange(is_finished_, true)) return;
    warn_of_missing_copies(kShortestLife);
    journal_.record({}, Stopping{steps_down ? StopCause::watched : cause_of_end()});
    const auto verdict = diagnose(model());
    const auto* own_end = end_of(own_);
    const int status = course().was_stopped_for(StopCause::hang) ? kExitHang
                       : own_end != nullptr                      ? own_end->event.status().shell_status()
                                                                 : 0;
    journal_.record({}, Ended{status});
    steps_down ? static_cast<void>(reporter_.save_report(verdict)) : reporter_.conclude(verdict, status);
    store_manifest();
    if (!journal_.writer().flush(kGuestDiskTimeout))
      reporter_.say("warning: the disk is full or does not answer, so the run directory is incomplete");
    after_writing_.run_all();
    control_.close();
    succession_.note_change();
    succession_.announce();
    if (!steps_down) fleet_.send(own_, Leave{});
    if (!steps_down) fleet_.forget(own_);
    ticks_ = loop_.every(5ms, [this, deadline = monotonic_now() + kLastOrders] {
      if (is_commenting_ || (!fleet_.has_delivered_all() && monotonic_now() < deadline)) return;
      ticks_.reset();
      notifier_.when_done([this] { clients_.close(0, [this] { loop_.stop(); }); });
    });
  }

  Node own_;
  Job job_;
  bool comments_in_slurm_;
  bool is_head_;
  Conclusion conclusion_;
  std::optional<Millis> own_ended_at_;
  Millis announced_at_{};
  bool has_new_hosts_ = false;
  bool has_told_ = false;
  bool has_warned_ = false;
  bool has_commented_ = false;
  bool is_commenting_ = false;
  bool is_finished_ = false;

  EventLoop loop_;
  Children children_{loop_};
  Clients clients_;
  Notifier notifier_{loop_, children_, job_, [this](const std::string& text) { clients_.say(text); }};
  BoundedCommand commenter_{loop_, children_};
  Context context_{.loop = loop_,
                   .children = children_,
                   .job = job_,
                   .clients = clients_,
                   .notifier = notifier_,
                   .on_verdict = [this](const Verdict& verdict) { tell_platform(verdict); }};
  RunLock lock_{job_.run_directory};
  Journal journal_{job_.run_directory, job_.manifest, [this, post = loop_.poster()](const std::string& why) {
                     post([this, why] { record({}, Warning{why}); });
                   }};
  AfterWriting after_writing_{loop_, journal_.writer(), 1s};
  Reporter reporter_{context_, journal_, after_writing_};
  GuestFleet fleet_;
  Snapshots snapshots_{loop_, fleet_, [](Node /*node*/) { return std::vector<Peer>{}; }, journal_};
  ControlServer control_{
      loop_, job_.run_directory, [this](const std::string& request, const ControlServer::Answer& answer) {
        const auto result = answer_policy_request(journal_, fleet_, job_.manifest.policy, request);
        result ? answer(*result) : answer_look_request({journal_, after_writing_, snapshots_}, request, answer);
      }};
  Profiler profiler_{loop_, fleet_, journal_};
  RankStreams streams_{context_, journal_, fleet_, reporter_,
                       [this](Node node, const Event& event) { record(node, event); }};
  FailureWatch failures_{journal_, fleet_, [] { return 0; }, snapshots_, [] {}};
  OutsideSignals signals_{journal_, [this](std::optional<Node> node, const Event& event) { record(node, event); }};
  Succession succession_{model(), fleet_, own_};
  FoundJob found_job_{
      journal_,
      fleet_,
      {[this] { watch_anew(); }, [this](const Verdict& verdict) { reporter_.conclude_attempt(verdict); },
       [this](const Verdict& verdict) { reporter_.show_finding(verdict); }, [this] { end_hung_job(); }}};
  std::optional<Watch> watch_;
  Subscription ticks_ = loop_.every(50ms, [this] { tick(); });
};

}  // namespace

void coordinate_guests(GuestRun run, UniqueFd feed) { GuestCoordinator{std::move(run), std::move(feed)}.run(); }

}  // namespace rankwatch
