#include "launcher/launch/stored_job.h"

#include <sys/stat.h>

#include "common/base/files.h"
#include "common/base/json.h"
#include "common/base/packing.h"

namespace rankwatch {
namespace {

constexpr auto kAccessFile = "/access.json";
constexpr auto kStateFile = "/job.state";

struct Access {
  std::uint64_t inode = 0;  // of the run directory, whose path may differ from machine to machine
  Via via = Via::ssh;
  int daemon_port = 0;
  std::string ssh_config_file;
  Strings ssh_settings;
  std::vector<Node> on_launcher;
  bool shapes = false;
  bool outlives = false;
  std::map<std::string, int> ssh_ports;
  RANKWATCH_FIELDS(inode, via, daemon_port, ssh_config_file, ssh_settings, on_launcher, shapes, outlives, ssh_ports)
};

struct stat status_of_file(const std::string& path) {
  struct stat status {};
  ::stat(path.c_str(), &status);
  return status;
}

// The packed form holds any bytes, and is read only by the build that wrote it. So are the agents' messages.
std::string header_of(const Job& job) { return job.bundle.id() + " " + Job::kFields + "\n"; }

}  // namespace

void store_job(const Job& job) {
  const auto& [config_file, settings, ports] = job.ssh_options;
  const Access access{
      .inode = status_of_file(job.run_directory).st_ino,
      .via = job.via,
      .daemon_port = job.daemon_port,
      .ssh_config_file = config_file.empty() || config_file == "none" ? config_file : absolute_path(config_file),
      .ssh_settings = settings,
      .on_launcher = {job.on_launcher.begin(), job.on_launcher.end()},
      .shapes = !job.shapes.empty(),
      .outlives = job.outlives,
      .ssh_ports = ports};
  replace_file(job.run_directory + kAccessFile, json::stored(access) + "\n");
  if (job.outlives) replace_file(job.run_directory + kStateFile, header_of(job) + packed(job));
}

void forget_job(const std::string& directory) { ::unlink((directory + kStateFile).c_str()); }

bool has_stored_job(const std::string& directory) { return file_exists(directory + kStateFile); }

std::optional<Job> read_access(const std::string& directory) {
  const auto text = read_file(directory + kAccessFile);
  if (!text || status_of_file(directory + kAccessFile).st_uid != ::geteuid()) return std::nullopt;
  const auto access = json::from_text<Access>(*text);
  if (access.inode != status_of_file(directory).st_ino) return std::nullopt;
  return Job{.manifest = read_manifest(directory),
             .run_directory = absolute_path(directory),
             .shown_directory = directory,
             .ssh_options = {access.ssh_config_file, access.ssh_settings, access.ssh_ports},
             .via = access.via,
             .daemon_port = access.daemon_port,
             .shapes = std::vector<ShapeSpec>(access.shapes ? 1 : 0),
             .bundle = Bundle::installed(),
             .outlives = access.outlives,
             .on_launcher = {access.on_launcher.begin(), access.on_launcher.end()}};
}

void read_stored_job(Job& job) {
  const auto bytes = read_file(job.run_directory + kStateFile);
  if (!bytes) throw os_error("cannot read " + job.run_directory + kStateFile);
  if (!bytes->starts_with(header_of(job))) {
    throw Error{"another build of rankwatch started this run, and its agents speak only to that",
                "resume it with the build that started it; `rankwatch stop` works with any"};
  }
  job.shapes.clear();
  Unpacker{std::string_view{*bytes}.substr(header_of(job).size())}.take(job);
}

}  // namespace rankwatch
