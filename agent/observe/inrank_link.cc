#include "agent/observe/inrank_link.h"

#include <sys/socket.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cstring>

#include "agent/inrank/protocol.h"
#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/sockets.h"
#include "common/base/stream.h"
#include "common/base/strf.h"
#include "common/records/flight_recorder.h"
#include "common/wire/bundle.h"

namespace rankwatch {
namespace {

constexpr Millis kRecorderDeadline = 2s;
constexpr int kMostChildDeaths = 3;  // a rank that outlives its helpers' crashes must not be slowed by each
constexpr std::size_t kLargestDump = 256 << 20;

}  // namespace

InrankLink::InrankLink(EventLoop& loop, FailSoft& fail_soft, const Bootstrap& bootstrap, std::function<LocalJob()> job,
                       std::function<void(Event)> on_event)
    : loop_{loop},
      fail_soft_{fail_soft},
      name_{strf("rankwatch-{}-ranks-{}", bootstrap.run_id, bootstrap.node)},
      job_{std::move(job)},
      on_event_{std::move(on_event)},
      listener_{listen_unix("@" + name_)} {
  if (!listener_) throw os_error("cannot listen on a Unix socket");
  accepting_ = loop.on_readable(listener_.get(), [this] { accept(); });
}

void InrankLink::add_variables(Environment& environment, const std::string& bundle, bool as_profiler) const {
  if (contains_any(bundle, {" ", ":"})) {
    on_event_(Warning{"there will be no crash stacks: LD_PRELOAD cannot name a library in " + bundle});
    return;
  }
  const auto append = [&](const char* name, const std::string& value) {
    environment[name] += (environment[name].empty() ? "" : ":") + value;
  };
  append("LD_PRELOAD", strf("{}/{}", bundle, kInrankFile));
  append("ASAN_OPTIONS", "verify_asan_link_order=0");  // or a sanitized program refuses to start
  environment[RANKWATCH_SOCKET_VARIABLE] = name_;
  // The plugin is given by its bare name, since NCCL 2.27 takes no path.
  if (as_profiler) environment["NCCL_PROFILER_PLUGIN"] = kInrankFile;
}

void InrankLink::accept() {
  auto socket = accept_own_user(listener_.get());
  ucred peer{};
  socklen_t size = sizeof peer;
  if (!socket || ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return;
  const auto connection = connections_.insert(connections_.end(), {.socket = std::move(socket), .pid = peer.pid});
  connection->reading = read_stream(loop_, connection->socket.get(),
                                    [this, connection](std::string_view bytes) { on_bytes(connection, bytes); });
}

void InrankLink::on_bytes(std::list<Connection>::iterator connection, std::string_view bytes) {
  connection->bytes += bytes;
  Notice notice{};
  if (connection->bytes.size() >= sizeof notice) std::memcpy(&notice, connection->bytes.data(), sizeof notice);
  if (bytes.empty() || connection->bytes.size() > kLargestDump) {
    const auto whole = std::move(*connection);
    connections_.erase(connection);
    if (notice.kind == kNoticeRecorder) take_dumps(whole.pid, whole.bytes.substr(sizeof notice));
    if (const auto root = notice.kind == kNoticeRings ? root_above(whole.pid, job_()) : std::nullopt)
      nccl.adopt(root->rank, whole.pid, notice.code);
    return;
  }
  if (notice.kind == kNoticeUsedMpi) {
    if (const auto root = root_above(connection->pid, job_())) mpi_users.insert(root->rank);
    connections_.erase(connection);
    return;
  }
  if (notice.kind != kNoticeDying || std::exchange(connection->held, true)) return;
  const auto root = root_above(connection->pid, job_());
  if (!root || (root->pid != connection->pid && ++child_deaths_[root->rank] > kMostChildDeaths)) {
    connections_.erase(connection);
    return;
  }
  const bool is_bad_access =
      notice.code > 0 && (notice.signal == SIGSEGV || notice.signal == SIGBUS) && notice.code != SI_KERNEL;
  on_event_(Dying{.rank = root->rank,
                  .pid = connection->pid,
                  .tid = notice.tid,
                  .signal = notice.signal,
                  .address = is_bad_access ? std::optional{notice.address} : std::nullopt,
                  .from_outside = notice.signal != 0 && notice.code <= 0 && notice.sender != connection->pid});
}

void InrankLink::read_recorders(std::function<void(const Recorders&)> on_read) {
  readers_.push_back(std::move(on_read));
  if (readers_.size() > 1) return;
  for (const auto& root : job_().roots) {
    auto processes = descendants_of(root.pid);
    if (const auto first = read_process(root.pid)) processes.push_back(*first);
    for (const auto& process : processes) {
      for (const int tid : threads_of(process.pid)) {
        const auto thread = parse_stat(read_file(task_path(process.pid, tid, "stat")).value_or(""));
        if (!thread || thread->name != RANKWATCH_RECORDER_THREAD || thread->state != 'S') continue;
        if (::syscall(SYS_tgkill, process.pid, tid, RANKWATCH_RECORDER_SIGNAL) == 0) awaited_[process.pid] = root.rank;
      }
    }
  }
  deadline_ = loop_.after(awaited_.empty() ? 0ms : kRecorderDeadline, [this] { finish_reading(); });
}

// A dump may have hundreds of megabytes, so it is not parsed on the loop.
void InrankLink::take_dumps(Pid pid, std::string dumps) {
  const auto awaited = awaited_.extract(pid);
  if (!awaited) return;
  ++being_parsed_;
  const auto settle = [this] {
    if (--being_parsed_ == 0 && awaited_.empty()) finish_reading();
  };
  auto parse = [this, settle, rank = awaited.mapped(), dumps = std::move(dumps)]() -> Callback {
    std::vector<std::vector<Collective>> recorders;
    std::string problem;
    for (const auto& dump : split(dumps, {"\0", 1})) {
      try {
        recorders.push_back(read_flight_recorder(dump));
      } catch (const Error& error) {
        problem = shortened(error.what(), 160);
      }
    }
    return [this, settle, rank, recorders, problem] {
      if (!problem.empty()) on_event_(Warning{strf("rank {}'s flight recorder cannot be read: {}", rank, problem)});
      add_calls(rank, recorders);
      settle();
    };
  };
  fail_soft_.in_background("reading a flight recorder", std::move(parse), [settle](const std::string&) { settle(); });
}

// A group with two backends numbers each backend's calls separately, so the two must not share a name.
void InrankLink::add_calls(Rank rank, const std::vector<std::vector<Collective>>& recorders) {
  auto& calls = recorders_[rank];
  for (const auto& recorder : recorders) {
    std::set<std::string> taken;
    for (const auto& call : calls) taken.insert(call.group);
    for (auto call : recorder) {
      if (taken.contains(call.group)) call.group += " (NCCL)";
      calls.push_back(std::move(call));
    }
  }
}

void InrankLink::finish_reading() {
  deadline_.reset();
  awaited_.clear();
  if (being_parsed_ > 0) return;
  const auto recorders = std::exchange(recorders_, {});
  for (const auto& reader : std::exchange(readers_, {})) reader(recorders);
}

void InrankLink::release(Pid pid) {
  connections_.remove_if([&](const Connection& connection) { return connection.held && connection.pid == pid; });
}

std::map<Pid, int> InrankLink::held() const {
  std::map<Pid, int> signals;
  for (const auto& connection : connections_) {
    if (!connection.held) continue;
    Notice notice{};
    std::memcpy(&notice, connection.bytes.data(), sizeof notice);
    signals[connection.pid] = notice.signal;
  }
  return signals;
}

bool InrankLink::close() {
  accepting_.reset();
  listener_.reset();
  return connections_.remove_if([](const Connection& connection) { return connection.held; }) > 0;
}

}  // namespace rankwatch
