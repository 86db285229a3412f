#include "agent/core/agent.h"

#include <thread>

#include "agent/check/checker.h"
#include "agent/core/evidence_sender.h"
#include "agent/core/local_stops.h"
#include "agent/core/outbox.h"
#include "agent/core/shaping.h"
#include "agent/core/teardown.h"
#include "agent/core/uplink.h"
#include "agent/observe/counter_taker.h"
#include "agent/observe/evidence_gaps.h"
#include "agent/observe/unasked_stacks.h"
#include "agent/probes/thread_pause.h"
#include "agent/ranks/attached_ranks.h"
#include "common/base/error.h"
#include "common/records/lost_reasons.h"

namespace rankwatch {
namespace {

constexpr Millis kEndlessLease = Millis::max();
constexpr Millis kLongestWaitWithEndings = 7 * 24h;
constexpr int kTriesToRemoveLimits = 10;

// Stop leads from the first two stages to `stopping`, and Leave or the loss of the coordinator to `leaving`.
enum class Stage {
  preparing,  // no rank has started
  running,    // the ranks have been started, or attached to
  stopping,   // the job's processes are being ended; `stopped` follows
  stopped,    // no process is left; the agent sends the remaining output and waits for Leave
  leaving,    // the agent exits as soon as no process is left
};

// Owns the parts, hands each order to the part that it is for, and keeps the stage.
class Agent {
 public:
  Agent(const Bootstrap& bootstrap, std::string bundle, int lifeline)
      : bootstrap_{bootstrap},
        bundle_{std::move(bundle)},
        local_stops_{
            loop_,
            bootstrap,
            lifeline,
            {.on_signal = [this](int signal) { resign("its agent was sent " + signal_name(signal), bootstrap_.grace); },
             .on_eviction = [this] { on_eviction(); },
             .on_keeper_died = [this] { resign("its agent's keeper was killed", short_grace()); }}},
        uplink_{loop_,
                bootstrap,
                {.on_order = [this](const Order& order) { dispatch(order); },
                 .on_credit = [this] { outbox_.flush(); },
                 .on_abandoned = [this](bool dead) { on_abandoned(dead); },
                 .on_unheard = [this] { on_unheard(); },
                 .on_takeover = [this] { on_takeover(); }}} {
    evidence_.send(Hello{});
  }

  [[noreturn]] void run() {
    while (!completes([this] { loop_.run(); })) {
      // A descriptor whose callback throws before it reads stays readable, and would take a whole processor.
      std::this_thread::sleep_for(10ms);
      // The exception may have cut short the reaping of children, and their SIGCHLD does not come again.
      loop_.poster()([this] { children_.reap(); });
    }
    end_all_pauses();
    uplink_.close();
    // Threads that are stuck on a dead file system still refer to this object.
    ::_exit(shaping_.must_undo() ? kExitWithLimitsInForce : 0);
  }

 private:
  [[nodiscard]] bool is_ending() const { return stage_ != Stage::preparing && stage_ != Stage::running; }
  [[nodiscard]] Millis short_grace() const { return std::min(bootstrap_.grace, Sweep::kShortGrace); }

  std::function<void(Reply)> sender() {
    return [this](Reply reply) { evidence_.send(std::move(reply)); };
  }

  std::function<void(Event)> reporter() {
    return [this](Event event) { evidence_.report(std::move(event)); };
  }

  std::function<LocalJob()> job_source() {
    return [this] {
      return attached_.is_watching() ? LocalJob{.roots = attached_.running(), .master_port = master_port_}
                                     : found_.job();
    };
  }

  // Returns false if `work` threw. The agent's death would end the job, so an exception is only a warning. In two
  // stages the agent does exit, and its keeper reports that: before the ranks run, the coordinator
  // would wait forever for an answer, and once the agent leaves, nobody would end it.
  bool completes(const Callback& work) {
    try {
      work();
      return true;
    } catch (const std::exception& error) {
      if (stage_ == Stage::preparing || stage_ == Stage::leaving) throw;
      fail_soft_.warn("a task of the node's agent", error.what());
      return false;
    }
  }

  // The exception is caught here already, so that the transport goes on to the packets behind this order.
  void dispatch(const Order& order) {
    completes([&] { std::visit([this](const auto& one) { obey(one); }, order); });
  }

