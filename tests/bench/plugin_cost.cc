// The time that the NCCL plugin adds to a collective: the events that NCCL 2.28 sends for one, started and stopped.
#include <array>
#include <chrono>
#include <cstdint>
#include <cstdio>

struct Plugin {
  const char* name;
  int (*init)(void**, std::uint64_t, int*, const char*, int, int, int, void*);
  int (*start)(void*, void**, const void*);
  int (*stop)(void*);
};

extern "C" const Plugin ncclProfiler_v5;

int main() {
  constexpr int kCalls = 5000000;
  const auto word = [](const char* text) { return reinterpret_cast<std::uint64_t>(text); };
  using Event = std::array<std::uint64_t, 16>;
  const std::array events{Event{256}, Event{512, 0, 0, word("AllReduce"), 1024, word("ncclFloat32")}, Event{1},
                          Event{2}};
  void* context = nullptr;
  int mask = 0;
  ncclProfiler_v5.init(&context, 1, &mask, nullptr, 1, 2, 0, nullptr);
  const auto start = std::chrono::steady_clock::now();
  for (int call = 0; call < kCalls; ++call) {
    for (const auto& event : events) {
      void* handle = nullptr;
      ncclProfiler_v5.start(context, &handle, event.data());
      ncclProfiler_v5.stop(handle);
    }
  }
  const double each =
      std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count() / kCalls;
  std::printf("%.0f ns a collective\n", each);
  return each < 200 ? 0 : 1;
}
