#include "agent/guest/guest_agent.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <deque>
#include <thread>

#include "agent/core/evidence_sender.h"
#include "agent/core/teardown.h"
#include "agent/guest/guest_link.h"
#include "agent/guest/termination_log.h"
#include "agent/observe/evidence_gaps.h"
#include "agent/observe/observer.h"
#include "agent/probes/thread_pause.h"
#include "common/base/framing.h"
#include "common/base/packing.h"
#include "common/base/sockets.h"
#include "common/base/stream.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

constexpr Millis kFirstSuccessorsTurn = 4s;  // of the coordinator's silence
constexpr Millis kNextTurn = 3s;
constexpr Millis kAfterAllTurns = 14s;
constexpr Millis kHeadTimeoutAfterFailure = 2s;
constexpr Millis kOwnCoordinatorTimeout = 5s;
constexpr Millis kVerdictTimeout = 25s;
constexpr std::size_t kKeptOutput = 64 << 10;  // for a coordinator that takes over

class GuestAgent {
 public:
  GuestAgent(const GuestBootstrap& bootstrap, std::string bundle, FrameReader frames)
      : bootstrap_{bootstrap}, bundle_{std::move(bundle)}, frames_{std::move(frames)} {
    inrank_.report_deaths_when([this] { return is_welcome_ && !link_.is_unheard(); });
    ranks_.watch(static_cast<int>(bootstrap.node), bootstrap.command_pid,
                 {.environment = own_environment(), .directory = bootstrap.directory},
                 {UniqueFd{bootstrap.output}, UniqueFd{bootstrap.errors}});
    setup_.prepare(
        {.tasks = {{.command = bootstrap.command}}, .directory = bootstrap.directory, .purpose = Purpose::watch});
    found_.start({.environment = own_environment(), .directory = bootstrap.directory});
    if (bootstrap.reads_variables) observer_.allow_variables();
    read_leads();
  }

  [[noreturn]] void run() {
    while (true) {
      try {
        loop_.run();
        break;
      } catch (const std::exception& error) {
        fail_soft_.warn("a task of the node's agent", error.what());
        std::this_thread::sleep_for(10ms);  // a descriptor whose callback throws before it reads stays readable
        loop_.poster()([this] { children_.reap(); });
      }
    }
    end_all_pauses();
    ::_exit(0);  // threads that are stuck on a dead file system still refer to this object
  }

 private:
  std::function<void(Event)> reporter() {
    return [this](Event event) { evidence_.report(std::move(event)); };
  }
  std::function<void(Reply)> sender() {
    return [this](Reply reply) { evidence_.send(std::move(reply)); };
  }
  std::function<LocalJob()> job_source() {
    return [this] { return found_.job(); };
  }
  [[nodiscard]] LocalJob command() const {
    return {.agent = bootstrap_.front,
            .roots = ranks_.running(),
            .master_port = parse_number<int>(own_variable("MASTER_PORT")).value_or(0),
            .own_processes = bootstrap_.own_processes};
  }

  void ask_keeper(const KeeperRequest& request) { to_keeper_.write(framed(packed(request))); }
  void tell_front(char answer) const { static_cast<void>(write_all(bootstrap_.front_socket, {&answer, 1})); }

  void on_keeper_bytes(std::string_view bytes) {
    if (bytes.empty()) loop_.stop();
    frames_.add(bytes);
    read_leads();
  }

  void read_leads() {
    while (const auto frame = frames_.next()) link_.follow(unpacked<Leads>(*frame));
  }

  void on_front_bytes(std::string_view bytes) {
    if (bytes.empty()) loop_.stop();
    from_front_ += bytes;
    for (FrontNotice notice; from_front_.size() >= sizeof notice;) {
      std::memcpy(&notice, from_front_.data(), sizeof notice);
      from_front_.erase(0, sizeof notice);
      on_notice(notice);
    }
  }

  void on_notice(const FrontNotice& notice) {
    if (notice.kind == FrontNotice::Kind::signal) {
      signals_.emplace_back(SignalPassed{notice.value});
      if (notice.value == SIGTERM && !bootstrap_.platform.empty())
        signals_.emplace_back(Evicted{.platform = bootstrap_.platform});
      report_signals();
    } else if (notice.kind == FrontNotice::Kind::dropped) {
      evidence_.report(Warning{strf("about {} KiB of the command's output came too fast to be stored", notice.value)});
    } else if (notice.kind == FrontNotice::Kind::ended) {
      tell_front(kWaitForVerdict);
      ended_at_ = monotonic_now();
      inrank_.steps.flush();
      auto status = ExitStatus::from_wait_status(notice.value);
      status.process_name = command_name_;
      has_failed_ = !status.ok();
      ranks_.on_exit(static_cast<int>(bootstrap_.node), status);
      tick();
    }
  }

  void report_signals() {
    for (auto& event : link_.is_unheard() ? std::vector<Event>{} : std::exchange(signals_, {}))
      evidence_.report(std::move(event));
  }

