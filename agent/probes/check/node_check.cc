#include "agent/probes/check/node_check.h"

#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "agent/probes/check/gpu_checks.h"
#include "agent/probes/proc/inventory.h"
#include "agent/probes/proc/kernel_log.h"
#include "common/base/files.h"
#include "common/base/random.h"
#include "common/base/sockets.h"
#include "common/base/strf.h"
#include "common/records/user_files.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostXids = 32;

// An agent's sockets carry its run's name for as long as it lives.
void add_leftovers(CheckAnswer& result) {
  const auto sockets = read_file("/proc/net/unix").value_or("");
  const auto network = read_link("/proc/self/ns/net");
  std::set<std::string> segments;
  for (const auto& name : list_directory("/dev/shm")) {
    struct stat status {};
    if (name.starts_with("nccl-") && ::stat(("/dev/shm/" + name).c_str(), &status) == 0 && status.st_uid == ::geteuid())
      segments.insert("/dev/shm/" + name);
  }
  for (const auto& process : all_processes()) {
    if (process.is_dead() || process.state == 'D') continue;
    for (const auto& mapping : segments.empty() ? Mappings{} : mappings_of(process.pid)) segments.erase(mapping.path);
    if (read_link(proc_path(process.pid, "ns/net")) != network) continue;
    const auto run = variable_in(process.pid, kRunVariable);
    if (!run.empty() && !contains(sockets, strf("@rankwatch-{}-", run)))
      result.leftovers.push_back({run, process.pid, process.name});
  }
  result.stale_segments = static_cast<int>(segments.size());
}

}  // namespace

CheckAnswer check_node(const CheckOrder& check) {
  const auto directory = own_variable("PWD");
  CheckAnswer result{
      .facts = installed_software({.command = {""}, .environment = own_environment(), .directory = directory}).facts,
      .own_name = own_host_name(),
      .own_addresses = resolve_host(own_host_name())};
  if (const auto version = nccl_version(); !version.empty()) result.facts["library libnccl"] = version;
  std::copy_if(check.names.begin(), check.names.end(), std::back_inserter(result.unresolved),
               [](const std::string& name) { return resolve_host(name).empty(); });
  const auto temporary = own_variable("TMPDIR");
  for (const auto& path : Strings{"/dev/shm", temporary.empty() ? "/tmp" : temporary, directory}) {
    struct statvfs room {};
    const bool exists = ::statvfs(path.c_str(), &room) == 0;
    result.rooms.push_back({path, exists ? static_cast<std::int64_t>(room.f_bavail * room.f_frsize >> 20U) : -1});
  }
  add_leftovers(result);
  for (const auto& line : split(read_file(xid_record_file()).value_or("") +
                                    join(KernelLog{KernelLog::From::boot}.lines_with("NVRM: Xid"), "\n"),
                                "\n")) {
    const auto xid = parse_xid(line);
    if (!xid) continue;
    std::erase_if(result.xids, [&](const Xid& old) { return old.pci == xid->pci && old.xid == xid->xid; });
    result.xids.push_back(*xid);
    if (result.xids.size() > kMostXids) result.xids.erase(result.xids.begin());
  }
  // Below the range that the kernel gives to outgoing connections.
  for (int attempt = 0; attempt < 100 && (attempt == 0 || !listen_tcp(result.spare_port)); ++attempt)
    result.spare_port = random_between(20000, 29399);
  return result;
}

}  // namespace rankwatch