  void obey(const Prepare& order) {
    one_world_.prepare(order);
    setup_.prepare(order);
  }
  void obey(const Input& order) {
    ranks_.feed(order.bytes, [this] { evidence_.send(InputTaken{}); });
  }
  void obey(const Gathered& order) {
    evidence_.note_answer(order);
    mpi_.on(order);
  }
  void obey(const FindRoutes& order) { connect_probes_.find_routes(order); }
  void obey(const PassSignal& order) { ranks_.pass_signal(order.signal); }
  void obey(const AskRas& order) { observer_.ask_ras(order); }
  void obey(const CheckOrder& check) { checker_.take(check); }
  void obey(const Release& order) { inrank_.release(order.pid); }
  void obey(const Adopt& order) { found_.adopt(order); }
  void obey(const Welcome& /*order*/) {}
  void obey(const Successors& /*order*/) {}
  void obey(const Conclusion& /*order*/) {}
  void obey(const Stop& order) { stop(order.grace, order.delay); }
  void obey(const Leave& /*order*/) { leave(0ms); }
  void obey(const Shape& order) {
    if (!is_ending()) evidence_.send(shaping_.obey(order));
  }
  void obey(const StackRequest& request) {
    if (!is_ending()) observer_.take(request);
  }
  void obey(const TakeProfile& order) {
    if (!is_ending()) observer_.take_profile(order);
  }
  void obey(const Retime& order) {
    if (stage_ != Stage::running) return;
    counters_.start(order.sample_interval);
    if (!bootstrap_.keeps_running) uplink_.set_lease(order.lease);
    lease_ = order.lease;
  }

  void obey(const Start& order) {
    if (is_ending()) return;
    master_port_ = order.master_port;
    as_peer_ = order.as_peer;
    if (order.reads_variables) observer_.allow_variables();
    if (bootstrap_.outlives) uplink_.outlive_coordinator(bootstrap_.keeps_running ? kEndlessLease : lease_);
    setup_.release_master_port();
    counters_.start(order.sample_interval);
    observer_.watch_health(std::clamp<Millis>(5 * order.sample_interval, 1s, 5s));
    if (order.ranks.empty()) {
      attached_.watch(order.foreign);
      stage_ = Stage::running;
    } else {
      observer_.note_installed_software();
      start_ranks(order);
    }
  }

  void start_ranks(const Start& order) {
    auto ranks = setup_.rank_programs(order);
    try {
      for (std::size_t local = 0; local < ranks.size(); ++local) {
        auto& [rank, program] = ranks[local];
        if (order.preload) inrank_.add_variables(program.environment, bundle_, setup_.profiler());
        if (order.ranks[local].profiled) nsys_reports_.wrap(program, rank, setup_.nsys());
      }
    } catch (const Error& error) {
      evidence_.report(StartFailed{.what = error.what()});
      return;
    }
    mpi_.prepare(setup_.mpi(), order, std::move(ranks), [this, has_input = order.has_input](const auto& wired) {
      ranks_.start(wired, has_input);
      if (!is_ending()) stage_ = Stage::running;
      found_.start(setup_.rank_program());
      if (has_input) evidence_.send(InputTaken{});
    });
  }

  void stop(Millis grace, Millis delay, Stage next = Stage::stopping) {
    if (is_ending()) {
      teardown_.shorten_grace(grace);
      return;
    }
    if (bootstrap_.keeps_running && stage_ == Stage::running) uplink_.outlive_coordinator(lease_);
    stage_ = next;
    counters_.stop();
    observer_.stop();
    mpi_.stop();
    // A dying process that we held for its stack gets a moment to finish, so that it ends with its own status.
    if (inrank_.close()) delay = std::max(delay, std::min(grace, Sweep::kShortGrace));
    nsys_reports_.forbid_starts();
    ranks_.note_stopping();
    found_.stop();
    teardown_.start(grace, delay);
  }

  LocalJob job_to_count() {
    auto job = uplink_.is_unheard() ? LocalJob{} : job_source()();
    job.own_threads = inrank_.recorders.reading_threads();
    return job;
  }

  void on_counted(Event event) {
    if (const auto* counters = std::get_if<Counters>(&event); counters != nullptr && !attached_.is_watching())
      gaps_.check(*counters);
    evidence_.report(std::move(event));
  }

  void on_processes_ended(const std::vector<Warning>& warnings) {
    children_.reap();
    ranks_.close_output();
    for (const auto& warning : warnings) evidence_.report(warning);
    remove_limits_and_close(kTriesToRemoveLimits);
  }

  // ip and tc need processes, descriptors and memory, which the agent may lack for a while.
  void remove_limits_and_close(int tries) {
    const auto undone = shaping_.undo();
    if (undone && undone->failure && tries > 1) {
      next_try_ = loop_.after(1s, [this, tries] { remove_limits_and_close(tries - 1); });
      return;
    }
    if (undone) evidence_.send(*undone);
    outbox_.close();
    if (stage_ == Stage::leaving) {
      loop_.stop();
    } else {
      stage_ = Stage::stopped;
    }
  }

  // Slurm signals every process of a job at once, so the ranks have their SIGTERM already. Ours would be a second one.
  void on_eviction() {
    evidence_.report(Evicted{});
    if (!is_ending()) stop(0ms, bootstrap_.grace);
  }