  void on_output(Output output) {
    kept_bytes_ += output.bytes.size();
    kept_output_.push_back(output);
    while (kept_bytes_ - kept_output_.front().bytes.size() > kKeptOutput) {
      kept_bytes_ -= kept_output_.front().bytes.size();
      kept_output_.pop_front();
    }
    outbox_.push(std::move(output));
  }

  void on_new_coordinator(bool is_known) {
    is_welcome_ = false;
    has_asked_to_lead_ = false;
    may_lead_ = true;
    if (link_.precedence() != bootstrap_.node + 1) ask_keeper({KeeperRequest::Kind::step_down});
    evidence_.send(Join{.host = own_host_name(), .as_peer = {.node = bootstrap_.node, .address = link_.own_address()}});
    if (std::exchange(has_had_coordinator_, true) && !is_known) {
      observer_.forget_sent_source();
      outbox_.start_anew();
      for (const auto& output : kept_output_) outbox_.push(output);
    }
    outbox_.flush();
    report_signals();
    found_.send_list();
    evidence_.repeat_starts_and_ends();
  }

  template <typename Other>
  void obey(const Other& /*order*/) {}
  void obey(const Adopt& order) {
    is_welcome_ = true;
    found_.adopt(order);
  }
  void obey(const Release& order) { inrank_.release(order.pid); }
  void obey(const TakeProfile& order) { observer_.take_profile(order); }
  void obey(const Retime& order) { obey(Welcome{order.sample_interval}); }
  void obey(const Leave& /*order*/) {
    may_leave_ = true;
    tick();
  }

  // Its peers are left out, so that a coordinator cannot make this node connect to any address.
  void obey(const StackRequest& request) {
    auto own = request;
    own.peers.clear();
    observer_.take(own);
  }

  void obey(const Welcome& order) {
    sample_interval_ = std::clamp<Millis>(order.sample_interval, 200ms, 1min);
    counters_.start(*sample_interval_);
    start_watching_node();
  }

  void obey(const Successors& order) {
    link_.set_successors(order.copies);
    recap_ = order.recap;
  }

  void obey(const Conclusion& order) {
    if (std::exchange(conclusion_, order.text) != order.text) write_termination_log(order.text);
    may_lead_ = !order.is_final;
  }

  void obey(const Stop& /*order*/) {
    if (!bootstrap_.ends_hung_command || may_leave_ || std::exchange(has_swept_, true)) return;
    tell_front(kEndingHungCommand);
    is_sweeping_ = true;
    counters_.stop();
    observer_.stop();
    inrank_.close();
    ranks_.note_stopping();
    found_.stop();
    teardown_.start(bootstrap_.grace, 0ms);
  }

  void on_swept(const std::vector<Warning>& warnings) {
    for (const auto& warning : warnings) evidence_.report(warning);
    is_sweeping_ = false;
  }

  void on_setup_reply(const Reply& reply) {
    is_set_up_ |= std::holds_alternative<Ready>(reply);
    start_watching_node();
  }

  void start_watching_node() {
    if (!is_set_up_ || !sample_interval_ || std::exchange(watches_node_, true)) return;
    observer_.watch_health(std::clamp<Millis>(5 * *sample_interval_, 1s, 5s));
    if (!setup_.rank_program().command.empty()) observer_.note_installed_software();
  }

  LocalJob job_to_count() {
    auto job = link_.is_unheard() ? LocalJob{} : found_.job();
    job.own_threads = inrank_.recorders.reading_threads();
    return job;
  }

  void on_counted(Event event) {
    if (const auto* counters = std::get_if<Counters>(&event)) gaps_.check(*counters);
    evidence_.report(std::move(event));
  }

  // For how long no coordinator must have answered before this copy starts one. Nothing if it is not to.
  [[nodiscard]] std::optional<Millis> own_turn() const {
    const bool needs_verdict = has_failed_ || !inrank_.held().empty();
    if (!has_had_coordinator_ && bootstrap_.node == 0) return kOwnCoordinatorTimeout;
    if (!has_had_coordinator_) return needs_verdict ? kHeadTimeoutAfterFailure : bootstrap_.head_timeout;
    const auto& copies = link_.successors();
    const auto own =
        std::find_if(copies.begin(), copies.end(), [&](const Peer& copy) { return copy.node == bootstrap_.node; });
    if (own != copies.end() || copies.empty()) return kFirstSuccessorsTurn + (own - copies.begin()) * kNextTurn;
    return needs_verdict ? std::optional{kAfterAllTurns} : std::nullopt;
  }

  [[nodiscard]] bool is_done() const {
    if (!ended_at_ || is_sweeping_) return false;
    const auto waited = monotonic_now() - *ended_at_;
    if (may_leave_ || waited > kVerdictTimeout) return true;
    const bool awaits_own_coordinator =
        bootstrap_.node == 0 && !has_had_coordinator_ && waited < kOwnCoordinatorTimeout;
    return link_.is_unheard() && !awaits_own_coordinator && (!has_failed_ || !may_lead_ || has_swept_);
  }

