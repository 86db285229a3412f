#include "agent/observe/inrank_link.h"

#include <sys/socket.h>

#include <algorithm>
#include <cstring>

#include "agent/inrank/protocol.h"
#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/sockets.h"
#include "common/base/stream.h"
#include "common/base/strf.h"
#include "common/wire/bundle.h"

namespace rankwatch {
namespace {

constexpr int kMostChildDeaths = 3;  // a rank that outlives its helpers' crashes must not be slowed by each

}  // namespace

InrankLink::InrankLink(EventLoop& loop, FailSoft& fail_soft, const Bootstrap& bootstrap, std::function<LocalJob()> job,
                       std::function<void(Event)> on_event)
    : recorders{loop, fail_soft, job},
      loop_{loop},
      name_{strf("rankwatch-{}-ranks-{}", bootstrap.run_id, bootstrap.node)},
      job_{std::move(job)},
      on_event_{std::move(on_event)},
      listener_{listen_unix("@" + name_)} {
  if (!listener_) throw os_error("cannot listen on a Unix socket");
  accepting_ = loop.on_readable(listener_.get(), [this] { accept(); });
}

void InrankLink::add_variables(Environment& environment, const std::string& bundle,
                               const UsersProfiler& profiler) const {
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
  if (!profiler.can_be_chained) return;
  if (!profiler.name.empty() && profiler.name != kInrankFile)
    environment[RANKWATCH_NEXT_PROFILER_VARIABLE] = profiler.name;
  // The plugin is given by its bare name, since NCCL 2.27 takes no path.
  environment[kNcclProfilerVariable] = kInrankFile;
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
  if (connection->bytes.size() > sizeof notice) {
    const auto rest = connection->bytes.substr(sizeof notice);
    connection->bytes.resize(sizeof notice);
    if (notice.kind == kNoticeRecorder) recorders.add(connection->pid, rest);
  }
  if (bytes.empty()) {
    const auto whole = std::move(*connection);
    connections_.erase(connection);
    if (notice.kind == kNoticeRecorder) recorders.add(whole.pid, {});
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
