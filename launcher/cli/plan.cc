#include "launcher/cli/plan.h"

#include <array>
#include <ctime>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/random.h"
#include "common/base/strf.h"
#include "diagnostics/verdict.h"
#include "launcher/cli/latest_run.h"
#include "launcher/coordinator/rank_environment.h"
#include "launcher/hosts/host_list.h"

namespace rankwatch {
namespace {

constexpr std::size_t kLargestHostFile = 64 << 20;

std::string time_now(const char* pattern, bool in_utc) {
  const auto now = std::time(nullptr);
  std::tm parts{};
  (in_utc ? ::gmtime_r : ::localtime_r)(&now, &parts);
  std::array<char, 64> text{};
  return {text.data(), std::strftime(text.data(), text.size(), pattern, &parts)};
}

std::vector<Host> hosts_of(const RunArguments& arguments) {
  if (!arguments.host_lists.empty() && arguments.host_file)
    throw Error{"both -H and --hostfile are given", "use one of them"};
  if (!arguments.host_lists.empty()) return parse_host_list(join(arguments.host_lists, ","));
  if (!arguments.host_file) return slurm_hosts(own_environment());
  const auto bytes = read_file(*arguments.host_file, kLargestHostFile);
  if (!bytes) throw os_error("cannot read the host file " + *arguments.host_file);
  return parse_host_file(*bytes, *arguments.host_file);
}

// "localhost" with another port, user or route is a request for SSH.
bool is_this_machine(const Host& host, const SshTarget& target, const SshOptions& options) {
  return options.empty() && host.user().empty() && target.host_name == "localhost" && target.port == 22 &&
         !target.through_proxy;
}

}  // namespace

Job plan_job(const RunArguments& arguments) {
  Job job{
      .manifest = {.run_id = random_hex(16),
                   .started_at = time_now("%FT%TZ", true),
                   .launcher_host = own_host_name(),
                   .command = arguments.command,
                   .directory = arguments.directory.empty() ? working_directory() : absolute_path(arguments.directory),
                   .nodes = hosts_of(arguments),
                   .policy = arguments.policy,
                   .attached_to = arguments.match},
      .master_port = arguments.master_port,
      .ssh_options = arguments.ssh,
      .watch_for = arguments.watch_for,
      .detach = arguments.detach,
      .preload = !arguments.no_preload};
  auto& nodes = job.manifest.nodes;
  if (nodes.empty()) {
    nodes = {{.host = "localhost"}};
    job.targets.emplace_back();
  } else {
    const auto config = SshConfig::of_this_user(arguments.ssh);
    for (const auto& host : nodes) {
      const auto target = config.target(host);
      job.targets.push_back(is_this_machine(host, target, arguments.ssh) ? std::nullopt : std::optional{target});
    }
  }
  for (auto& node : nodes) node.slots = arguments.ranks_per_node ? arguments.ranks_per_node : node.slots;

  job.shapes = arguments.shapes;
  resolve_shapes(job.shapes, nodes);
  forward_variables(job, own_environment(), arguments.variables);
  if (job.master_port == 0 && job.variables.contains("MASTER_PORT")) {
    job.master_port = parse_number<std::uint16_t>(job.variables["MASTER_PORT"]).value_or(0);
    if (job.master_port == 0)
      throw Error{strf("MASTER_PORT={} is not a port", printable(job.variables["MASTER_PORT"]))};
  }
  job.shown_directory = !arguments.out.empty() ? arguments.out
                                               : strf("{}/{}-{}", kRunsFolder, time_now("%Y%m%d-%H%M%S", false),
                                                      job.manifest.run_id.substr(0, 4));
  if (job.manifest.is_attached() && arguments.out.empty()) {
    const auto temporary = own_variable("TMPDIR");
    job.shown_directory = strf("{}/rankwatch-attach-{}", temporary.empty() ? "/tmp" : temporary, job.manifest.run_id);
  }
  job.run_directory = absolute_path(job.shown_directory);
  return job;
}

Job plan_visit(const RunArguments& arguments) {
  auto job = plan_job(arguments);
  job.bundle = Bundle::installed();
  job.manifest.policy.node_timeout = 1min;
  return job;
}

std::string text_plan(const Job& job) {
  const auto& manifest = job.manifest;
  const auto& policy = manifest.policy;
  auto text = strf(
      "Command:   {}\nDirectory: {}\nForwarded: {}\nOn a hang: {} after {}, or {} while the culprit computes\nNodes:\n",
      shell_line(manifest.command), manifest.directory, join(manifest.forwarded, " "), name_of(policy.on_hang),
      format_duration(policy.hang_timeout), format_duration(policy.busy_timeout));
  for (std::size_t node = 0; node < manifest.nodes.size(); ++node) {
    const auto& [host, slots] = manifest.nodes[node];
    const auto& target = job.targets[node];
    text += strf(
        "  {}: {}, {}\n", host, slots ? counted(*slots, "rank") : "a rank for each GPU, or one",
        target ? strf("by SSH as {} to {} port {}", target->user, target->host_name, target->port) : "without SSH");
    for (const auto& spec : job.shapes) {
      if (!spec.applies_to(manifest.nodes[node].name())) continue;
      text += strf("    {} {} {}, from {}\n", spec.limit.setting(),
                   !spec.inbound    ? "out to"
                   : !spec.outbound ? "in from"
                                    : "each way with",
                   spec.limit.peer.empty() ? "the other hosts" : spec.limit.peer,
                   spec.at == 0ms ? "the start" : format_duration(spec.at));
    }
  }
  return job.shapes.empty()
             ? text
             : text + "The tc commands depend on the nodes' routes: `rankwatch shape apply --dry-run` prints them.\n";
}

}  // namespace rankwatch
