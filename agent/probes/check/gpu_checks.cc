#include "agent/probes/check/gpu_checks.h"

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdlib>
#include <thread>

#include "agent/probes/check/cuda_driver.h"
#include "agent/probes/check/meeting.h"
#include "agent/probes/proc/inventory.h"
#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/sockets.h"
#include "common/base/strf.h"
#include "common/job_setup/nccl_settings.h"

namespace rankwatch {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr Seconds kTimedFor{0.5};
constexpr int kWarmUps = 2;
constexpr int kTimedReductions = 10;
constexpr int kFloat32 = 7;
constexpr int kSum = 0;

void test_memory(const CudaDriver& cuda, GpuTest& test) {
  const std::uint64_t words = cuda.free_bytes() / 10 * 9 / sizeof(unsigned);
  std::vector<std::uint64_t> wrong{0};
  const auto counter = cuda.allocate(sizeof wrong[0]);
  const auto memory = cuda.allocate(words * sizeof(unsigned));
  cuda.upload(counter, wrong);
  for (const unsigned flip : {0U, ~0U}) {
    cuda.launch("write_pattern", memory, words, flip);
    cuda.launch("check_pattern", memory, words, flip, counter);
  }
  cuda.download(wrong, counter);
  cuda.release(memory);
  test.tested_bytes = static_cast<std::int64_t>(words * sizeof(unsigned));
  test.wrong_words = static_cast<std::int64_t>(wrong[0]);
}

// With a(i,k) = u(i) v(k) and b(k,j) = v(k) u(j), the product is u(i) u(j) times the sum of v(k)². All of these are
// whole numbers that a float holds exactly.
void test_product(const CudaDriver& cuda, GpuTest& test) {
  unsigned size = 4096;
  while (size > 64 && 1024ULL * size * size > 16 * cuda.free_bytes()) size /= 2;
  const auto u = [](std::size_t index) { return static_cast<float>(index % 13 + 1); };
  const auto v = [](std::size_t index) { return static_cast<float>(index % 7) - 3; };
  std::vector<float> matrix(std::size_t{size} * size);
  const auto bytes = matrix.size() * sizeof(float);
  const std::array memory{cuda.allocate(bytes), cuda.allocate(bytes), cuda.allocate(bytes)};
  for (std::size_t at = 0; at < matrix.size(); ++at) matrix[at] = u(at / size) * v(at % size);
  cuda.upload(memory[0], matrix);
  for (std::size_t at = 0; at < matrix.size(); ++at) matrix[at] = v(at / size) * u(at % size);
  cuda.upload(memory[1], matrix);
  // The fastest run counts: the first ones wait for the clocks to rise.
  Seconds fastest = Seconds::max();
  const auto start = Clock::now();
  for (int run = 0; run < 3 || Clock::now() - start < kTimedFor; ++run) {
    const auto before = Clock::now();
    cuda.launch("multiply", memory[0], memory[1], memory[2], size);
    cuda.synchronize();
    fastest = std::min<Seconds>(fastest, Clock::now() - before);
  }
  test.gigaflops = 2e-9 * size * size * size / fastest.count();
  cuda.download(matrix, memory[2]);
  float squares = 0;
  for (std::size_t k = 0; k < size; ++k) squares += v(k) * v(k);
  for (std::size_t at = 0; at < matrix.size(); ++at)
    test.wrong_products += matrix[at] != u(at / size) * u(at % size) * squares ? 1 : 0;
}

// Loads libnccl from where the job would: by the loader's rules, else as pip or conda installs it.
VendorLibrary load_nccl() {
  VendorLibrary library{"libnccl.so.2"};
  auto folders = package_folders({.command = {""}, .environment = own_environment()});
  for (auto& folder : folders) folder += "/nvidia/nccl";
  folders.push_back(own_variable("CONDA_PREFIX"));
  for (const auto& folder : folders) {
    const auto path = folder + "/lib/libnccl.so.2";
    if (!library && !folder.empty() && file_exists(path)) library = VendorLibrary{path.c_str()};
  }
  return library;
}

class AllReduce {
 public:
  AllReduce(const CheckOrder& check, CudaDriver& cuda, const VendorLibrary& nccl)
      : check_{check}, cuda_{cuda}, nccl_{nccl}, values_(check.bytes / sizeof(float)), members_(cuda.count()) {}

  // The bus bandwidth, as nccl-tests defines it.
  double run() {
    join();
    for (int run = 0; run < kWarmUps; ++run) reduce();
    synchronize();
    const auto start = Clock::now();
    for (int run = 0; run < kTimedReductions; ++run) reduce();
    synchronize();
    const double seconds = Seconds{Clock::now() - start}.count() / kTimedReductions;
    verify();
    for (const auto& member : members_) nccl_.call("ncclCommDestroy", member.communicator);
    return static_cast<double>(check_.bytes) / seconds * 2 * (check_.gpus - 1) / check_.gpus;
  }

 private:
  struct Member {
    void* communicator = nullptr;
    DevicePointer input = 0;
    DevicePointer output = 0;
  };

  static float value_of(int gpu, std::size_t index) { return static_cast<float>((gpu + index) % 5 + 1); }

