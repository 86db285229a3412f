#include "launcher/cli/clear_up.h"

#include <csignal>

#include "common/base/strf.h"
#include "launcher/cli/plan.h"
#include "launcher/cli/printing.h"
#include "launcher/launch/stored_job.h"
#include "launcher/members/channel.h"

namespace rankwatch {
namespace {

constexpr Millis kClearingTimeout = 1min;  // beyond the grace

// Under Slurm, and where each node ran its own command, only this machine can be reached. The others' agents end their
// ranks when their own connections close.
void keep_to_this_machine(Job& job) {
  job.via = Via::ssh;
  job.manifest.nodes = {{own_host_name()}};
  job.on_launcher = {0};
}

}  // namespace

bool clear_up_after(const std::string& directory, Millis grace) {
  auto found = read_access(directory);
  if (!found || (!found->outlives && found->manifest.launcher_host != own_host_name())) return false;
  auto& job = *found;
  if (job.via == Via::srun && job.outlives) throw Error{"the job's agents cannot be reached", "end it with scancel"};
  if (job.via == Via::srun || job.via == Via::joined) keep_to_this_machine(job);
  find_targets_again(job);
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
        .run_id = job.attempt_id(), .node = node, .grace = grace, .shapes = !job.shapes.empty(), .clears_up = true};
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
  forget_job(directory);
  print_message(strf("no process of the job is left on {}",
                     hosts.size() == 1 ? hosts.front().name() : strf("its {} nodes", hosts.size())));
  return true;
}

}  // namespace rankwatch
