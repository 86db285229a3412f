#include "agent/observe/inrank_link.h"

#include <sys/socket.h>

#include <algorithm>
#include <cstring>

#include "agent/inrank/protocol.h"
#include "agent/probes/proc/pid_namespace.h"
#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/sockets.h"
#include "common/base/stream.h"
#include "common/base/strf.h"
#include "common/job_setup/observing.h"

namespace rankwatch {
namespace {

constexpr int kMostChildDeaths = 3;  // a rank that outlives its helpers' crashes must not be slowed by each

}  // namespace

InrankLink::InrankLink(EventLoop& loop, FailSoft& fail_soft, const Bootstrap& bootstrap, std::function<LocalJob()> job,
                       std::function<void(Event)> on_event, UniqueFd listener)
    : steps{loop, job, on_event},
      recorders{loop, fail_soft, job},
      loop_{loop},
      name_{inrank_socket_of(bootstrap.run_id, bootstrap.node)},
      job_{std::move(job)},
      on_event_{std::move(on_event)},
      listener_{listener ? std::move(listener) : listen_unix("@" + name_)} {
  if (!listener_) throw os_error("cannot listen on a Unix socket");
  accepting_ = loop.on_readable(listener_.get(), [this] { accept(); });
}

void InrankLink::add_variables(Environment& environment, const std::string& bundle,
                               const UsersProfiler& profiler) const {
  if (const auto warning = add_preloaded_library(environment, bundle, name_, profiler)) on_event_(Warning{*warning});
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
  if (connection->bytes.size() > sizeof notice + (notice.kind == kNoticeTraceback ? kLargestTracebackPiece : 0)) {
    const auto rest = connection->bytes.substr(sizeof notice);
    connection->bytes.resize(sizeof notice);
    if (notice.kind == kNoticeRecorder) recorders.add(connection->pid, rest);
  }
  if (bytes.empty()) {
    const auto whole = std::move(*connection);
    connections_.erase(connection);
    if (notice.kind == kNoticeRecorder) recorders.add(whole.pid, {});
    if (notice.kind == kNoticeRings) {
      unowned_rings_[whole.pid] = notice.code;
      adopt_rings();
    }
    if (notice.kind == kNoticeCallLog) steps.adopt(whole.pid, notice.code);
    const bool is_about_rank =
        notice.kind == kNoticeGroup || notice.kind == kNoticeExit || notice.kind == kNoticeTraceback;
    if (is_about_rank && on_notice) on_notice(whole.pid, notice, std::string_view{whole.bytes}.substr(sizeof notice));
    return;
  }
  if (notice.kind == kNoticeUsedMpi) {
    if (const auto root = root_above(connection->pid, job_())) mpi_users.insert(root->rank);
    connections_.erase(connection);
    return;
  }
  if (notice.kind == kNoticeError && connection->error_number == 0) {
    const int number = connection->error_number = ++errors_;
    const auto release = [this, number] {
      connections_.remove_if([&](const Connection& one) { return one.error_number == number; });
    };
    return on_error ? on_error(connection->pid, notice.address, release) : release();
  }
  if (notice.kind != kNoticeDying || std::exchange(connection->held, true)) return;
  if (on_notice) on_notice(connection->pid, notice, {});
  report_deaths();
}

void InrankLink::adopt_rings() {
  std::erase_if(unowned_rings_, [this](const auto& entry) {
    const auto root = root_above(entry.first, job_());
    if (root) nccl.adopt(root->rank, entry.first, entry.second);
    return root || !read_process(entry.first);
  });
}

void InrankLink::report_deaths() {
  const auto is_due = [](const Connection& connection) { return connection.held && !connection.is_reported; };
  reporting_.reset();
  if (std::none_of(connections_.begin(), connections_.end(), is_due)) return;
  if (!std::all_of(conditions_.begin(), conditions_.end(), [](const auto& is_ready) { return is_ready(); })) {
    reporting_ = loop_.after(20ms, [this] { report_deaths(); });
    return;
  }
  for (auto connection = connections_.begin(); connection != connections_.end();) {
    const bool is_kept = !is_due(*connection) || (connection->is_reported = report_death(*connection));
    connection = is_kept ? std::next(connection) : connections_.erase(connection);
  }
}

bool InrankLink::report_death(const Connection& connection) {
  const auto root = root_above(connection.pid, job_());
  if (!root || (root->pid != connection.pid && ++child_deaths_[root->rank] > kMostChildDeaths)) return false;
  Notice notice{};
  std::memcpy(&notice, connection.bytes.data(), sizeof notice);
  const bool is_bad_access =
      notice.code > 0 && (notice.signal == SIGSEGV || notice.signal == SIGBUS) && notice.code != SI_KERNEL;
  on_event_(
      Dying{.rank = root->rank,
            .pid = connection.pid,
            .tid = outer_tid_of(connection.pid, notice.tid),
            .signal = notice.signal,
            .address = is_bad_access ? std::optional{notice.address} : std::nullopt,
            .from_outside = notice.signal != 0 && notice.code <= 0 && notice.sender != inner_pid_of(connection.pid)});
  return true;
}

void InrankLink::renumber() {
  nccl.renumber([this](Pid pid) -> std::optional<Rank> {
    const auto root = root_above(pid, job_());
    return root ? std::optional{root->rank} : std::nullopt;
  });
  adopt_rings();
  child_deaths_.clear();
  for (auto& connection : connections_) connection.is_reported = false;
  report_deaths();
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
  connections_.remove_if([](const Connection& connection) { return connection.error_number != 0; });
  return connections_.remove_if([](const Connection& connection) { return connection.held; }) > 0;
}

}  // namespace rankwatch
