#include "launcher/defaults/defaults.h"

#include <algorithm>
#include <set>

#include "common/base/json.h"
#include "launcher/cli/options.h"
#include "launcher/cli/printing.h"
#include "launcher/defaults/settings.h"
#include "launcher/guest/watch_arguments.h"
#include "launcher/output/debug_log.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostWarnings = 10;
constexpr auto kDefaultsHint = "mend it, or leave all defaults out with --no-defaults";

// A project's file comes with a checkout, so it gets only options that name no command, path, host or variable.
// A new option is closed to it until it is listed here.
bool is_open_to_projects(std::string_view name) {
  return is_one_of(
      name, {"busy-timeout", "check", "expect-wait", "grace", "hang-timeout", "master-port", "max-restarts", "max-size",
             "mpi", "no-preload", "no-variables", "node-timeout", "on-hang", "ranks-per-node", "verbose"});
}

// These describe one job, or change what the command prints and when it returns.
bool takes_no_default(std::string_view name) {
  return is_one_of(name, {"detach", "dry-run", "format", "help", "job", "keep-running", "no-defaults", "nsys", "rates",
                          "shape", "spares"});
}

// These differ from job to job, but a pod's or a batch script's variables do too.
bool is_only_for_variables(std::string_view name) { return is_one_of(name, {"head", "node-rank", "nodes", "out"}); }

bool adds_up(std::string_view name) { return is_one_of(name, {"expect-wait", "identity", "ssh-option", "x"}); }

// A job has either -H or --hostfile, so one replaces the other.
std::string subject_of(const std::string& name) { return name == "hostfile" ? "hosts" : name; }

std::string with_dashes(const std::string& name) { return (name.size() == 1 ? "-" : "--") + name; }

bool is_flag(const CLI::Option& option) { return option.get_items_expected_max() == 0; }

bool is_yes(const std::string& value) {
  if (is_one_of(lower_case(value), {"true", "yes", "on", "1"})) return true;
  if (is_one_of(lower_case(value), {"false", "no", "off", "0"})) return false;
  throw Error{strf("'{}' is neither true nor false", shortened(value, 60))};
}

// No shell has expanded a path in a file, and the working directory is not the file's.
std::string value_for(const CLI::Option& option, const Setting& setting) {
  if (is_flag(option)) return is_yes(setting.value.value_or("true")) ? "true" : "false";
  if (!setting.value) throw Error{strf("{} lacks its value", with_dashes(setting.name))};
  const auto& value = *setting.value;
  const auto type = option.get_type_name();
  if (type == "T" || contains(type, "|")) return lower_case(value);
  if (!is_one_of(type, {"FILE", "DIR"}) || value.starts_with('/') || value == "none") return value;
  if (value.starts_with("~/")) return own_variable("HOME") + value.substr(1);
  return setting.folder.empty() ? value : setting.folder + "/" + value;
}

// The address of a chat's webhook is its secret, and --notify is where it is written.
std::string shown_value(const std::string& name, const std::string& value) {
  const auto equals = value.find('=');
  if (name == "notify") return "(not shown)";
  if (is_one_of(name, {"x", "ssh-option"}) && equals != std::string::npos &&
      looks_secret(name == "x" ? value.substr(0, equals) : "", value.substr(equals + 1)))
    return value.substr(0, equals) + "=(not shown)";
  return value;
}

class DefaultsReader {
 public:
  DefaultsReader(CLI::App& command, DefaultsFor use, RunArguments& run, std::optional<Millis>& busy_timeout)
      : command_{command}, use_{use}, run_{run}, busy_timeout_{busy_timeout} {
    settled_.insert(run.given_by_launcher.begin(), run.given_by_launcher.end());
    for (const auto* option : command.get_options()) {
      const auto& name = option->get_single_name();
      if (!takes_no_default(name)) names_.push_back(name);
      if (option->count() > 0 && !adds_up(name)) settled_.insert(subject_of(name));
    }
    if (run.via) settled_.insert("via");
    for (const auto& setting : run.ssh.settings) {
      if (starts_with_any(lower_case(setting), {"port=", "port "})) settled_.insert("ssh-port");
    }
    if (!run.ssh.config_file.empty()) settled_.insert("ssh-config");
    // Another launcher's line, or a job file, says by itself where the ranks go. So does a scheduler.
    if (use == DefaultsFor::spelling || run.job_file) settled_.insert({"hosts", "ranks-per-node"});
    if (use == DefaultsFor::spelling) settled_.insert("master-port");
    if (!own_variable("SLURM_JOB_ID").empty() || !own_variable("PBS_NODEFILE").empty()) settled_.insert("hosts");
  }

  void apply_all() {
    const auto settings = read_settings(names_);
    for (const auto& problem : settings.problems) complain(problem);
    // The strongest comes first, and settles its option.
    for (auto setting = settings.all.rbegin(); setting != settings.all.rend(); ++setting) {
      try {
        apply(*setting);
      } catch (const Error& error) {
        complain(strf("{}: {}", setting->origin, error.what()));
      }
    }
    std::reverse(run_.defaults.begin(), run_.defaults.end());
  }

 private:
  void warn(const std::string& text) {
    if (++warnings_ <= kMostWarnings) print_message("warning: " + shortened(text, 400));
  }