  template <typename... Arguments>
  void call(const char* name, Arguments... arguments) const {
    const int result = nccl_.call(name, arguments...);
    if (result == 0) return;
    const auto said = split(read_file(strf("/proc/self/fd/{}", log_.get())).value_or(""), "\n");
    const auto warning =
        std::find_if(said.begin(), said.end(), [](const auto& line) { return contains(line, "WARN "); });
    throw Error{strf("{} failed: {}", name,
                     warning != said.end() ? shortened(printable(warning->substr(warning->find("WARN ") + 5)), 200)
                                           : nccl_.describe("ncclGetErrorString", result))};
  }

  void join() {
    ::dup2(log_.get(), STDOUT_FILENO);
    struct {
      std::array<char, 128> bytes;
    } id{};
    if (check_.leads) call("ncclGetUniqueId", &id);
    for (const auto& socket : meet(check_, 1)) {
      const auto size = static_cast<ssize_t>(sizeof id);
      if ((check_.leads ? ::send(socket.get(), &id, size, MSG_NOSIGNAL)
                        : ::recv(socket.get(), &id, size, MSG_WAITALL)) != size)
        throw Error{"the connection to another node closed"};
    }
    for (int local = 0; local < std::ssize(members_); ++local) {
      cuda_.select(local);
      for (std::size_t index = 0; index < values_.size(); ++index)
        values_[index] = value_of(check_.first_gpu + local, index);
      members_[local] = {.input = cuda_.allocate(check_.bytes), .output = cuda_.allocate(check_.bytes)};
      cuda_.upload(members_[local].input, values_);
    }
    call("ncclGroupStart");
    for (int local = 0; local < std::ssize(members_); ++local) {
      cuda_.select(local);
      call("ncclCommInitRank", &members_[local].communicator, check_.gpus, id, check_.first_gpu + local);
    }
    call("ncclGroupEnd");
  }

  void reduce() const {
    call("ncclGroupStart");
    for (const auto& member : members_)
      call("ncclAllReduce", member.input, member.output, values_.size(), kFloat32, kSum, member.communicator,
           static_cast<void*>(nullptr));
    call("ncclGroupEnd");
  }

  void synchronize() {
    for (int local = 0; local < std::ssize(members_); ++local) {
      cuda_.select(local);
      cuda_.synchronize();
    }
  }

  void verify() {
    std::array<float, 5> sums{};
    for (std::size_t index = 0; index < sums.size(); ++index) {
      for (int gpu = 0; gpu < check_.gpus; ++gpu) sums.at(index) += value_of(gpu, index);
    }
    for (int local = 0; local < std::ssize(members_); ++local) {
      cuda_.select(local);
      cuda_.download(values_, members_[local].output);
      std::size_t wrong = 0;
      for (std::size_t index = 0; index < values_.size(); ++index)
        wrong += values_[index] != sums[index % sums.size()] ? 1 : 0;
      if (wrong > 0) throw Error{strf("GPU {} got {} of {} sums wrong", local, wrong, values_.size())};
    }
  }

  const CheckOrder& check_;
  CudaDriver& cuda_;
  const VendorLibrary& nccl_;
  std::vector<float> values_;
  std::vector<Member> members_;
  UniqueFd log_ = memory_file("");
};

}  // namespace

CheckAnswer check_gpus() {
  CudaDriver cuda;
  CheckAnswer result{.skipped = cuda.why_absent()};
  if (result.skipped.empty() && *kKernels == '\0') result.skipped = "this rankwatch was built without the CUDA Toolkit";
  if (!result.skipped.empty()) return result;
  result.tests.resize(cuda.count());
  for (int index = 0; index < std::ssize(result.tests); ++index) {
    auto& test = result.tests[index];
    try {
      cuda.select(index);
      test.name = cuda.name();
      test.uuid = cuda.uuid();
      cuda.load_kernels();
      test_memory(cuda, test);
      test_product(cuda, test);
    } catch (const Error& error) {
      test.failure = error.what();
    }
  }
  return result;
}

CheckAnswer check_all_reduce(const CheckOrder& check) {
  ::unsetenv("NCCL_COMM_ID");
  if (const auto interface = interface_towards(check.address);
      !interface.empty() && nccl_setting(own_environment(), kNcclInterfaceVariable).empty())
    ::setenv(kNcclInterfaceVariable, interface.c_str(), 0);
  ::setenv("NCCL_DEBUG", "WARN", 1);
  ::unsetenv("NCCL_DEBUG_FILE");
  CudaDriver cuda;
  if (const auto why = cuda.why_absent(); !why.empty()) throw Error{why};
  const auto nccl = load_nccl();
  if (!nccl) throw Error{nccl.problem()};
  return {.bytes_per_second = AllReduce{check, cuda, nccl}.run()};
}

std::string nccl_version() {
  int code = 0;
  if (load_nccl().call("ncclGetVersion", &code) != 0) return {};
  return code >= 10000 ? strf("{}.{}.{}", code / 10000, code / 100 % 100, code % 100)
                       : strf("{}.{}.{}", code / 1000, code / 100 % 10, code % 100);
}

}  // namespace rankwatch
