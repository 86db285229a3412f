#include "agent/core/agent.h"

#include <csignal>

#include "agent/check/checker.h"
#include "agent/core/shaping.h"
#include "agent/core/uplink.h"
#include "agent/mpi/wire_up.h"
#include "agent/observe/counter_taker.h"
#include "agent/observe/observer.h"
#include "agent/ranks/nsys_reports.h"
#include "agent/ranks/ranks.h"
#include "agent/ranks/sweep.h"
#include "common/base/error.h"
#include "common/base/spool.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

class Agent {
 public:
  Agent(const Bootstrap& bootstrap, const std::string& bundle, int lifeline)
      : bootstrap_{bootstrap},
        bundle_{bundle},
        signals_{loop_.on_signals({SIGTERM, SIGINT}, [this](int signal) { on_signal(signal); })},
        lifeline_{read_stream(loop_, lifeline,
                              [this](std::string_view) { resign("its agent's keeper was killed", short_grace()); })},
        connect_probes_{loop_, [this](const Reply& reply) { send(reply); }},
        setup_{loop_, children_, connect_probes_, [this](const Reply& reply) { send(reply); }},
        ranks_{loop_,
               children_,
               {.on_event = [this](const Event& event) { report_rank(event); },
                .on_output = [this](Output output) { queue(std::move(output)); }}},
        samples_{loop_, children_, bundle, job_source(), [this](Event event) { report_sample(std::move(event)); }},
        inrank_{loop_, bootstrap, job_source(), reporter()},
        observer_{loop_,           children_, bundle,       setup_,
                  connect_probes_, inrank_,   job_source(), [this](Reply reply) { report_stacks(std::move(reply)); }},
        output_{[this](const std::string& message) { note_dropped(message); }},
        uplink_{loop_,
                bootstrap,
                {.on_order = [this](const Order& order) { std::visit([this](const auto& one) { obey(one); }, order); },
                 .on_credit = [this] { send_output(); },
                 .on_abandoned = [this](bool dead) { leave(dead ? short_grace() : bootstrap_.grace); }}} {
    send(Hello{});
  }

  [[noreturn]] void run() {
    loop_.run();
    ::_exit(0);  // threads that are stuck on a dead file system still refer to this object
  }

 private:
  [[nodiscard]] Millis short_grace() const { return std::min(bootstrap_.grace, Sweep::kShortGrace); }
  // Slurm signals every process of a job at once, so the ranks have been told already.
  void on_signal(int signal) {
    if (bootstrap_.slurm_nodes.empty()) return resign("its agent was sent " + signal_name(signal), bootstrap_.grace);
    if (std::exchange(is_evicted_, true)) return;
    send(Observed{Evicted{}});
    if (!sweep_) stop(0ms, bootstrap_.grace);
  }

  void send(const Reply& reply) { uplink_.send(encode(reply)); }

  std::function<void(Event)> reporter() {
    return [this](Event event) { send(Observed{std::move(event)}); };
  }

  std::function<LocalJob()> job_source() {
    return [this] {
      return watching_foreign_ ? LocalJob{.roots = foreign_, .master_port = master_port_}
                               : LocalJob{.agent = ::getpid(), .roots = ranks_.running(), .master_port = master_port_};
    };
  }

  void report_sample(Event event) {
    if (auto* sample = std::get_if<Counters>(&event); sample != nullptr && !watching_foreign_) {
      for (auto& rank : sample->ranks) {
        rank.io_bytes -= ranks_.output_bytes(rank.rank);
        rank.nccl_calls = inrank_.nccl.calls_of(rank.rank);
        rank.has_cuda |= rank.nccl_calls.has_value();
      }
    }
    send(Observed{std::move(event)});
  }