  void complain(const std::string& problem) {
    if (use_ != DefaultsFor::watch) throw Error{shortened(problem, 400), kDefaultsHint};
    warn(problem + "; it is left out");
  }

  // A name that no command knows is only a warning, since a site's file may serve several releases.
  void warn_unless_known(const Setting& setting) {
    const auto invocation = own_invocation();
    const auto name = with_dashes(shortened(setting.name, 60));
    if (!invocation.values_of_run(name) && !invocation.values_of_watch(name))
      warn(strf("{}: {}", setting.origin, no_such_option(command_, name)));
  }

  // Empty if it may.
  static std::string why_it_may_not_set(const Setting& setting, const std::string& name) {
    if (takes_no_default(name)) return "it takes no default";
    if (is_only_for_variables(name) && setting.source != SettingSource::variable)
      return "it differs from job to job, so no file may set it";
    if (setting.source == SettingSource::project && !is_open_to_projects(name))
      return "a project's file may not set it";
    return {};
  }

  [[nodiscard]] bool is_of_no_use(const std::string& name, const std::string& value) const {
    // Only its own command line lets a guest end the job.
    if (name == "on-hang") return use_ == DefaultsFor::watch;
    // On a command line it is an error to forward a variable that is not set.
    return name == "x" && !contains_any(value, {"=", "*", "?", "[", " "}) && !own_environment().contains(value);
  }

  void apply(const Setting& setting) {
    // Names are in lower case by now, and the short options -H and -N are not.
    auto* option = command_.get_option_no_throw(setting.name == "h"   ? "-H"
                                                : setting.name == "n" ? "-N"
                                                                      : with_dashes(setting.name));
    if (option == nullptr) return warn_unless_known(setting);
    const auto name = option->get_single_name();
    if (const auto why = why_it_may_not_set(setting, name); !why.empty())
      return warn(strf("{}: {} is left out: {}", setting.origin, with_dashes(name), why));
    if (settled_.contains(subject_of(name)) || is_of_no_use(name, setting.value.value_or(""))) return;
    const bool cancels = setting.value == "";
    const auto value = cancels ? "" : value_for(*option, setting);
    if (!cancels && (!is_flag(*option) || value == "true")) take(*option, value);
    if (cancels || !adds_up(name)) settled_.insert(subject_of(name));
    run_.defaults.push_back({with_dashes(name), cancels ? "" : shown_value(name, value), setting.origin});
  }

  void take(CLI::Option& option, const std::string& value) {
    const auto before = std::pair{run_.policy, busy_timeout_};
    try {
      option.clear();
      option.add_result(value);
      option.run_callback();
    } catch (const Error&) {
      std::tie(run_.policy, busy_timeout_) = before;  // an option may store a value before it checks it
      throw;
    }
    // Of two -x for one variable the later wins, and this one is weaker than all that have been taken.
    auto& variables = run_.variables;
    if (option.get_single_name() == "x") std::rotate(variables.begin(), variables.end() - 1, variables.end());
  }

  CLI::App& command_;
  DefaultsFor use_;
  RunArguments& run_;
  std::optional<Millis>& busy_timeout_;
  Strings names_;                  // of the options that may have a variable
  std::set<std::string> settled_;  // no weaker setting counts for these
  std::size_t warnings_ = 0;
};

// Without restarts, the nearest thing to a default of `--on-hang restart` is to end the job.
void settle_restart_on_hang(RunArguments& run) {
  if (run.policy.on_hang != OnHang::restart || run.policy.max_restarts > 0) return;
  for (auto& applied : run.defaults) {
    if (applied.option != "--on-hang") continue;
    run.policy.on_hang = OnHang::kill;
    applied.value = "kill";
  }
}

}  // namespace

void apply_defaults(CLI::App& command, DefaultsFor use, RunArguments& run, std::optional<Millis>& busy_timeout) {
  if (command.count("--no-defaults") > 0) return;
  DefaultsReader{command, use, run, busy_timeout}.apply_all();
  settle_restart_on_hang(run);
  for (const auto& line : split(text_of_defaults(run.defaults, "default: "), "\n")) write_debug_line(line);
}

std::string text_of_defaults(const std::vector<AppliedDefault>& defaults, std::string_view prefix) {
  std::string text;
  for (const auto& [option, value, origin] : defaults)
    text += strf("{}{} {}, from {}\n", prefix, option, value.empty() ? "(none)" : one_line(value), one_line(origin));
  return text;
}

std::string json_with_defaults(const std::string& plan, const std::vector<AppliedDefault>& defaults) {
  auto whole = nlohmann::ordered_json::parse(plan);
  auto& list = whole["defaults"] = nlohmann::ordered_json::array();
  for (const auto& [option, value, origin] : defaults)
    list.push_back({{"option", option}, {"value", value}, {"from", origin}});
  return json::text_of(whole, 2) + "\n";
}

std::vector<AppliedDefault> defaults_of_watch_in(const Strings& command) {
  const Strings watch{own_invocation().program, "watch"};
  const auto start = std::search(command.begin(), command.end(), watch.begin(), watch.end());
  if (start == command.end()) return {};
  const auto parsed = parse_watch_arguments({start + 2, command.end()});
  const auto* arguments = std::get_if<WatchArguments>(&parsed);
  return arguments != nullptr ? arguments->run.defaults : std::vector<AppliedDefault>{};
}

}  // namespace rankwatch
