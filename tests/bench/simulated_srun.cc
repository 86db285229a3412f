// Stands in for srun, and plays the agent of every node that it is asked for, each on a CURVE connection of its own.
// The ranks work for some seconds, and then one hangs.
#include <sys/resource.h>

#include <algorithm>
#include <iostream>
#include <list>
#include <utility>

#include "common/arch.h"
#include "common/base/strf.h"
#include "common/wire/link.h"
#include "common/wire/messages.h"
#include "common/wire/transport.h"
#include "tests/bench/made_up_job.h"

namespace rankwatch {
namespace {

constexpr Millis kWork = 8s;

class SimulatedAgent {
 public:
  SimulatedAgent(EventLoop& loop, const Bootstrap& bootstrap, Node node, const MadeUpJob& job, Callback on_left)
      : loop_{loop},
        node_{node},
        job_{job},
        on_left_{std::move(on_left)},
        dealer_{loop,
                strf("node-{}", node),
                {bootstrap.public_key, bootstrap.secret_key},
                bootstrap.coordinator_key,
                [this](std::string_view packet) {
                  if (const auto message = link_.receive(packet))
                    std::visit([this](const auto& order) { obey(order); }, decode_order(*message));
                }},
        beats_{loop.every(500ms, [this] { link_.beat(); })} {
    dealer_.connect(tcp_endpoint("127.0.0.1", bootstrap.port));
    send(Hello{});
  }

 private:
  void send(const Reply& reply) { link_.send(encode(reply)); }
  [[nodiscard]] Millis busy() const { return std::min(monotonic_now() - started_at_, kWork); }

  template <typename Other>
  void obey(const Other& /*order*/) {}
  void obey(const Prepare& /*order*/) {
    send(Ready{.addresses = {{"eth0", strf("10.1.{}.{}", node_ / 256, node_ % 256)}},
               .master_port = 20000,
               .route_port = 20001,
               .processors = 64});
  }
  void obey(const FindRoutes& order) { send(Routes{{order.addresses.size(), Route{"eth0", true}}}); }
  void obey(const AskRas& order) { send(Observed{RasAnswer{order.snapshot}}); }
  void obey(const TakeProfile& /*order*/) { send(Profiles{}); }
  void obey(const Leave& /*order*/) { on_left_(); }

  void obey(const Start& order) {
    started_at_ = monotonic_now();
    for (const auto& rank : order.ranks) {
      ranks_.push_back(rank.rank);
      send(Observed{RankStarted{rank.rank, 1000 + rank.rank % MadeUpJob::kRanksOnNode}});
      send(Output{.rank = rank.rank, .bytes = "started\n"});
    }
    send(Observed{job_.inventory});
    samples_ = loop_.every(order.sample_interval, [this, interval = order.sample_interval] {
      send(Observed{job_.sample(node_, busy(), interval)});
    });
    readings_ = loop_.every(5s, [this] { send(Observed{job_.health}); });
  }

  void obey(const StackRequest& order) {
    send(Observed{job_.stacks(node_, order.snapshot, busy())});
    if (order.snapshot == 0) return;
    send(Observed{GpuState{.snapshot = order.snapshot, .xml = job_.gpu_xml}});
    send(Observed{Reach{order.snapshot}});
  }

  void obey(const Stop& /*order*/) {
    if (!std::exchange(samples_, nullptr)) return;
    readings_.reset();
    for (const Rank rank : ranks_) send(Observed{RankEnded{.rank = rank, .signal = 15, .after_our_signal = true}});
    send(Done{});
  }

  EventLoop& loop_;
  Node node_;
  const MadeUpJob& job_;
  Callback on_left_;
  Link link_{[this](std::string_view packet) { dealer_.send(packet); }};
  Dealer dealer_;
  Subscription beats_;
  Subscription samples_;
  Subscription readings_;
  std::vector<Rank> ranks_;
  Millis started_at_{};
};

void simulate(const Strings& names) {
  const auto ask = [&](const auto& notice_of) {
    for (std::size_t task = 0; task < names.size(); ++task)
      std::cout << strf("{}: {}{}\n", task, kMarker, notice_of(task));
  };
  std::string line;
  ask([&](std::size_t task) { return "node " + names[task]; });
  ask([](std::size_t) { return "have " RANKWATCH_MACHINE; });
  std::getline(std::cin, line);
  ask([](std::size_t) { return "running"; });
  std::getline(std::cin, line);
  const auto bootstrap = decode_bootstrap(line);

  EventLoop loop;
  const MadeUpJob job{static_cast<int>(names.size())};
  std::list<SimulatedAgent> agents;
  auto left = names.size();
  for (Node node = 0; node < std::ssize(names); ++node) {
    agents.emplace_back(loop, bootstrap, node, job, [&] {
      if (--left == 0) ::_exit(0);
    });
  }
  const auto abandoned = loop.on_readable(STDIN_FILENO, [] { ::_exit(1); });
  loop.run();
}

}  // namespace
}  // namespace rankwatch

int main(int argc, char** argv) {
  try {
    rlimit files{};
    ::getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    ::setrlimit(RLIMIT_NOFILE, &files);
    rankwatch::simulate(rankwatch::split(std::find(argv, argv + argc, std::string{"--nodelist"})[1], ","));
  } catch (const std::exception& error) {
    std::cerr << error.what() << "\n";
  }
  return 1;
}
