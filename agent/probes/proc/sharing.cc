#include "agent/probes/proc/sharing.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "common/base/strf.h"

namespace rankwatch {
namespace {

constexpr Address kMostScanned = 1 << 30;
constexpr Address kMostHashed = 16 << 20;  // of one mapping

// A device's memory is never read, since a read can have side effects.
bool is_plain_memory(const Mapping& mapping) {
  if (mapping.path.starts_with("/dev/")) return starts_with_any(mapping.path, {"/dev/shm/", "/dev/zero"});
  return mapping.path.starts_with('/') &&
         !starts_with_any(mapping.path, {"/sys/", "/usr/lib", "/var/cache", "/var/lib"});
}

// Only pages that the process has touched are read: reading others would allocate them, or fetch them from a disk.
Fingerprint resident_content(const ProcessCapture& process, const Mapping& mapping, Fingerprint hash) {
  const Address page_size = ::sysconf(_SC_PAGESIZE);
  const Address most_pages = kMostHashed / page_size;
  const auto page_map = open_file(proc_path(process.process.pid, "pagemap"), O_RDONLY);
  const Address pages = std::min(mapping.end - mapping.start, kMostScanned) / page_size;
  const auto entries = read_at(page_map.get(), mapping.start / page_size * 8, pages * 8);
  std::vector<Address> resident;
  for (Address page = 0; page < pages; ++page) {
    const bool present = entries.empty() ? page < 16 : page * 8 < entries.size() && (entries[page * 8 + 7] & 0x80) != 0;
    if (present) resident.push_back(mapping.start + page * page_size);
  }
  // Counters and flags tend to sit at the start of a large segment, and its data after them.
  const std::size_t stride = 2 * resident.size() / most_pages + 1;
  for (std::size_t index = 0; index < resident.size(); index += index < most_pages / 2 ? 1 : stride) {
    hash = fingerprint(Memory{process.memory}.bytes(resident[index], page_size), hash);
  }
  return hash;
}

}  // namespace

Sharing::Sharing(const Capture& capture) : unix_peers_{unix_socket_peers()} {
  for (auto& socket : tcp_sockets()) tcp_[socket.inode] = std::move(socket);
  for (const auto& rank : capture.ranks) {
    for (const auto& process : rank.processes) {
      const Pid pid = process.process.pid;
      ranks_[pid] = rank.rank;
      for (const auto& file : open_files_of(pid)) {
        files_[pid][file.fd] = file.target;
        holders_[file.target].insert(pid);
      }
      // If the capture could not open a process's memory, reading its map may block as well.
      mappings_[pid] = process.memory >= 0 ? mappings_of(pid) : Mappings{};
      for (const auto& mapping : mappings_[pid]) {
        if (mapping.shared) holders_[mapping.file].insert(pid);
      }
    }
  }
}

std::optional<Rank> Sharing::rank_of(Pid pid) const {
  return ranks_.contains(pid) ? std::optional{ranks_.at(pid)} : std::nullopt;
}

std::string Sharing::target_of(Pid pid, int fd) const {
  return files_.contains(pid) && files_.at(pid).contains(fd) ? files_.at(pid).at(fd) : "";
}

const TcpSocket* Sharing::tcp_socket(std::string_view target) const {
  const auto found = tcp_.find(socket_inode(target));
  return found != tcp_.end() && found->first != 0 ? &found->second : nullptr;
}

bool Sharing::has_request(const TcpSocket& listener) const {
  return std::any_of(tcp_.begin(), tcp_.end(), [&](const auto& entry) {
    return entry.second.local_port == listener.local_port && entry.second.awaits_answer;
  });
}

std::set<Pid> Sharing::other_ends(const std::string& target) const {
  const auto peer = unix_peers_.find(socket_inode(target));
  const auto found = holders_.find(peer != unix_peers_.end() ? strf("socket:[{}]", peer->second) : target);
  return found != holders_.end() ? found->second : std::set<Pid>{};
}

std::set<Pid> Sharing::sharers(const Mapping& mapping) const {
  return mapping.shared ? other_ends(mapping.file) : std::set<Pid>{};
}

std::optional<Fingerprint> Sharing::shared_content(const RankCapture& rank) {
  std::optional<Fingerprint> hash;
  for (const auto& process : rank.processes) {
    for (const auto& mapping : mappings(process.process.pid)) {
      const auto pids = sharers(mapping);
      const auto in_other_rank = [&](Pid pid) { return rank_of(pid) != rank.rank; };
      if (std::none_of(pids.begin(), pids.end(), in_other_rank) || !is_plain_memory(mapping)) continue;
      hash = hash.value_or(0);
      if (hashed_.insert(strf("{}+{}", mapping.file, mapping.offset)).second)
        hash = resident_content(process, mapping, *hash);
    }
  }
  return hash;
}

void Sharing::add_unanswered(Pid pid, std::vector<Fingerprint>& connections) const {
  if (!files_.contains(pid)) return;
  for (const auto& [fd, target] : files_.at(pid)) {
    if (const auto* socket = tcp_socket(target); socket != nullptr && socket->unanswered)
      connections.push_back(socket->connection);
  }
}

std::string Sharing::written_file(Pid pid) const {
  if (!files_.contains(pid)) return {};
  std::string furthest;
  std::uint64_t furthest_offset = 0;
  for (const auto& [fd, target] : files_.at(pid)) {
    if (!target.starts_with('/') || starts_with_any(target, {"/dev/", "/proc/", "/sys/"})) continue;
    const auto info = read_file(proc_path(pid, strf("fdinfo/{}", fd))).value_or("");
    if ((field_of(info, "flags", 8) & O_ACCMODE) == O_RDONLY || field_of(info, "pos") <= furthest_offset) continue;
    furthest_offset = field_of(info, "pos");
    furthest = target;
  }
  return furthest;
}

}  // namespace rankwatch
