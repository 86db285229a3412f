#include "agent/probes/check/tcp_check.h"

#include <sys/socket.h>

#include <chrono>
#include <numeric>
#include <thread>
#include <vector>

#include "agent/probes/check/meeting.h"
#include "common/base/error.h"
#include "common/base/files.h"

namespace rankwatch {
namespace {

constexpr int kStreams = 4;  // one does not fill a fast link
constexpr Millis kTimeout = 5s;
constexpr Millis kWarmUp = 100ms;
constexpr Millis kLength = 400ms;
constexpr std::size_t kChunk = 256 << 10;

// The receiver times the test, and ends it by closing its socket.
double receive(UniqueFd socket) {
  std::string buffer(kChunk, '\0');
  double bytes = 0;
  if (!write_all(socket.get(), "!") || !await_readable(socket.get(), kTimeout)) return 0;
  const auto start = monotonic_now() + kWarmUp;
  while (await_readable(socket.get(), start + kLength - monotonic_now()) && monotonic_now() < start + kLength) {
    const auto count = ::recv(socket.get(), buffer.data(), buffer.size(), MSG_TRUNC);
    if (count <= 0) break;
    if (monotonic_now() >= start) bytes += static_cast<double>(count);
  }
  return bytes / std::chrono::duration<double>(kLength).count();
}

void send(UniqueFd socket) {
  const std::string chunk(kChunk, '\0');
  const timeval timeout{.tv_sec = 2};
  ::setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
  if (!await_readable(socket.get(), kTimeout)) return;
  for (const auto end = monotonic_now() + kTimeout; monotonic_now() < end;) {
    if (::send(socket.get(), chunk.data(), chunk.size(), MSG_NOSIGNAL) <= 0) return;
  }
}

}  // namespace

CheckAnswer check_tcp(const CheckOrder& check) {
  auto sockets = meet(check, 2 * kStreams);
  std::vector<double> rates(kStreams);
  for (const int turn : {0, 1}) {
    std::vector<std::jthread> threads;
    threads.reserve(kStreams);
    for (int stream = 0; stream < kStreams; ++stream) {
      threads.emplace_back([&, stream] {
        auto& socket = sockets[turn * kStreams + stream];
        if (check.leads == (turn == 0)) {
          rates[stream] = receive(std::move(socket));
        } else {
          send(std::move(socket));
        }
      });
    }
  }
  const double rate = std::accumulate(rates.begin(), rates.end(), 0.0);
  if (rate == 0) throw Error{"it connects, but no data arrives: check that the MTUs are equal"};
  return {.bytes_per_second = rate};
}

}  // namespace rankwatch
