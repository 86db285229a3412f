// A libnccl that really adds, over TCP, for the tests of `check`. The real one reduces nothing without a GPU.
#include <arpa/inet.h>
#include <nccl.h>
#include <netdb.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <functional>

#include "tests/stand_ins/script.h"

namespace {

int world_size = 0;
int local_ranks = 0;
bool leads = false;
bool has_met = false;
const int own = socket(AF_INET, SOCK_STREAM, 0);
sockaddr_in leader;
std::vector<int> peers;
std::vector<float> sums;
std::vector<float*> outputs;

bool receive(int peer, void* bytes, std::size_t size) {
  return recv(peer, bytes, size, MSG_WAITALL) == static_cast<ssize_t>(size);
}

void meet() {
  for (int joined = local_ranks, more = 0; leads && joined < world_size; joined += more)
    receive(peers.emplace_back(accept(own, nullptr, nullptr)), &more, sizeof more);
  if (!leads && connect(own, reinterpret_cast<sockaddr*>(&leader), sizeof leader) == 0)
    send(peers.emplace_back(own), &local_ranks, sizeof local_ranks, 0);
}

ncclResult_t reduce() {
  const auto bytes = sums.size() * sizeof(float);
  usleep(1000 * scripted("link-milliseconds", 0, 30));
  sums[5] += static_cast<float>(scripted("corrupts", 0, 0));
  if (!leads) send(peers[0], sums.data(), bytes, MSG_NOSIGNAL);
  for (const int peer : peers) {
    std::vector<float> theirs(sums.size());
    if (!receive(peer, theirs.data(), bytes)) return ncclRemoteError;
    std::transform(theirs.begin(), theirs.end(), sums.begin(), sums.begin(),
                   [](float a, float b) { return leads ? a + b : a; });
  }
  for (const int peer : leads ? peers : std::vector<int>{}) send(peer, sums.data(), bytes, MSG_NOSIGNAL);
  for (auto* output : outputs) std::copy(sums.begin(), sums.end(), output);
  sums.clear();
  outputs.clear();
  return ncclSuccess;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  socklen_t size = sizeof leader;
  listen(own, 64);
  getsockname(own, reinterpret_cast<sockaddr*>(&leader), &size);
  std::memcpy(&leader.sin_addr, gethostbyname(host_name().data())->h_addr, sizeof leader.sin_addr);
  std::memcpy(id, &leader, sizeof leader);
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() { return ncclSuccess; }

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION(2, 20, static_cast<int>(scripted("nccl-patch", 0, 5)));
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* /*communicator*/, int size, ncclUniqueId id, int rank) {
  std::memcpy(&leader, &id, sizeof leader);
  world_size = size;
  leads |= rank == 0;
  ++local_ranks;
  return rank < size ? ncclSuccess : ncclInvalidArgument;
}

ncclResult_t ncclAllReduce(const void* input, void* output, size_t count, ncclDataType_t type, ncclRedOp_t operation,
                           ncclComm_t /*communicator*/, cudaStream_t /*stream*/) {
  sums.resize(count);
  std::transform(sums.begin(), sums.end(), static_cast<const float*>(input), sums.begin(), std::plus{});
  outputs.push_back(static_cast<float*>(output));
  return type == ncclFloat32 && operation == ncclSum ? ncclSuccess : ncclInvalidArgument;
}

ncclResult_t ncclGroupEnd() {
  if (has_met) return reduce();
  has_met = true;
  meet();
  return ncclSuccess;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