  // Reports the node as lost and ends its ranks. The coordinator sends Leave once it has their output.
  void resign(const std::string& why, Millis grace) {
    if (!is_ending()) evidence_.report(NodeLost{why});
    stop(grace, 0ms);
  }

  // A coordinator that was only paused must learn why the ranks ended before it learns that they did. If they have all
  // ended by themselves, nothing is lost.
  void on_abandoned(bool is_dead) {
    children_.reap();
    if (!is_ending() && !ranks_.have_all_ended()) {
      uplink_.report_lost(is_dead ? "its agent lost the connection to rankwatch, and ended its ranks"
                                  : kHeardNothing + format_duration(lease_) + ", and ended its ranks");
    }
    leave(is_dead ? short_grace() : bootstrap_.grace);
  }

  void on_unheard() {
    if (stage_ != Stage::running) return;
    unasked_stacks_.check();
    if (bootstrap_.keeps_running && ranks_.have_all_ended() && !std::exchange(waits_with_endings_, true))
      uplink_.outlive_coordinator(uplink_.silence() + kLongestWaitWithEndings);
  }

  // A new sampler tells of every connection, and the new coordinator may know none.
  void on_takeover() {
    counters_.forget_connections();
    evidence_.greet_new_coordinator({.now = monotonic_now(), .ready = setup_.ready(), .as_peer = as_peer_});
  }

  void leave(Millis grace) {
    if (stage_ == Stage::stopped) loop_.stop();
    stop(grace, 0ms, Stage::leaving);
    stage_ = Stage::leaving;
  }

  const Bootstrap& bootstrap_;
  Millis lease_ = bootstrap_.lease;
  std::string bundle_;
  Stage stage_ = Stage::preparing;
  int master_port_ = 0;
  std::optional<Peer> as_peer_;
  bool waits_with_endings_ = false;

  // Children and LocalStops block signals, so they come before Uplink, which starts ZeroMQ's threads.
  EventLoop loop_;
  Children children_{loop_};
  LocalStops local_stops_;
  Uplink uplink_;
  FailSoft fail_soft_{loop_, reporter()};
  NsysReports nsys_reports_{bootstrap_};
  Outbox outbox_{uplink_, &nsys_reports_};

  ConnectProbes connect_probes_{loop_, sender()};
  NodeSetup setup_{loop_, children_, connect_probes_, sender()};
  Shaping shaping_{bootstrap_};
  Subscription next_try_;
  Checker checker_{loop_, children_, bundle_, setup_, sender()};

  Ranks ranks_{loop_, children_, fail_soft_, {.on_event = reporter(), .on_output = [this](Output output) {
                                                outbox_.push(std::move(output));
                                              }}};
  AttachedRanks attached_{loop_, reporter()};
  WireUp mpi_{loop_, children_, bootstrap_, bundle_, {.send = sender(), .on_abort = [this](Rank rank, int code) {
                                                        ranks_.note_abort(rank, code);
                                                      }}};
  Teardown teardown_{loop_, [] { return descendants_of(::getpid()); },
                     [this](const std::vector<Warning>& warnings) { on_processes_ended(warnings); }};

  CounterTaker counters_{loop_, children_, bundle_, [this] { return job_to_count(); },
                         [this](Event event) { on_counted(std::move(event)); }};
  InrankLink inrank_{loop_, fail_soft_, bootstrap_, job_source(), reporter()};
  Observer observer_{loop_, children_, fail_soft_, bundle_, setup_, connect_probes_, inrank_, job_source(), sender()};
  EvidenceGaps gaps_{fail_soft_, inrank_, job_source(), reporter()};
  UnaskedStacks unasked_stacks_{inrank_, observer_};
  OneWorldCheck one_world_{inrank_.mpi_users, mpi_};
  FoundRanks found_{
      {.loop = loop_,
       .children = children_,
       .bundle = bundle_,
       .fail_soft = fail_soft_,
       .inrank = inrank_,
       .counters = counters_,
       .commands =
           [this] { return LocalJob{.agent = ::getpid(), .roots = ranks_.running(), .master_port = master_port_}; },
       .send = sender(),
       .on_output =
           [this](Output output) {
             if (!is_ending()) outbox_.push(std::move(output));
           }}};
  EvidenceSender evidence_{{.uplink = uplink_,
                            .outbox = outbox_,
                            .fail_soft = fail_soft_,
                            .ranks = ranks_,
                            .found = found_,
                            .nccl = inrank_.nccl,
                            .one_world = &one_world_}};
};

}  // namespace

void run_agent(const Bootstrap& bootstrap, const std::string& bundle, int lifeline) {
  Agent{bootstrap, bundle, lifeline}.run();
}

}  // namespace rankwatch
