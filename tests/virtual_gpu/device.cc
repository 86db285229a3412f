#include "device.h"

#include <emmintrin.h>
#include <pthread.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <sstream>
#include <string_view>
#include <thread>
#include <utility>

namespace vgpu {
namespace {

constexpr unsigned long kQueueLength = 1024;
constexpr Nanos kIdleTick = 100ms;
constexpr Nanos kGaugePeriod = 500ms;

std::mutex devices_mutex;
std::array<std::atomic<Device*>, kMostGpus> devices;
thread_local int ordinal_of_thread = 0;

enum class Waiting { spin, clock, yield, sleep };

Waiting way_of_waiting() {
  const std::string_view word = std::getenv("VGPU_WAIT") != nullptr ? std::getenv("VGPU_WAIT") : "";
  if (word == "clock") return Waiting::clock;
  return word == "yield" ? Waiting::yield : word == "sleep" ? Waiting::sleep : Waiting::spin;
}

}  // namespace

Graph::~Graph() {
  for (const auto& destructor : destructors) destructor();
}

std::shared_ptr<Graph> Stream::capture() const {
  auto found = graph.lock();
  return found && found->capturing ? found : nullptr;
}

Device& Device::at(int ordinal) {
  if (Device* device = devices.at(ordinal)) return *device;
  const std::lock_guard lock{devices_mutex};
  if (devices.at(ordinal) == nullptr) devices.at(ordinal) = new Device{visible().at(ordinal)};
  return *devices.at(ordinal);
}

bool Device::exists(int ordinal) { return devices.at(ordinal) != nullptr; }
int Device::current_ordinal() { return ordinal_of_thread; }
void Device::make_current(int ordinal) { ordinal_of_thread = ordinal; }

const std::vector<int>& Device::visible() {
  static const auto& gpus = *[] {
    auto* found = new std::vector<int>;
    const char* list = std::getenv("CUDA_VISIBLE_DEVICES");
    for (int gpu = 0; list == nullptr && gpu < gpu_count(); ++gpu) found->push_back(gpu);
    std::istringstream words{list != nullptr ? list : ""};
    for (int gpu = 0; words >> gpu && gpu >= 0 && gpu < gpu_count(); words.ignore()) found->push_back(gpu);
    return found;
  }();
  return gpus;
}

Device::Device(int gpu) : gpu_{gpu}, gauge_{make_gauge(gpu)}, default_stream_{make_stream(0)} {
  std::thread{[this] { work(); }}.detach();
}

Stream& Device::make_stream(int priority) {
  const std::lock_guard lock{mutex_};
  auto& stream = streams_.emplace_back();
  stream.device = this;
  stream.priority = priority;
  return stream;
}

CUresult Device::submit(Stream& stream, Operation operation) {
  if (const auto graph = stream.capture()) {
    graph->operations.push_back(std::move(operation));
    return error_;
  }
  if (wait_until([&] { return stream.submitted < stream.completed + kQueueLength; }) != CUDA_SUCCESS) return error_;
  std::unique_lock lock{mutex_};
  const bool was_idle = stream.queue.empty();
  stream.queue.push_back({.operation = std::move(operation), .queued = Clock::now()});
  ++stream.submitted;
  rung_ |= was_idle;
  lock.unlock();
  if (was_idle) bell_.notify_one();
  return CUDA_SUCCESS;
}

CUresult Device::synchronize(Stream& stream) {
  return wait_until([&, last = stream.submitted.load()] { return stream.completed >= last; });
}

CUresult Device::synchronize() {
  for (Stream* stream : busy_streams()) synchronize(*stream);
  return error_;
}

CUresult Device::wait_until(const std::function<bool()>& is_done, bool blocking) const {
  static const Waiting waiting = way_of_waiting();
  while (error_ == CUDA_SUCCESS && !is_done()) {
    if (blocking || waiting == Waiting::sleep) {
      std::this_thread::sleep_for(1ms);
    } else if (waiting == Waiting::yield) {
      std::this_thread::yield();
    } else if (waiting == Waiting::clock) {
      // A stack is then often caught in the vDSO or in a PLT entry, as it may be in the real driver.
      for (const Time until = Clock::now() + 2us; Clock::now() < until;) _mm_pause();
    } else {
      for (int turn = 0; turn < 1000; ++turn) _mm_pause();
    }
  }
  return error_;
}

std::vector<Stream*> Device::busy_streams() {
  const std::lock_guard lock{mutex_};
  std::vector<Stream*> busy;
  for (auto& stream : streams_) {
    if (!stream.queue.empty()) busy.push_back(&stream);
  }
  return busy;
}

Stream::Entry* Device::head_of(Stream& stream) {
  const std::lock_guard lock{mutex_};
  return stream.queue.empty() ? nullptr : &stream.queue.front();
}

// Ends the stream's first operation, if its time has come. It starts when the one before it was due to end, so a
// late wake-up of this thread does not add up.
bool Device::advance(Stream& stream) {
  auto* entry = head_of(stream);
  if (entry == nullptr || error_ != CUDA_SUCCESS) return false;
  const auto& operation = entry->operation;
  if (!entry->end) {
    if (operation.kind != Operation::Kind::bookkeeping && faults_.lost) return false;
    if (operation.kind == Operation::Kind::computing) {
      if (faults_.illegal_address) fail(CUDA_ERROR_ILLEGAL_ADDRESS, kXidMmuFault);
      if (faults_.ecc) fail(CUDA_ERROR_ECC_UNCORRECTABLE, kXidDoubleBitError);
      if (faults_.endless || error_ != CUDA_SUCCESS) return false;
    }
    const Time start = std::max(entry->queued, stream.free_at);
    entry->end = operation.run ? operation.run(start, faults_) : start;
  }
  if (!entry->end || *entry->end > Clock::now()) return false;
  if (operation.finish) operation.finish(*entry->end);
  stream.free_at = *entry->end;
  const auto ended = std::move(entry->operation);  // is destroyed outside the lock
  const std::lock_guard lock{mutex_};
  stream.queue.pop_front();
  ++stream.completed;
  return true;
}

void Device::work() {
  pthread_setname_np(pthread_self(), "cuda-EvtHandlr");
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);

