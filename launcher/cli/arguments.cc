#include "launcher/cli/arguments.h"

#include <CLI/CLI.hpp>

#include "common/base/error.h"
#include "common/base/exit_status.h"
#include "common/base/strf.h"
#include "launcher/cli/options.h"
#include "launcher/cli/printing.h"
#include "launcher/cli/suggestion.h"
#include "launcher/defaults/defaults.h"
#include "launcher/dialects/dialects.h"
#include "launcher/dialects/srun_line.h"
#include "launcher/launch/attachment.h"

namespace rankwatch {
namespace {

using Command = LookArguments::Command;

constexpr auto kLimitHelp =
    "RATE[,on=HOST][,peer=HOST][,dir=in|out|both][,at=T][,delay=T][,jitter=T][,loss=P%]; repeatable";

void add_format(CLI::App& app, Format& format, std::vector<Format> more = {}) {
  more.insert(more.begin(), {Format::text, Format::json});
  add_choice<Format>(app, "--format", "How to print the result", format, more);
}

void add_ranks(RankSet& ranks, const std::string& list) {
  for (const auto& range : split(list, ",")) {
    const auto dash = range.find('-', 1);
    const int first = number_in(range.substr(0, dash), 0, 1 << 20);
    const int last = dash == std::string::npos ? first : number_in(range.substr(dash + 1), first, 1 << 20);
    for (Rank rank = first; rank <= last; ++rank) ranks.insert(rank);
  }
}

void add_ssh_options(CLI::App& app, SshOptions& ssh) {
  add(app, "--ssh-port", "PORT", "The port of every node's sshd",
      [&](const auto& text) { ssh.settings.push_back(strf("Port={}", number_in(text, 1, 65535))); });
  add(app, "-i,--identity", "FILE", "A private key to log in with", [&](const auto& text) {
    if (::access(text.c_str(), R_OK) != 0) throw os_error("cannot read " + text);
    ssh.settings.push_back(strf("IdentityFile=\"{}\"", text));
  });
  add(app, "-o,--ssh-option", "KEYWORD=VALUE", "As for ssh; repeatable",
      [&](const auto& text) { ssh.settings.push_back(text); });
  add(app, "--ssh-config", "FILE", "In place of ~/.ssh/config", [&](const auto& text) { ssh.config_file = text; });
}

void add_hosts(CLI::App& command, RunArguments& run) {
  add(command, "-H,--hosts", "HOSTS",
      "Hosts and slots, such as n1:2,n[2-4]:2 (default: the Slurm allocation, else this machine)",
      [&](const auto& text) { run.host_lists.push_back(text); });
  add(command, "--hostfile", "FILE", "Hosts and slots, one host to a line",
      [&](const auto& text) { run.host_file = text; });
  add_choice<Via>(command, "--via", "How agents are started (default: srun for a Slurm allocation's hosts, else ssh)",
                  run.via, {Via::ssh, Via::srun, Via::daemon});
  add(command, "--daemon-port", "PORT", "The port of every node's daemon (default: 7717)",
      [&](const auto& text) { run.daemon_port = number_in(text, 1, 65535); });
}

CLI::App* add_attach(CLI::App& app, RunArguments& run, std::optional<Millis>& busy_timeout) {
  auto& command = *app.add_subcommand("attach", "Diagnose a job that something else started; it is never signalled");
  run.verb = Verb::attach;
  run.policy = {.hang_timeout = 10s, .node_timeout = 10s, .grace = 0s, .on_hang = OnHang::kill};
  add_hosts(command, run);
  add(command, "--match", "REGEX", "Part of the ranks' command line", [&](const auto& text) {
    if (text.empty()) throw Error{"the pattern is empty"};
    check_pattern(run.match = text);
  })->required();
  add(command, "--hang-timeout", "T", "Standing still this long, with the culprit blocked, is a hang (default: 10s)",
      [&](const auto& text) { run.policy.hang_timeout = positive_duration(text); });
  add(command, "--busy-timeout", "T",
      "Watch this long. Report a hang if one rank computes the whole time while the others wait",
      [&](const auto& text) { busy_timeout = positive_duration(text); });
  add_program_options(command, run.policy);
  add(command, "--out", "DIR", "Where the evidence goes (default: a new directory under TMPDIR)",
      [&](const auto& text) { run.out = text; });
  add_ssh_options(command, run.ssh);
  add_format(command, run.format);
  add_verbose(command);
  return &command;
}

// For `run` and `shape sweep`.
void add_job_options(CLI::App& command, RunArguments& run, std::optional<Millis>& busy_timeout) {
  auto& policy = run.policy;
  add_hosts(command, run);
  add(command, "-N,--ranks-per-node", "N", "Ranks on each host (default: its slots, else its GPUs, else 1)",
      [&](const auto& text) { run.ranks_per_node = number_in(text, 1, 65536); });
  add(command, "-x", "NAME[=VALUE]", "Forward or set a variable; repeatable",
      [&](const auto& text) { run.variables.push_back(text); });
  add(command, "--out", "DIR", "The run directory (default: a new one under rankwatch-runs/)",
      [&](const auto& text) { run.out = text; });
  add(command, "--chdir", "DIR", "The ranks' working directory (default: this one)",
      [&](const auto& text) { run.directory = text; });
  add_watching_options(command, run, busy_timeout);
  add_choice<OnHang>(command, "--on-hang", "What follows the report (default: report; the job runs on)", policy.on_hang,
                     {OnHang::report, OnHang::kill, OnHang::restart});
  add(command, "--master-port", "PORT", "MASTER_PORT (default: a free one)",
      [&](const auto& text) { run.master_port = number_in(text, 1, 65535); });
  add_choice<MpiMode>(command, "--mpi", "How MPI programs find each other (default: auto)", run.mpi,
                      {MpiMode::automatic, MpiMode::pmix, MpiMode::pmi1, MpiMode::none});
  add(command, "--job", "FILE", "Several roles, each with its hosts and command, in place of -H and the command",
      [&](const auto& text) { run.job_file = text; });
  add(command, "--max-restarts", "N", "Start the job again after a failure, this often (default: 0)",
      [&](const auto& text) { policy.max_restarts = number_in(text, 0, 1 << 20); });
  add(command, "--spares", "HOSTS", "Hosts that take the place of a node at fault in a restart",
      [&](const auto& text) { run.spares += text + ","; });
  add(command, "--nsys", "RANKS", "Run these ranks under Nsight Systems, and fetch their reports",
      [&](const auto& text) { add_ranks(run.profiled, text); });
  add(command, "--shape", "LIMIT", kLimitHelp, [&](const auto& text) { run.shapes.push_back(parse_shape(text)); });
  add_ssh_options(command, run.ssh);
  add_format(command, run.format);
  command.prefix_command();
}

CLI::App& add_session(CLI::App& app, RunArguments& run, Verb verb, const std::string& name, const std::string& help) {
  auto& command = *app.add_subcommand(name, help);
  add_hosts(command, run);
  add_ssh_options(command, run.ssh);
  add_format(command, run.format);
  add_verbose(command);
  command.callback([&run, verb] { run.verb = verb; });
  return command;
}

// Returns `shape sweep`.
CLI::App* add_shape(CLI::App& app, RunArguments& run, std::optional<Millis>& busy_timeout) {
  auto& shape = *app.add_subcommand("shape", "Limit bandwidth outside a run, or time a job at several rates");
  shape.require_subcommand(1);
  auto& apply = add_session(shape, run, Verb::shape_apply, "apply",
                            "Put limits in force on all the hosts or on none, until `shape clear`");
  const auto take = [&](const std::string& text) {
    if (run.shapes.emplace_back(parse_shape(text)).at > 0ms)
      throw Error{"at= needs a job to count from", "use `rankwatch run --shape`"};
  };
  add(apply, "LIMIT", "", kLimitHelp, take)->expected(1, CLI::detail::expected_max_vector_size)->allow_extra_args();
  add(apply, "--shape", "LIMIT", "The same", take);
  apply.add_flag("--dry-run", run.dry_run, "Print each node's ip and tc commands, and change nothing");
  add_session(shape, run, Verb::shape_show, "show", "Show the limits in force, with their bytes and drops");
  add_session(shape, run, Verb::shape_clear, "clear", "Remove the limits of `shape apply` and of dead runs");

  auto& sweep = *shape.add_subcommand("sweep", "Run a job at each rate, and give a table, CSV and a plot of its times");
  add(sweep, "--rates", "RATES", "Such as 100mbit,1gbit,none", [&](const auto& text) {
    for (const auto& rate : split(text, ", ")) run.rates.push_back(parse_rate(rate));
  })->required();
  add_job_options(sweep, run, busy_timeout);
  sweep.callback([&run] { run.verb = Verb::shape_sweep; });
  return &sweep;
}

CLI::App* add_run(CLI::App& app, RunArguments& run, std::optional<Millis>& busy_timeout) {
  auto& command = *app.add_subcommand("run", "Start a job's ranks, watch them, and say why the job died or hung");
  add_job_options(command, run, busy_timeout);
  command.add_flag("--check", run.check, "Run `check` first, and start no rank if it finds a problem");
  command.add_flag("--detach", run.detach, "Return once the ranks have started");
  command.add_flag_callback(
      "--keep-running", [&run] { run.detach = run.policy.keeps_running = true; },
      "Like --detach, and losing the coordinator never ends the ranks");
  command.add_flag("--dry-run", run.dry_run, "Print the plan, and contact no node");
  command.footer(
      "The job's command follows the options, after --. T is 20s, 5m, 1h or seconds.\n\n  rankwatch run -H n1:8,n2:8 "
      "--hang-timeout 5m -- python train.py");
  return &command;
}

void add_selftest(CLI::App& app, RunArguments& run) {
  auto& command = add_session(app, run, Verb::selftest, "selftest",
                              "Run small healthy and faulty jobs on your GPUs, and say which verdicts are right");
  add(command, "--python", "PATH", "A Python that has PyTorch, on every host (default: python3)",
      [&](const auto& text) { run.python = text; });
  add(command, "-x", "NAME[=VALUE]", "Forward or set a variable; repeatable",
      [&](const auto& text) { run.variables.push_back(text); });
  add(command, "--out", "DIR", "Where the runs and their bundle go (default: a new directory under rankwatch-runs/)",
      [&](const auto& text) { run.out = text; });
}

void add_daemon(CLI::App& app, RunArguments& run) {
  auto& command = *app.add_subcommand("agent", "Stay resident, and start this user's jobs on a node without SSH");
  add(command, "--port", "PORT", "(default: 7717)",
      [&](const auto& text) { run.daemon_port = number_in(text, 1, 65535); });
  add(command, "--listen", "ADDRESS", "(default: all)", [&](const auto& text) { run.listen_address = text; });
  const auto* keygen = command.add_subcommand("keygen", "Make this user's key, and print its line for authorized_keys");
  command.callback([&run, keygen] { run.verb = keygen->parsed() ? Verb::keygen : Verb::daemon; });
}

void add_install(CLI::App& app, RunArguments& run) {
  auto& command = *app.add_subcommand("install", "Copy this program to DIR/rankwatch, as an init container would");
  command.add_option("DIR", run.out, "It is made if it is missing")->type_name("")->required();
  add_format(command, run.format);
  command.callback([&run] { run.verb = Verb::install; });
}

std::optional<int> values_of(const CLI::App& command, const std::string& name) {
  const auto* option = command.get_option_no_throw(name);
  return option == nullptr ? std::nullopt : std::optional{option->get_items_expected_max() > 0 ? 1 : 0};
}

std::optional<int> values_of_run(const std::string& name) {
  RunArguments run;
  std::optional<Millis> busy_timeout;
  CLI::App app;
  return values_of(*add_run(app, run, busy_timeout), name);
}

std::optional<int> values_of_watch(const std::string& name) {
  if (is_one_of(name, {"--out", "--on-hang", "--nodes", "--node-rank", "--head"})) return 1;
  if (name == "--slurm-comment") return 0;
  RunArguments run;
  std::optional<Millis> busy_timeout;
  CLI::App command;
  add_watching_options(command, run, busy_timeout);
  return name == "--help" ? std::nullopt : values_of(command, name);
}

// Scripts ask mpirun for its version to learn which MPI they have, so the real one answers if there is one.
Arguments answer_version(const Spelling& spelling) {
  if (!find_program(spelling.head.front(), own_variable("PATH")).empty())
    return Replacement{.command = {spelling.head.front(), spelling.words.front()}};
  print_result("rankwatch " RANKWATCH_VERSION ", in place of mpirun\n");
  return Answered{};
}

std::string help_of(const std::string& spelling, std::span<const Flag> flags) {
  auto text = strf("Usage: rankwatch {0} [OPTIONS OF `rankwatch run`] [{0}'S OWN] PROGRAM...\n", spelling);
  for (const auto& [use, title] :
       {std::pair{Use::honoured, "Honoured"},
        {Use::noted, "Noted, and without effect"},
        {Use::refused, spelling == "torchrun" ? "Left to torchrun itself, under `rankwatch watch`" : "Refused"}}) {
    text += strf("\n{}:\n", title);
    for (const auto& flag : flags) {
      auto names = split(flag.names, " ");
      for (auto& name : names) name.insert(0, name.size() == 1 ? "-" : "--");
      if (flag.use == use) text += strf("  {}{}{}\n", join(names, ", "), flag.why.empty() ? "" : ": ", flag.why);
    }
  }
  return text;
}

Arguments translate(Translator translator) {
  const auto& spelling = translator.spelling.kind;
  const auto first = translator.spelling.words.empty() ? "" : translator.spelling.words.front();
  if (spelling == "mpirun" && is_one_of(first, {"--version", "-version", "-V"}))
    return answer_version(translator.spelling);
  if (is_one_of(first, {"-h", "--help"})) {
    print_result(help_of(spelling, spelling == "torchrun" ? torchrun_flags()
                                   : spelling == "mpirun" ? mpirun_flags()
                                                          : deepspeed_flags()));
    return Answered{};
  }
  RunArguments run;
  std::optional<Millis> busy_timeout;
  CLI::App app;
  auto* command = add_run(app, run, busy_timeout);
  translator.values_of_ours = [&](const std::string& name) -> std::optional<int> {
    const bool may_be_ours = name.starts_with("--") || spelling == "torchrun" || name == "-x";
    return may_be_ours && name != "--job" ? values_of(*command, name) : std::nullopt;
  };
  translator.read_ours = [&](Strings words) {
    words.insert(words.begin(), "run");
    app.parse(Strings{words.rbegin(), words.rend()});
    return run;
  };
  try {
    run = (spelling == "torchrun" ? from_torchrun : spelling == "mpirun" ? from_mpirun : from_deepspeed)(translator);
    apply_defaults(*command, DefaultsFor::spelling, run, busy_timeout);
    settle_busy_timeout(run.policy, busy_timeout);
    return run;
  } catch (const CLI::Error& error) {
    print_error(Error{error.what(), "see `rankwatch run --help`"});
  } catch (const NeedsTorchrun& error) {
    if (auto replacement = replacement_for(error.ours, error.command, own_invocation())) {
      replacement->notes.push_back(
          strf("{}; so torchrun itself starts the job, under `rankwatch watch`", error.what()));
      return *replacement;
    }
    print_error(error);
  } catch (const Error& error) {
    print_error(error);
  }
  return Answered{kExitOurFailure};
}

void add_look_command(CLI::App& app, LookArguments& look, Command which, const std::string& name,
                      const std::string& help) {
  auto& command = *app.add_subcommand(name, help);
  if (which == Command::explain) {
    command.add_option("FILE_OR_DIR", look.paths, "Logs, dumps and tools' output of one job; - is the standard input")
        ->type_name("")
        ->required();
  } else if (which == Command::compare) {
    command.add_option("A_B", look.paths, "Two runs, bundles or logs")->type_name("")->expected(2)->required();
  } else if (which != Command::runs && which != Command::nodes) {
    command.add_option("RUN", look.run, "A run directory or bundle (default: the latest run)")->type_name("");
  }
  add_format(command, look.format,
             which >= Command::report    ? std::vector{Format::markdown, Format::html}
             : which == Command::status  ? std::vector{Format::prometheus}
             : which == Command::profile ? std::vector{Format::html, Format::perfetto}
                                         : std::vector<Format>{});
  if (which == Command::report) {
    add(command, "--bundle", "FILE", "Also pack the run into this file, which `report` opens",
        [&](const auto& text) { look.bundle = text; });
    command.add_flag("--redact", look.redact,
                     "Replace host names, addresses, user names and secrets, and leave out all variables");
  }
  if (which == Command::status) command.add_flag("-w,--watch", look.watch, "Show it anew every 2s, until the run ends");
  if (which == Command::stacks || which == Command::logs)
    add(command, "--rank", "RANKS", "Only these ranks, such as 3 or 0-3,8",
        [&](const auto& text) { add_ranks(look.ranks, text); });
  if (which == Command::stacks) {
    command.add_flag("--python", look.only_python, "Only Python's frames, and the threads that have some");
    command.add_flag("--main", look.only_main_threads, "Only the main thread of each process");
    command.add_flag("--all", look.with_idle_threads, "Also the threads of libraries that sleep");
  }
  if (which == Command::set) add_policy_options(command, look.change);
  if (which == Command::logs) command.add_flag("-f,--follow", look.follow, "Go on until the run ends");
  if (which == Command::stop) command.add_flag("--now", look.now, "Give the ranks no time to end by themselves");
  if (which == Command::resume) add_verbose(command);
  if (which == Command::resume) command.add_flag("--detach", look.detach, "Return once the job has been taken over");
  command.callback([&look, which] { look.command = which; });
}

}  // namespace

Invocation own_invocation() { return {read_link("/proc/self/exe"), own_environment(), values_of_run, values_of_watch}; }

Arguments parse_arguments(const Strings& words) {
  if (const auto spelling = spelling_of(words)) return translate({.spelling = *spelling});
  RunArguments run;
  RunArguments attach;
  LookArguments look;
  std::optional<Millis> busy_timeout;
  CLI::App app{"rankwatch starts a cluster job, and says why it died or hung.", "rankwatch"};
  app.set_version_flag("--version", "rankwatch " RANKWATCH_VERSION);
  app.require_subcommand(0, 1);
  auto* run_command = add_run(app, run, busy_timeout);
  for (const auto* name : {"torchrun", "mpirun", "deepspeed"})
    app.add_subcommand(name, strf("The same, from {}'s own command line", name));
  app.add_subcommand("watch", "Run a command that starts its own ranks, or is one of them, and watch the job");
  add_daemon(app, run);
  const auto* attach_command = add_attach(app, attach, busy_timeout);
  auto* sweep_command = add_shape(app, run, busy_timeout);
  add(add_session(app, run, Verb::check, "check", "Test nodes, GPUs and links before a job"), "-x", "NAME[=VALUE]",
      "Forward or set a variable; repeatable", [&](const auto& text) { run.variables.push_back(text); });
  add_selftest(app, run);
  add_install(app, run);
  add_look_command(app, look, Command::status, "status", "Show how a run, its ranks and its GPUs stand");
  add_look_command(app, look, Command::stacks, "stacks", "Show the ranks' threads, merged into a tree");
  add_look_command(app, look, Command::logs, "logs", "Print the ranks' output");
  add_look_command(app, look, Command::profile, "profile",
                   "Show where the steps' time goes, and what mending each cause would gain");
  add_look_command(app, look, Command::set, "set", "Change a live run's time-outs, --on-hang or --expect-wait");
  add_look_command(app, look, Command::stop, "stop", "End a run");
  add_look_command(app, look, Command::resume, "resume", "Take over a detached job whose coordinator is gone");
  add_look_command(app, look, Command::runs, "runs", "List your runs, with their verdicts");
  add_look_command(app, look, Command::nodes, "nodes", "List the hosts that your runs' verdicts have blamed");
  add_look_command(app, look, Command::report, "report", "Judge a run directory again, with no cluster");
  add_look_command(app, look, Command::explain, "explain", "Find the cause in any launcher's logs");
  add_look_command(app, look, Command::compare, "compare", "Show what differs between two runs or two logs");
  app.footer(
      "Any other program runs under `watch`, as in `rankwatch accelerate launch train.py` or `rankwatch srun ./job`.");
  const bool is_run = !words.empty() && words.front() == "run";
  const int failure = is_run || (!words.empty() && words.front() == "resume") ? kExitOurFailure : kExitNoResult;
  const auto usage = strf("see `rankwatch {}--help`", is_run ? "run " : "");
  const bool has_job = is_run || (words.size() > 1 && words[0] == "shape" && words[1] == "sweep");
  const auto dashes = has_job ? std::find(words.begin(), words.end(), "--") : words.end();
  try {
    Strings names;
    for (const auto* command : std::as_const(app).get_subcommands({})) names.push_back(command->get_name());
    if (!words.empty() && !words.front().starts_with('-') && std::count(names.begin(), names.end(), words.front()) == 0)
      throw Error{strf("there is no command '{}'{}", printable(words.front()), did_you_mean(words.front(), names)),
                  usage + "; to watch a program, write `rankwatch watch -- PROGRAM`"};
    app.parse(Strings{std::make_reverse_iterator(dashes), words.rend()});
    if (app.get_subcommands().empty()) throw Error{"a command is missing, such as run, status or report", usage};
    if (attach_command->parsed()) {
      settle_busy_timeout(attach.policy, busy_timeout);
      attach.watch_for = std::max(attach.policy.hang_timeout, busy_timeout.value_or(0s)) + 5s;
      return attach;
    }
    if (run.verb == Verb::shape_apply && run.shapes.empty())
      throw Error{"the limit is missing", "write `rankwatch shape apply -H n1,n2 200mbit`, say"};
    if (run.verb == Verb::shape_sweep && run.rates.empty()) throw Error{"--rates names no rate"};
    if (!has_job && run.verb == Verb::run) return look;
    if (!has_job) return run;

    run.command = (is_run ? run_command : sweep_command)->remaining();
    if (!run.command.empty() && run.command.front().starts_with('-'))
      throw Error{
          no_such_option(*(is_run ? run_command : sweep_command), run.command.front()),
          values_of_srun(run.command.front())
              ? usage + "; `rankwatch srun OPTIONS COMMAND` takes srun's options, and runs COMMAND under `watch`"
              : usage};
    run.command.insert(run.command.end(), dashes + (run.command.empty() && dashes != words.end() ? 1 : 0), words.end());
    if (run.command.empty() && !run.dry_run && !run.job_file)
      throw Error{"the job's command is missing", "put it after --, as in `rankwatch run -N 2 -- python train.py`"};
    apply_defaults(*(is_run ? run_command : sweep_command), DefaultsFor::run, run, busy_timeout);
    settle_busy_timeout(run.policy, busy_timeout);
    return run;
  } catch (const CLI::Success& done) {
    return Answered{app.exit(done)};
  } catch (const CLI::ExtrasError& error) {
    const CLI::App* command = &app;
    while (!command->get_subcommands().empty()) command = command->get_subcommands().front();
    const auto extras = app.remaining(true);
    const bool is_option = !extras.empty() && extras.front().starts_with("--") && extras.front() != "--";
    print_error(Error{is_option ? no_such_option(*command, extras.front()) : error.what(), usage});
  } catch (const CLI::Error& error) {
    print_error(Error{error.what(), usage});
  } catch (const Error& error) {
    print_error(error);
  }
  return Answered{failure};
}

}  // namespace rankwatch