  void report_rank(const Event& event) {
    if (const auto* end = std::get_if<RankEnded>(&event); end != nullptr && !end->after_our_signal) {
      auto calls =
          inrank_.nccl.communicators_of(end->rank, end->failed() ? NcclReader::kAllCalls : NcclReader::kPollCalls);
      if (!calls.empty()) send(Observed{LastCalls{end->rank, std::move(calls)}});
      if (wants_one_world_ && inrank_.mpi_users.contains(end->rank) && !mpi_.has_heard_from(end->rank)) {
        send(Observed{StartFailed{
            .what = "the job used MPI, and each rank was rank 0 of 1",
            .hint = "give --mpi pmix for Open MPI, with a libpmix.so.2 in LD_LIBRARY_PATH, or --mpi pmi1 for MPICH"}});
      }
    }
    send(Observed{event});
  }

  void report_stacks(Reply reply) {
    auto* observed = std::get_if<Observed>(&reply);
    if (auto* stacks = observed != nullptr ? std::get_if<Stacks>(&observed->event) : nullptr;
        stacks != nullptr && stacks->snapshot != 0) {
      for (auto& rank : stacks->ranks) rank.last_errors = ranks_.last_errors(rank.rank);
    }
    send(reply);
  }

  void obey(const Prepare& order) {
    wants_one_world_ = order.wants_one_world;
    setup_.prepare(order);
  }

  void obey(const Input& order) {
    ranks_.feed(order.bytes, [this] { send(InputTaken{}); });
  }

  void obey(const Gathered& order) { mpi_.on(order); }
  void obey(const FindRoutes& order) { connect_probes_.find_routes(order); }
  void obey(const PassSignal& order) { ranks_.pass_signal(order.signal); }
  void obey(const AskRas& order) { observer_.ask_ras(order); }
  void obey(const CheckOrder& order) { checker_.take(order); }
  void obey(const Release& order) { inrank_.release(order.pid); }
  void obey(const Shape& order) {
    if (!sweep_) send(shaping_.obey(order));
  }
  void obey(const Stop& order) { stop(order.grace, order.delay); }
  void obey(const Leave& /*order*/) { leave(0ms); }

  void obey(const Start& order) {
    if (sweep_) return;
    master_port_ = order.master_port;
    setup_.release_master_port();
    samples_.start(order.sample_interval);
    observer_.watch_health(std::clamp<Millis>(5 * order.sample_interval, 1s, 5s));
    if (order.ranks.empty()) {
      watch_foreign(order.foreign);
      return;
    }
    observer_.note_installed_software();
    auto ranks = setup_.rank_programs(order);
    try {
      for (std::size_t local = 0; local < ranks.size(); ++local) {
        auto& [rank, program] = ranks[local];
        if (order.preload) inrank_.add_variables(program.environment, bundle_, !setup_.has_profiler());
        if (order.ranks[local].profiled) nsys_reports_.wrap(program, rank, setup_.nsys());
      }
    } catch (const Error& error) {
      send(Observed{StartFailed{.what = error.what()}});
      return;
    }
    mpi_.prepare(setup_.mpi(), order, std::move(ranks), [this, has_input = order.has_input](const auto& wired) {
      ranks_.start(wired, has_input);
      if (has_input) send(InputTaken{});
    });
  }

  void watch_foreign(const std::vector<ForeignProcess>& processes) {
    for (const auto& process : processes) {
      foreign_.push_back({.rank = process.rank.value_or(0), .pid = process.pid});
      send(Observed{RankStarted{.rank = foreign_.back().rank, .pid = process.pid}});
    }
    watching_foreign_ = loop_.every(200ms, [this] {
      std::erase_if(foreign_, [this](const RankRoot& root) {
        if (const auto process = read_process(root.pid); process && !process->is_dead()) return false;
        send(Observed{RankGone{root.rank}});
        return true;
      });
    });
  }

  void obey(const StackRequest& order) {
    if (!sweep_) observer_.take(order);
  }

  void obey(const TakeProfile& /*order*/) {
    if (!sweep_) observer_.take_profile();
  }