  void tick() {
    if (is_done()) return loop_.stop();
    if (!ended_at_ && ticks_seen_++ % 10 == 0)
      command_name_ = read_process(bootstrap_.command_pid).value_or(ProcessInfo{.name = command_name_}).name;
    const bool has_head = !link_.is_unheard() && link_.precedence() == 0;
    if (std::exchange(had_head_, has_head) != has_head)
      ask_keeper({has_head ? KeeperRequest::Kind::rest : KeeperRequest::Kind::search});
    if (!link_.is_unheard()) return report_signals();
    for (const auto& [pid, signal] : may_lead_ ? std::map<Pid, int>{} : inrank_.held()) inrank_.release(pid);
    if (const auto turn = own_turn();
        may_lead_ && turn && link_.silence() >= *turn && !std::exchange(has_asked_to_lead_, true))
      ask_keeper({KeeperRequest::Kind::take_over, recap_});
  }

  const GuestBootstrap& bootstrap_;
  std::string bundle_;
  FrameReader frames_;
  std::string from_front_;
  std::string command_name_;
  std::string conclusion_;
  std::vector<Event> signals_;  // that no coordinator has been told of
  std::vector<Record> recap_;
  std::deque<Output> kept_output_;
  std::size_t kept_bytes_ = 0;
  std::optional<Millis> sample_interval_;
  std::optional<Millis> ended_at_;
  unsigned ticks_seen_ = 0;
  bool has_failed_ = false;
  bool is_set_up_ = false;
  bool watches_node_ = false;
  bool has_had_coordinator_ = false;
  bool had_head_ = false;
  bool is_welcome_ = false;  // the coordinator has said which processes are the ranks
  bool may_lead_ = true;
  bool has_asked_to_lead_ = false;
  bool has_swept_ = false;
  bool is_sweeping_ = false;
  bool may_leave_ = false;

  // Children blocks a signal, so it comes before any part that starts a thread.
  EventLoop loop_;
  Children children_{loop_};
  GuestLink link_{
      loop_,
      {.on_order = [this](const Order& order) { std::visit([this](const auto& one) { obey(one); }, order); },
       .on_credit = [this] { outbox_.flush(); },
       .on_change = [this](bool is_known) { on_new_coordinator(is_known); }}};
  FailSoft fail_soft_{loop_, reporter()};
  Outbox outbox_{link_, nullptr};
  ConnectProbes connect_probes_{loop_, sender()};
  NodeSetup setup_{loop_, children_, connect_probes_, [this](const Reply& reply) { on_setup_reply(reply); }};
  Ranks ranks_{loop_, children_, fail_soft_, {.on_event = reporter(), .on_output = [this](Output output) {
                                                on_output(std::move(output));
                                              }}};
  Teardown teardown_{loop_, [this] { return wrapped_processes(command()); },
                     [this](const auto& warnings) { on_swept(warnings); }};
  CounterTaker counters_{loop_, children_, bundle_, [this] { return job_to_count(); },
                         [this](Event event) { on_counted(std::move(event)); }};
  InrankLink inrank_{loop_,        fail_soft_, {.run_id = bootstrap_.id},
                     job_source(), reporter(), UniqueFd{bootstrap_.rank_listener}};
  Observer observer_{loop_, children_, fail_soft_, bundle_, setup_, connect_probes_, inrank_, job_source(), sender()};
  EvidenceGaps gaps_{fail_soft_, inrank_, job_source(), reporter()};
  FoundRanks found_{{loop_, children_, bundle_, fail_soft_, inrank_, counters_, [this] { return command(); }, sender(),
                     [this](Output output) { on_output(std::move(output)); }}};
  EvidenceSender evidence_{{link_, outbox_, fail_soft_, ranks_, found_, inrank_.nccl}};
  StreamWriter to_keeper_{loop_, STDIN_FILENO};
  Subscription from_keeper_ =
      read_stream(loop_, STDIN_FILENO, [this](std::string_view bytes) { on_keeper_bytes(bytes); });
  Subscription reading_front_ =
      read_stream(loop_, bootstrap_.front_socket, [this](std::string_view bytes) { on_front_bytes(bytes); });
  Subscription ticks_ = loop_.every(100ms, [this] { tick(); });
};

}  // namespace

void run_guest_agent(const std::string& bundle) {
  ::prctl(PR_SET_NAME, "rankwatch-agent");
  // A scheduler signals every process of a job, and the verdict is still to be given.
  for (const int signal : {SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGXCPU}) std::signal(signal, SIG_IGN);
  FrameReader frames;
  std::optional<std::string> first;
  while (!(first = frames.next())) {
    const auto bytes = read_some(STDIN_FILENO).value_or("");
    if (bytes.empty()) throw Error{"this program is started by `rankwatch watch`, not by hand"};
    frames.add(bytes);
  }
  const auto bootstrap = unpacked<GuestBootstrap>(*first);
  GuestAgent{bootstrap, bundle, std::move(frames)}.run();
}

}  // namespace rankwatch
