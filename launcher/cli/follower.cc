#include "launcher/cli/follower.h"

#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "common/base/error.h"
#include "common/base/exit_status.h"
#include "common/base/files.h"
#include "common/base/sockets.h"
#include "common/base/spawn.h"
#include "common/base/strf.h"
#include "common/wire/bundle.h"
#include "common/wire/messages.h"
#include "diagnostics/reports/text_report.h"
#include "diagnostics/verdict/diagnose.h"
#include "launcher/cli/display.h"
#include "launcher/cli/printing.h"

namespace rankwatch {
namespace {

// The keeper's notices are meant for a coordinator that has started it.
void show_all_but_notices(UniqueFd errors) {
  std::string text;
  for (std::string bytes; !(bytes = read_some(errors.get()).value_or("")).empty();) {
    text += bytes;
    const auto whole = text.rfind('\n') + 1;
    const auto lines = text.substr(0, whole);
    text.erase(0, whole);
    for (const auto& line : split(lines, "\n")) {
      if (!line.starts_with(kMarker)) static_cast<void>(write_all(STDERR_FILENO, strf("{}\n", line)));
    }
  }
}

// Its standard input stays open for as long as this process lives, as an SSH channel would.
std::thread start_keeper(const Bundle& bundle, const std::string& bootstrap, int feed) {
  auto stream = make_socket_pair();
  auto errors = make_pipe();
  auto environment = own_environment();
  environment.erase("SSH_CONNECTION");
  const pid_t keeper = spawn({.command = agent_command(bundle.directory(), "keep"),
                              .environment = environment,
                              .input = stream.theirs.get(),
                              .output = stream.theirs.get(),
                              .errors = errors.write_end.get(),
                              .dies_with_us = false});
  stream.theirs.reset();
  std::thread{show_all_but_notices, std::move(errors.read_end)}.detach();
  return std::thread{[keeper, feed, bootstrap, socket = std::move(stream.ours)]() mutable {
    // All that it would write there is its wish for a tunnel.
    const bool is_cut_off = write_all(socket.get(), bootstrap) && !read_some(socket.get()).value_or("").empty();
    socket.reset();
    int status = 0;
    ::waitpid(keeper, &status, 0);
    if (is_cut_off || status != 0)
      static_cast<void>(write_all(feed, is_cut_off ? std::string{kAgentCutOff} : std::string{kAgentDied}));
  }};
}

// The coordinator and its records were on the first node, so this is judged from the job's layout alone.
std::string report_on_lost_leader(const Display& display, const RunArguments& arguments) {
  Manifest manifest{.launcher_host = display.hosts().front(), .command = arguments.command, .policy = arguments.policy};
  for (const auto& host : display.hosts()) manifest.nodes.push_back({.host = host});
  JobModel model{manifest};
  model.add({.event = Launched{.ranks_per_node = display.ranks_per_node()}});
  model.add({.node = Node{0},
             .event = NodeLost{strf("it held the run's coordinator, and {} has lost its connection to it",
                                    printable(own_host_name()))}});
  auto verdict = diagnose(model);
  verdict.confidence = Confidence::likely;  // it may be this node that is cut off
  return "\n" + text_report(model, verdict) + "\n";
}

}  // namespace

int follow_leader(const std::shared_ptr<SecureSocket>& leader, const Bundle& bundle, const MeetingPlace& place,
                  const RunArguments& arguments) {
  auto feed = make_socket_pair();
  std::thread{[leader, socket = std::move(feed.theirs)]() mutable { relay(leader, std::move(socket)); }}.detach();
  std::vector<std::thread> keepers;
  Display display{STDOUT_FILENO, [&](const std::string& line) {
                    auto bootstrap = decode_bootstrap(line);
                    bootstrap.addresses.push_back(peer_address_of(leader->fd()));
                    leader->keep_alive(bootstrap.lease + 10s);
                    keepers.push_back(start_keeper(bundle, encode(bootstrap), feed.ours.get()));
                  }};
  display.apply(arguments.output_rules);
  // srun merges the output of its tasks. Unless the step has every node of the job, the first may be outside it.
  if (parse_number<int>(own_variable("SLURM_STEP_NUM_NODES")) >= place.nodes) display.hide_messages();
  const auto last = display.show(feed.ours.get());
  // In a container, the end of this process is the end of all. Without a leader, the agent must find that out itself.
  for (auto& keeper : keepers) last ? keeper.join() : keeper.detach();
  if (last) return last->number;
  if (display.hosts().empty() || display.ranks_per_node().empty())
    throw Error{strf("the first node, {}, left before the ranks had started", printable(place.host)),
                "its own messages say why, unless it has died"};
  static_cast<void>(write_all(STDERR_FILENO, printable(report_on_lost_leader(display, arguments))));
  print_message(strf("exit status {}; this node's agent ends its own ranks", kExitOurFailure));
  return kExitOurFailure;
}

}  // namespace rankwatch