  void queue(Output output) {
    output_.push(encode(Reply{std::move(output)}));
    send_output();
  }

  void note_dropped(const std::string& message) {
    const auto output = std::get<Output>(decode_reply(message));
    dropped_[output.rank] += output.bytes.size();
  }

  void send_output() {
    while (uplink_.has_credit()) {
      auto message = output_.pop();
      if (!message) break;
      uplink_.send(std::move(*message));
    }
    if (!output_.empty()) return;
    for (const auto& [rank, bytes] : std::exchange(dropped_, {})) {
      send(Observed{Warning{
          strf("{} bytes of rank {}'s output are lost: it wrote faster than they could be stored", bytes, rank)}});
    }
    while (swept_ && !said_done_ && uplink_.has_credit()) {
      const auto piece = nsys_reports_.next();
      said_done_ = !piece;
      send(piece.value_or(Done{}));
    }
  }

  void stop(Millis grace, Millis delay) {
    if (sweep_) {
      sweep_->shorten_grace(grace);
      return;
    }
    samples_.stop();
    observer_.stop();
    mpi_.stop();
    // A process that was held on its way out gets a moment to finish dying by itself.
    if (inrank_.close()) delay = std::max(delay, std::min(grace, Sweep::kShortGrace));
    ranks_.note_stopping();
    sweep_.emplace([] { return descendants_of(::getpid()); }, grace, delay);
    sweeping_ = loop_.every(Sweep::kInterval, [this] { go_on_sweeping(); });
    go_on_sweeping();
  }

  void go_on_sweeping() {
    if (!sweep_->step()) return;
    sweeping_.reset();
    children_.reap();
    ranks_.close_output();
    for (const auto& process : sweep_->survivors()) {
      send(Observed{Warning{strf("process {} ({}) outlived SIGKILL in state {}: the node may need a restart",
                                 process.pid, process.name, process.state)}});
    }
    if (const auto undone = shaping_.undo()) send(*undone);
    swept_ = true;
    send_output();
    if (leaving_) loop_.stop();
  }

  // The coordinator is told, and will send Leave once it has the output.
  void resign(const std::string& why, Millis grace) {
    if (!sweep_) send(Observed{NodeLost{why}});
    stop(grace, 0ms);
  }

  void leave(Millis grace) {
    leaving_ = true;
    stop(grace, 0ms);
    if (swept_) loop_.stop();
  }

  const Bootstrap& bootstrap_;
  std::string bundle_;
  EventLoop loop_;
  Children children_{loop_};
  Subscription signals_;
  Subscription lifeline_;
  ConnectProbes connect_probes_;
  NodeSetup setup_;
  Ranks ranks_;
  CounterTaker samples_;
  InrankLink inrank_;
  Observer observer_;
  Shaping shaping_{bootstrap_};
  Checker checker_{loop_, children_, bundle_, setup_, [this](const Reply& reply) { send(reply); }};
  NsysReports nsys_reports_{bootstrap_};
  WireUp mpi_{loop_,
              children_,
              bootstrap_,
              bundle_,
              {.send = [this](const Reply& reply) { send(reply); },
               .on_abort = [this](Rank rank, int code) { ranks_.note_abort(rank, code); }}};
  Spool output_;
  Uplink uplink_;
  int master_port_ = 0;
  std::vector<RankRoot> foreign_;
  Subscription watching_foreign_;
  std::map<Rank, std::size_t> dropped_;
  std::optional<Sweep> sweep_;
  Subscription sweeping_;
  bool wants_one_world_ = false;
  bool is_evicted_ = false;
  bool swept_ = false;
  bool said_done_ = false;
  bool leaving_ = false;
};

}  // namespace

void run_agent(const Bootstrap& bootstrap, const std::string& bundle, int lifeline) {
  Agent{bootstrap, bundle, lifeline}.run();
}

}  // namespace rankwatch
