#include "agent/probes/proc/sampler.h"

#include <algorithm>
#include <array>
#include <functional>

#include "common/base/files.h"
#include "common/records/connection_id.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostConnectionChanges = 1024;  // the rest follow in later samples
constexpr std::size_t kMostTraffic = 16;
constexpr std::int64_t kLargestHeartbeat = 1024;

using IoCounts = std::array<std::int64_t, 4>;

IoCounts io_counts_in(const std::string& path) {
  const auto io = read_file(path).value_or("");
  const auto count = [&](const char* name) { return static_cast<std::int64_t>(field_of(io, name)); };
  return {count("rchar"), count("read_bytes"), count("wchar"), count("write_bytes")};
}

// The counts of a process include those of its threads, and one of ours may read while they are taken.
IoCounts io_counts_without(Pid pid, int tid) {
  constexpr int kTries = 8;
  IoCounts counts{};
  IoCounts own = io_counts_in(task_path(pid, tid, "io"));
  for (int tried = 0; tried < kTries; ++tried) {
    counts = io_counts_in(proc_path(pid, "io"));
    const auto before = std::exchange(own, io_counts_in(task_path(pid, tid, "io")));
    if (before == own) break;
  }
  std::transform(counts.begin(), counts.end(), own.begin(), counts.begin(), std::minus{});
  return counts;
}

// A read from a mapped file shows only in read_bytes, and one from the page cache only in rchar.
std::int64_t file_bytes_of(Pid pid, const std::vector<int>& own_threads) {
  const auto own = std::find_if(own_threads.begin(), own_threads.end(),
                                [&](int tid) { return file_exists(task_path(pid, tid, "io")); });
  const auto counts = own != own_threads.end() ? io_counts_without(pid, *own) : io_counts_in(proc_path(pid, "io"));
  return std::max(counts[0], counts[1]) + std::max(counts[2], counts[3]);
}

}  // namespace

std::map<Rank, std::vector<TcpSocket>> Sampler::sockets_by_rank(const Processes& processes) {
  const auto sockets = tcp_sockets();
  const auto is_new = [&](const TcpSocket& socket) {
    return socket.inode != 0 && !socket_owners_.contains(socket.inode);
  };
  if (std::any_of(sockets.begin(), sockets.end(), is_new)) {
    socket_owners_.clear();
    for (const auto& socket : sockets) socket_owners_[socket.inode];
    for (const auto& [rank, members] : processes) {
      for (const auto& process : members) {
        for (const auto& file : open_files_of(process.pid)) {
          if (const auto inode = socket_inode(file.target); inode != 0) socket_owners_[inode] = rank;
        }
      }
    }
  }

  std::map<int, std::optional<Rank>> listeners;
  for (const auto& socket : sockets) {
    if (socket.listening) listeners[socket.local_port] = socket_owners_[socket.inode];
  }
  std::map<Rank, std::vector<TcpSocket>> owned;
  for (const auto& socket : sockets) {
    const auto owner = socket.inode != 0 ? socket_owners_[socket.inode] : listeners[socket.local_port];
    if (owner && !socket.listening) owned[*owner].push_back(socket);
  }
  return owned;
}

void Sampler::add_traffic(RankCounters& sample, RankHistory& history, const std::vector<TcpSocket>& sockets,
                          int master_port) {
  // A rank that talks to itself holds both ends.
  std::map<Fingerprint, const TcpSocket*> current;
  for (const auto& socket : sockets) current.emplace(socket.connection, &socket);

  std::erase_if(history.connections, [&](const auto& known) {
    if (current.contains(known.first) || sample.closed.size() >= kMostConnectionChanges) return false;
    sample.closed.push_back(known.first);
    return true;
  });
  for (const auto& [connection, socket] : current) {
    if (!history.connections.contains(connection)) {
      if (sample.opened.size() >= kMostConnectionChanges) continue;
      sample.opened.push_back(connection | (socket->local_port > socket->remote_port ? kHigherEnd : 0));
    }
    const auto before = std::exchange(history.connections[connection], socket->bytes);
    if (socket->bytes <= before) continue;
    const bool is_master_port = socket->local_port == master_port || socket->remote_port == master_port;
    const auto bytes = static_cast<std::int64_t>(socket->bytes - before);
    // The processes of JAX send heartbeats to the first one, on a port of the program's choosing.
    if (history.has_jax && bytes < kLargestHeartbeat) continue;
    // Each rank polls PyTorch's store once a second, hung or not, so that traffic is no work. The store's server uses
    // read and write, which puts the bytes into /proc/PID/io as well.
    if (!is_master_port || !history.has_torch) {
      history.socket_bytes += bytes;
    } else if (socket->local_port == master_port) {
      history.socket_bytes -= bytes;
    }
    sample.traffic.push_back(
        {.connection = connection, .bytes = socket->bytes - before, .master_port = is_master_port});
  }
  // A few connections show as well as all of them whether the job moves. The busiest are kept, and connections to the
  // store come last.
  std::stable_sort(sample.traffic.begin(), sample.traffic.end(), [](const Traffic& a, const Traffic& b) {
    return std::pair{!a.master_port, a.bytes} > std::pair{!b.master_port, b.bytes};
  });
  sample.traffic.resize(std::min(sample.traffic.size(), kMostTraffic));
}

Counters Sampler::sample(const LocalJob& job) {
  const auto now = monotonic_now();
  Counters sample{.node_time = now, .interval = now - std::exchange(last_time_, now)};
  const auto processes = processes_by_rank(job);
  auto sockets = sockets_by_rank(processes);
  // A job loads its libraries early, and reading its maps costs more than the rest of a sample.
  const bool libraries_due = now - libraries_read_at_ >= std::clamp<Millis>((now - started_at_) / 4, 10s, 2min);
  if (libraries_due) libraries_read_at_ = now;

  for (const auto& [rank, members] : processes) {
    auto& history = ranks_[rank];
    auto& counters = sample.ranks.emplace_back(RankCounters{.rank = rank});
    add_traffic(counters, history, sockets[rank], job.master_port);
    counters.io_bytes = history.socket_bytes;
    for (const auto& process : members) {
      counters.cpu += process.cpu + process.reaped_cpu;
      counters.memory_mib += process.resident_bytes >> 20;
      counters.io_bytes += file_bytes_of(process.pid, job.own_threads);
      if ((history.has_torch && history.has_cuda) || (!libraries_due && counters.opened.empty())) continue;
      const auto maps = read_file(proc_path(process.pid, "maps")).value_or("");
      history.has_torch |= contains(maps, "/libtorch");
      history.has_jax |= contains(maps, "/jaxlib/");
      history.has_cuda |= contains_any(maps, {"/dev/nvidia", "/dev/kfd"});
    }
    counters.has_torch = history.has_torch;
    counters.has_cuda = history.has_cuda;
  }
  return sample;
}

}  // namespace rankwatch
