#include "node.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <functional>

namespace vgpu {
namespace {

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::filesystem::path node_folder() { return state_folder() / host_name(); }

// A process that uses CUDA has /dev/nvidiaN mapped. This path contains that one.
std::filesystem::path gauge_folder(int gpu) { return node_folder() / "dev" / ("nvidia" + std::to_string(gpu)); }

[[noreturn]] void give_up(const std::string& why) {
  std::fprintf(stderr, "vgpu: %s\n", why.c_str());
  std::abort();
}

}  // namespace

long setting(const char* variable, long otherwise) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::atol(text) : otherwise;
}

std::filesystem::path state_folder() {
  const char* folder = std::getenv("VGPU_STATE");
  return folder != nullptr ? folder : "/tmp/vgpu-" + std::to_string(getuid());
}

int gpu_count() { return static_cast<int>(std::clamp<long>(setting("VGPU_COUNT", 2), 0, kMostGpus)); }

std::array<unsigned char, 16> uuid_of(int gpu) {
  std::array<unsigned char, 16> uuid{};
  const std::size_t hash = std::hash<std::string>{}(host_name() + "/" + std::to_string(gpu));
  std::memcpy(uuid.data(), &hash, sizeof hash);
  uuid.back() = static_cast<unsigned char>(gpu);
  return uuid;
}

std::filesystem::path control_file(int gpu) { return node_folder() / ("gpu" + std::to_string(gpu)); }

Faults read_faults(int gpu) {
  Faults faults;
  std::ifstream file{control_file(gpu)};
  for (std::string word; file >> word;) {
    if (word == "slow") file >> faults.slow;
    if (word == "watts") file >> faults.watts;
    if (word == "taken") file >> faults.taken_mib;
    faults.hot |= word == "hot";
    faults.endless |= word == "endless";
    faults.dead_link |= word == "dead-link";
    faults.illegal_address |= word == "illegal-address";
    faults.ecc |= word == "ecc";
    faults.lost |= word == "lost";
  }
  return faults;
}

Gauge& make_gauge(int gpu) {
  const auto path = gauge_folder(gpu) / std::to_string(getpid());
  auto& gauge = *static_cast<Gauge*>(map_file(path, sizeof(Gauge), Access::write));
  gauge.bytes = kContextBytes;
  gauge.pid = getpid();
  return gauge;
}

std::vector<Usage> users_of(int gpu) {
  std::vector<Usage> users;
  std::error_code no_folder;
  for (const auto& entry : std::filesystem::directory_iterator{gauge_folder(gpu), no_folder}) {
    const int pid = std::atoi(entry.path().filename().c_str());
    if (pid <= 0 || (kill(pid, 0) != 0 && errno == ESRCH)) continue;
    auto* gauge = static_cast<Gauge*>(map_file(entry.path(), sizeof(Gauge), Access::read));
    if (gauge->pid == pid) users.push_back({pid, gauge->busy_percent, gauge->computing_percent, gauge->bytes});
    munmap(gauge, sizeof(Gauge));
  }
  return users;
}

std::size_t used_bytes(int gpu) {
  auto bytes = static_cast<std::size_t>(read_faults(gpu).taken_mib) * kMib;
  for (const auto& user : users_of(gpu)) bytes += user.bytes;
  return std::min(bytes, kMemoryBytes);
}

void raise_xid(Xid xid) { std::ofstream{node_folder() / "xids", std::ios::app} << xid.gpu << ' ' << xid.code << '\n'; }

std::vector<Xid> read_xids() {
  std::vector<Xid> xids;
  std::ifstream file{node_folder() / "xids"};
  for (Xid xid; file >> xid.gpu >> xid.code;) xids.push_back(xid);
  return xids;
}

void* map_file(const std::filesystem::path& path, std::size_t bytes, Access access) {
  std::error_code ignored;
  std::filesystem::create_directories(path.parent_path(), ignored);
  const int file = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (file < 0 || ftruncate(file, static_cast<off_t>(bytes)) != 0) give_up("cannot make " + path.string());
  void* memory = access == Access::write ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                                         : mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, file, 0);
  if (memory == MAP_FAILED) give_up("cannot map " + path.string());
  close(file);
  madvise(memory, bytes, MADV_DONTFORK);
  return memory;
}

}  // namespace vgpu
