#include "launcher/guest/watch_arguments.h"

#include "common/base/exit_status.h"
#include "launcher/cli/options.h"
#include "launcher/cli/printing.h"
#include "launcher/defaults/defaults.h"
#include "launcher/guest/platform.h"
#include "launcher/hosts/host_names.h"

namespace rankwatch {
namespace {

constexpr auto kWatchUsage = "see `rankwatch watch --help`";

void add_joining_options(CLI::App& app, WatchArguments& watch) {
  add(app, "--nodes", "N", "How many copies of this command the job has (default: as the platform says)",
      [&](const auto& text) { watch.nodes = number_in(text, 1, kMostHosts); });
  add(app, "--node-rank", "K", "Which of them this is; copy 0 is the head, and gives the verdict",
      [&](const auto& text) { watch.node_rank = number_in(text, 0, kMostHosts - 1); });
  add(app, "--head", "HOST[:PORT]", "Where copy 0 runs", [&](const auto& text) {
    const auto [host, port] = host_and_port(text);
    if (host.empty()) throw Error{"the host is missing"};
    watch.head = host;
    if (!port.empty()) watch.port = number_in(port, 1, 65535);
  });
}

}  // namespace

std::variant<WatchArguments, Answered> parse_watch_arguments(const Strings& words) {
  WatchArguments watch;
  auto& run = watch.run;
  std::optional<Millis> busy_timeout;
  CLI::App app{"Run a command that starts its own ranks, or is one of them, and say why its job died or hung.",
               "rankwatch watch"};
  add(app, "--out", "DIR", "The run directory, which the head writes (default: a new one under rankwatch-runs/)",
      [&](const auto& text) { run.out = text; });
  add_choice<OnHang>(app, "--on-hang", "What follows the report (default: report; the job runs on)", run.policy.on_hang,
                     {OnHang::report, OnHang::kill});
  add_watching_options(app, run, busy_timeout);
  add_joining_options(app, watch);
  app.add_flag("--slurm-comment", watch.comments_in_slurm, "Put each verdict into the Slurm job's comment");
  app.prefix_command();
  app.footer(
      "The command follows the options, after --. T is 20s, 5m, 1h or seconds.\n\n  srun rankwatch watch -- torchrun "
      "... train.py");
  const auto dashes = std::find(words.begin(), words.end(), "--");
  try {
    app.parse(Strings{std::make_reverse_iterator(dashes), words.rend()});
    run.command = app.remaining();
    if (!run.command.empty() && run.command.front().starts_with('-'))
      throw Error{no_such_option(app, run.command.front()), kWatchUsage};
    run.command.insert(run.command.end(), dashes + (run.command.empty() && dashes != words.end() ? 1 : 0), words.end());
    if (run.command.empty())
      throw Error{"the command is missing", "put it after --, as in `rankwatch watch -- torchrun train.py`"};
    if (watch.nodes && watch.node_rank && *watch.node_rank >= *watch.nodes)
      throw Error{strf("--node-rank {} needs more than --nodes {}", *watch.node_rank, *watch.nodes),
                  "the first copy is 0"};
    apply_defaults(app, DefaultsFor::watch, run, busy_timeout);
    if (watch.nodes && watch.node_rank && *watch.node_rank >= *watch.nodes) {
      print_message(strf("warning: there is no copy {} of {}, so the number of copies is left out", *watch.node_rank,
                         *watch.nodes));
      watch.nodes.reset();
    }
    settle_busy_timeout(run.policy, busy_timeout);
    return watch;
  } catch (const CLI::Success& done) {
    return Answered{app.exit(done)};
  } catch (const CLI::Error& error) {
    print_error(Error{error.what(), kWatchUsage});
  } catch (const Error& error) {
    print_error(error);
  }
  return Answered{kExitOurFailure};
}

}  // namespace rankwatch
