#include "launcher/cli/clear_up.h"

#include <sys/stat.h>

#include <csignal>
#include <filesystem>

#include "common/base/files.h"
#include "common/base/json.h"
#include "common/base/strf.h"
#include "common/records/run_directory.h"
#include "launcher/cli/plan.h"
#include "launcher/cli/printing.h"
#include "launcher/members/channel.h"

namespace rankwatch {
namespace {

constexpr auto kAccessFile = "access.json";
constexpr Millis kClearingTimeout = 1min;  // beyond the grace

struct Access {
  std::string directory;
  Via via = Via::ssh;
  int daemon_port = 0;
  std::string ssh_config_file;
  Strings ssh_settings;
  bool uses_no_ssh = false;
  bool shapes = false;
  RANKWATCH_FIELDS(directory, via, daemon_port, ssh_config_file, ssh_settings, uses_no_ssh, shapes)
};

std::string real_path(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::canonical(path, ignored);
}

// SSH options can name commands, so they are taken only from the user's own file, in the place where it was written.
std::optional<Access> access_in(const std::string& directory) {
  const auto path = directory + "/" + kAccessFile;
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0 || status.st_uid != ::geteuid()) return std::nullopt;
  auto access = json::from_text<Access>(read_file(path).value_or(""));
  return access.directory == real_path(directory) ? std::optional{access} : std::nullopt;
}

// Under Slurm, and where each node ran its own command, only this machine can be reached. The others' agents end their
// ranks when their own connections close.
Job job_of(Manifest manifest, const Access& access) {
  const bool is_reachable = access.via == Via::ssh || access.via == Via::daemon;
  if (!is_reachable) manifest.nodes.resize(1);
  RunArguments arguments{.ssh = {access.ssh_config_file, access.ssh_settings},
                         .ignores_slurm = true,
                         .via = is_reachable ? access.via : Via::ssh,
                         .daemon_port = access.daemon_port};
  if (is_reachable && !access.uses_no_ssh) {
    for (const auto& node : manifest.nodes) arguments.host_lists.push_back(node.host);
  }
  auto job = plan_session(arguments);
  job.manifest = std::move(manifest);
  return job;
}

}  // namespace

void note_access_to_nodes(const Job& job) {
  const auto& [config_file, settings] = job.ssh_options;
  const Access access{
      .directory = real_path(job.run_directory),
      .via = job.via,
      .daemon_port = job.daemon_port,
      .ssh_config_file = config_file.empty() || config_file == "none" ? config_file : absolute_path(config_file),
      .ssh_settings = settings,
      .uses_no_ssh = job.targets.size() == 1 && !job.targets.front() && job.spares.empty(),
      .shapes = !job.shapes.empty()};
  replace_file(job.run_directory + "/" + kAccessFile, json::stored(access) + "\n");
}

bool clear_up_after(const std::string& directory, Millis grace) {
  auto manifest = read_manifest(directory);
  const auto access = access_in(directory);
  if (!access || manifest.launcher_host != own_host_name() || manifest.is_attached()) return false;
  const auto job = job_of(std::move(manifest), *access);
  const auto& hosts = job.manifest.nodes;

  std::signal(SIGPIPE, SIG_IGN);
  EventLoop loop;
  Children children{loop};
  auto starter = starter_for(loop, children, job);
  std::map<Node, std::string> problems;
  std::vector<std::unique_ptr<Channel>> channels;
  std::size_t open_channels = hosts.size();
  for (Node node = 0; node < std::ssize(hosts); ++node) {
    problems[node] = "it did not answer in " + format_duration(grace + kClearingTimeout);
    const Bootstrap bootstrap{
        .run_id = job.attempt_id(), .node = node, .grace = grace, .shapes = access->shapes, .clears_up = true};
    const auto on_end = [&, node](const Channel::Ending& ending) {
      problems[node] = ending.error.what();
      if (problems[node] == kClearedUp) problems.erase(node);
      if (--open_channels == 0) loop.stop();
    };
    channels.push_back(std::make_unique<Channel>(starter, hosts[node], job.targets[node], bootstrap, on_end));
  }
  const auto deadline = loop.after(grace + kClearingTimeout, [&] { loop.stop(); });
  loop.run();

  for (const auto& [node, why] : problems) print_message(strf("{} was not cleared up: {}", hosts[node].name(), why));
  if (!problems.empty())
    throw Error{strf("the job may still run on {}", counted(problems.size(), "node")),
                "run `rankwatch stop` again later"};
  print_message(strf("the coordinator had died; no process of the job is left on {}",
                     hosts.size() == 1 ? hosts.front().name() : strf("its {} nodes", hosts.size())));
  return true;
}

}  // namespace rankwatch
