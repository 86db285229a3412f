#include "agent/probes/profile/sampled_links.h"

#include "agent/probes/proc/proc.h"

namespace rankwatch {

SampledLinks::SampledLinks(Pid pid) {
  for (const auto& file : open_files_of(pid)) inodes_.insert(socket_inode(file.target));
}

void SampledLinks::look_at(const std::vector<TcpSocket>& sockets) {
  ++looks_;
  for (const auto& socket : sockets) {
    if (socket.inode == 0 || !inodes_.contains(socket.inode)) continue;
    auto& connection = connections_.try_emplace(socket.connection, Connection{socket}).first->second;
    connection.last = socket;
    connection.backlogs += socket.backlogged ? 1 : 0;
  }
}

void SampledLinks::add_to(Profile& profile) const {
  for (const auto& [id, connection] : connections_) {
    if (3 * connection.backlogs < looks_) continue;
    profile.backlogged.push_back(id);
    const auto& [first, last, backlogs] = connection;
    if (last.sending > first.sending && last.sent_bytes > first.sent_bytes)
      profile.rates.push_back(
          {id, (last.sent_bytes - first.sent_bytes) * 1000000 / (last.sending - first.sending).count()});
  }
}

}  // namespace rankwatch
