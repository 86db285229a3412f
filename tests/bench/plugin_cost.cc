// The time that the NCCL plugin adds to a collective: the events that NCCL sends for one, with kernels on 16 channels.
#include <array>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>

struct Plugin {
  const char* name;
  int (*init)(void**, std::uint64_t, int*, const char*, int, int, int, void*);
  int (*start)(void*, void**, const void*);
  int (*stop)(void*);
  int (*state)(void*, int, void*);
};

extern "C" const Plugin ncclProfiler_v5;

namespace {

using Event = std::array<std::uint64_t, 16>;

std::uint64_t word(const void* address) { return reinterpret_cast<std::uint64_t>(address); }

void* send(void* context, const Event& event) {
  void* handle = nullptr;
  ncclProfiler_v5.start(context, &handle, event.data());
  ncclProfiler_v5.stop(handle);
  return handle;
}

double nanoseconds_each(void* context, std::uint64_t channels) {
  constexpr std::uint64_t kCalls = 2000000;
  const auto start = std::chrono::steady_clock::now();
  for (std::uint64_t call = 0; call < kCalls; ++call) {
    send(context, {256});
    const void* api = send(context, {512, 0, 0, word("AllReduce"), 1024, word("ncclFloat32")});
    send(context, {1});
    const void* collective = send(context, {2, word(api)});
    for (std::uint64_t channel = 0, end = 2 * call + 1; channel < channels; ++channel)
      ncclProfiler_v5.state(send(context, {64, word(collective), 0, channel, 2 * call}), 22, &end);
  }
  return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count() / kCalls;
}

}  // namespace

int main() {
  setenv("RANKWATCH_NCCL_KERNEL_EVENTS", "1", 1);  // NOLINT(concurrency-mt-unsafe): there is one thread
  void* context = nullptr;
  int mask = 0;
  ncclProfiler_v5.init(&context, 1, &mask, nullptr, 1, 2, 0, nullptr);
  const double launch = nanoseconds_each(context, 0);
  const double whole = nanoseconds_each(context, 16);
  std::printf("%.0f ns a collective at its launch, %.0f ns with its kernel events\n", launch, whole);
  return whole < 5000 ? 0 : 1;
}