  for (Time moved = Clock::now();;) {
    follow_control_file();
    bool again = false;
    for (Stream* stream : busy_streams()) {
      while (advance(*stream)) again = true;
    }
    const Time now = Clock::now();
    if (again) moved = now;

    Load load;
    Time next = again ? now : now + kIdleTick;
    for (Stream* stream : error_ == CUDA_SUCCESS ? busy_streams() : std::vector<Stream*>{}) {
      const auto& entry = *head_of(*stream);
      load.busy |= entry.operation.kind != Operation::Kind::bookkeeping;
      load.computing |= entry.operation.kind == Operation::Kind::computing;
      // Peers ring no bell. They are polled, ever more rarely.
      if (!entry.end && entry.operation.kind == Operation::Kind::communicating)
        next = std::min(next, now + std::clamp<Nanos>((now - moved) / 8, 100us, 10ms));
      if (entry.end) next = std::min(next, *entry.end);
    }
    account(load);

    std::unique_lock lock{mutex_};
    bell_.wait_until(lock, next, [&] { return rung_; });
    rung_ = false;
  }
}

void Device::follow_control_file() {
  if (Clock::now() < faults_checked_ + 1ms) return;
  faults_checked_ = Clock::now();
  std::error_code no_file;
  const auto file = control_file(gpu_);
  // The time alone is too coarse to tell a file that was just emptied from the same once it is written.
  const std::pair stamp{std::filesystem::last_write_time(file, no_file), std::filesystem::file_size(file, no_file)};
  if (std::exchange(faults_stamp_, stamp) == stamp) return;
  const bool was_lost = faults_.lost;
  faults_ = read_faults(gpu_);
  if (faults_.lost && !was_lost) raise_xid({gpu_, kXidOffTheBus});
}

void Device::fail(CUresult error, int xid) {
  raise_xid({gpu_, xid});
  error_ = error;
}

void Device::account(Load load) {
  const Time now = Clock::now();
  const Nanos passed = now - std::exchange(accounted_, now);
  period_ += passed;
  if (load_.busy) busy_ += passed;
  if (load_.computing) computing_ += passed;
  load_ = load;
  if (period_ < kGaugePeriod) return;
  gauge_.busy_percent = static_cast<int>(100 * busy_ / period_);
  gauge_.computing_percent = static_cast<int>(100 * computing_ / period_);
  period_ = busy_ = computing_ = {};
}

Stream& stream_of(CUstream handle) {
  const bool is_default = handle == nullptr || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD;
  return is_default ? Device::current().default_stream() : *reinterpret_cast<Stream*>(handle);
}

CUresult submit(CUstream handle, Operation operation) {
  auto& stream = stream_of(handle);
  return stream.device->submit(stream, std::move(operation));
}

CUresult launch(CUstream handle, Nanos duration) {
  const auto run = [duration](Time start, const Faults& faults) {
    return start + std::chrono::duration_cast<Nanos>(duration * faults.slow);
  };
  return submit(handle, {.kind = Operation::Kind::computing, .run = run});
}

Nanos usual_kernel_time() {
  static const Nanos time = std::chrono::microseconds{setting("VGPU_KERNEL_US", 10)};
  return time;
}

}  // namespace vgpu
