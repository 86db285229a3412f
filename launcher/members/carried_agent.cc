#include "launcher/members/carried_agent.h"

#include <elf.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <zstd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "common/arch.h"
#include "common/base/environment.h"
#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/program_file.h"
#include "common/base/strf.h"
#include "launcher/output/debug_log.h"

// packaging/carried_agent.c defines these.
extern "C" {
[[gnu::weak]] extern const char rankwatch_agent_id[], rankwatch_agent_id_end[];
[[gnu::weak]] extern const char rankwatch_agent_files[], rankwatch_agent_files_end[];
[[gnu::weak]] extern const char rankwatch_agent_upload[], rankwatch_agent_upload_end[];
[[gnu::weak]] extern const char rankwatch_aarch64_agent_id[], rankwatch_aarch64_agent_id_end[];
[[gnu::weak]] extern const char rankwatch_aarch64_agent_files[], rankwatch_aarch64_agent_files_end[];
[[gnu::weak]] extern const char rankwatch_aarch64_agent_upload[], rankwatch_aarch64_agent_upload_end[];
}

namespace rankwatch {
namespace {

// From Linux 6.3 on, a system may make files in memory noexec unless this is given. Older kernels refuse the flag.
constexpr unsigned kMemoryFileExec = 0x10;

struct AgentLinks {
  pid_t owner = 0;  // a forked child has closed the files, and makes its own
  std::string folder;
};

AgentLinks& agent_links() {
  static AgentLinks links;
  return links;
}

// Calls `take` with each file's name and content, until that returns false. Returns whether it took all.
bool unpack_agent(const std::function<bool(const std::string&, std::string_view)>& take) {
  const auto upload = carried_agent().upload;
  Elf64_Ehdr unpacker{};
  std::memcpy(&unpacker, upload.data(), sizeof unpacker);
  ZSTD_inBuffer packed{upload.data(), upload.size(),
                       unpacker.e_shoff + std::size_t{unpacker.e_shnum} * unpacker.e_shentsize};
  const std::unique_ptr<ZSTD_DStream, decltype(&ZSTD_freeDStream)> stream{ZSTD_createDStream(), ZSTD_freeDStream};
  const auto next_bytes = [&](std::size_t count) {
    std::string bytes(count, '\0');
    for (ZSTD_outBuffer output{bytes.data(), count, 0}; output.pos < count;) {
      const auto before = packed.pos + output.pos;
      if (ZSTD_isError(ZSTD_decompressStream(stream.get(), &output, &packed)) != 0 || packed.pos + output.pos == before)
        throw Error{"the agent in this program's file is damaged", "install rankwatch again"};
    }
    return bytes;
  };
  while (true) {
    std::string line;
    while (!line.ends_with('\n')) line += next_bytes(1);
    const auto words = split(line, " \n");
    if (words.size() != 2) return true;
    if (!take(words[0], next_bytes(parse_number<std::size_t>(words[1]).value_or(0)))) return false;
  }
}

bool has_whole_agent(const std::string& folder) {
  const auto names = split(carried_agent().files, " ");
  return std::all_of(names.begin(), names.end(),
                     [&](const std::string& name) { return ::access(strf("{}/{}", folder, name).c_str(), X_OK) == 0; });
}

// Empty if others could write to the cache, or put another in its place. bundle_upload.cc's script has the same rule.
std::string private_cache_in(const std::string& place) {
  auto cache = strf("{}/rankwatch-{}", place, ::geteuid());
  struct stat outer {};
  struct stat inner {};
  if (!place.starts_with('/') || ::stat(place.c_str(), &outer) != 0) return {};
  ::mkdir(cache.c_str(), 0700);
  const bool is_private = ((outer.st_mode & (S_IWGRP | S_IWOTH)) == 0 || (outer.st_mode & S_ISVTX) != 0) &&
                          ::lstat(cache.c_str(), &inner) == 0 && S_ISDIR(inner.st_mode) &&
                          inner.st_uid == ::geteuid() && (inner.st_mode & 0777) == 0700;
  return is_private ? cache : "";
}

bool allows_programs(const std::string& folder) {
  struct statvfs system {};
  return ::statvfs(folder.c_str(), &system) == 0 && (system.f_flag & ST_NOEXEC) == 0;
}

bool write_agent_to(const std::string& folder) {
  return make_directories(folder, 0700) && unpack_agent([&](const std::string& name, std::string_view content) {
           const auto path = strf("{}/{}", folder, name);
           return ::access(path.c_str(), X_OK) == 0 || write_program(path, content, 0700);
         });
}

// The descriptor stays open for the life of the process. It is read-only, since a file open for writing cannot be run.
bool link_to_memory(const std::string& link, const std::string& name, std::string_view content) {
  UniqueFd file{::memfd_create(name.c_str(), MFD_CLOEXEC | kMemoryFileExec)};
  if (!file) file = UniqueFd{::memfd_create(name.c_str(), MFD_CLOEXEC)};
  if (!file || !write_all(file.get(), content)) return false;
  const int kept = ::open(strf("/proc/self/fd/{}", file.get()).c_str(), O_RDONLY | O_CLOEXEC);
  return kept >= 0 && ::symlink(strf("/proc/{}/fd/{}", read_link("/proc/self"), kept).c_str(), link.c_str()) == 0;
}

// Containers and hosts may share the cache, and a process's id means something only in its own.
std::string links_prefix() {
  struct stat space {};
  ::stat("/proc/self/ns/pid", &space);
  return strf("links-{}-{}-", read_file("/proc/sys/kernel/random/boot_id", 8).value_or(""), space.st_ino);
}

// Empty on failure.
std::string link_agent_in(const std::string& cache) {
  std::error_code ignored;
  const auto prefix = links_prefix();
  const auto own = prefix + read_link("/proc/self");
  for (const auto& name : list_directory(cache)) {
    if (name == own || (name.starts_with(prefix) && !file_exists("/proc/" + name.substr(prefix.size()))))
      std::filesystem::remove_all(strf("{}/{}", cache, name), ignored);
  }
  auto folder = strf("{}/{}", cache, own);
  const auto link = [&](const std::string& name, std::string_view content) {
    return link_to_memory(strf("{}/{}", folder, name), name, content);
  };
  if (make_directories(folder, 0700) && unpack_agent(link) && has_whole_agent(folder)) return folder;
  std::filesystem::remove_all(folder, ignored);
  return {};
}

std::string find_agent_folder() {
  const std::string id{carried_agent().id};
  const auto program = read_link("/proc/self/exe");
  const auto bin = program.substr(0, program.rfind('/'));
  if (auto installed = bin.substr(0, bin.rfind('/')) + "/libexec/rankwatch";
      read_file(installed + "/id", 64) == id && has_whole_agent(installed))
    return installed;
  Strings caches;
  const auto home = own_variable("HOME");
  for (const auto& place : Strings{own_variable("TMPDIR"), "/tmp", "/var/tmp", "/dev/shm", home + "/.cache", home}) {
    const auto cache = private_cache_in(place);
    if (cache.empty()) continue;
    caches.push_back(cache);
    auto folder = strf("{}/{}", cache, id);
    if (has_whole_agent(folder) || (allows_programs(cache) && write_agent_to(folder))) return folder;
  }
  for (const auto& cache : caches) {
    if (auto folder = link_agent_in(cache); !folder.empty()) return (agent_links() = {::getpid(), folder}).folder;
  }
  throw Error{
      "there is no place for the agent: TMPDIR, /tmp, /var/tmp, /dev/shm and the home are full, read-only or not "
      "private",
      "set TMPDIR to a folder that you can write to"};
}

}  // namespace

CarriedAgent carried_agent() {
  return {.machine = RANKWATCH_MACHINE,
          .id = {rankwatch_agent_id, rankwatch_agent_id_end},
          .files = {rankwatch_agent_files, rankwatch_agent_files_end},
          .upload = {rankwatch_agent_upload, rankwatch_agent_upload_end}};
}

std::vector<CarriedAgent> carried_agents() {
  const CarriedAgent aarch64{.machine = "aarch64",
                             .id = {rankwatch_aarch64_agent_id, rankwatch_aarch64_agent_id_end},
                             .files = {rankwatch_aarch64_agent_files, rankwatch_aarch64_agent_files_end},
                             .upload = {rankwatch_aarch64_agent_upload, rankwatch_aarch64_agent_upload_end}};
  if (aarch64.upload.empty()) return {carried_agent()};
  return {carried_agent(), aarch64};
}

std::string local_agent_folder() {
  if (agent_links().owner == ::getpid()) return agent_links().folder;
  auto folder = find_agent_folder();
  debug("this machine's agent is in {}", folder);
  return folder;
}

void remove_agent_links() {
  std::error_code ignored;
  if (agent_links().owner == ::getpid()) std::filesystem::remove_all(agent_links().folder, ignored);
}

}  // namespace rankwatch
