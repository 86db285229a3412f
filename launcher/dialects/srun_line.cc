#include "launcher/dialects/srun_line.h"

#include <unistd.h>

#include <algorithm>

#include "common/base/files.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

// From srun(1) and pyxis. An optional value is always part of its option's word, as in -K1, so it counts as none.
constexpr std::string_view kLettersAlone = "EhHlOQsuvVXZ";
constexpr std::string_view kLettersWithOptionalValue = "IkK";
constexpr std::string_view kLettersWithValue = "AbBcCdDeFGiJLmMnNopqrStTwWx";
constexpr std::string_view kNamesAlone =
    "async bcast compress consolidate-segments contiguous disable-status exact exclusive external-launcher help hold "
    "immediate interactive kill-on-bad-exit label multi-prog nice no-allocate no-kill oom-kill-step overcommit overlap "
    "oversubscribe parsable preserve-env propagate pty quiet quit-on-interrupt reboot resv-ports send-libs spread-job "
    "spread-segments stepmgr test-only unbuffered usage use-min-nodes verbose version wait-for-children whole x11 "
    "container-entrypoint container-entrypoint-log container-mount-home container-readonly container-remap-root "
    "container-writable no-container-entrypoint no-container-mount-home no-container-remap-root";
constexpr std::string_view kNamesWithValue =
    "accel-bind account acctg-freq bb bbf bcast-exclude begin chdir cluster cluster-constraint clusters comment "
    "constraint container container-id core-spec cores-per-socket cpu-bind cpu_bind cpu-freq cpus-per-gpu "
    "cpus-per-task deadline delay-boot dependency distribution epilog error exclude export extra extra-node-info gid "
    "gpu-bind gpu-freq gpus gpus-per-node gpus-per-socket gpus-per-task gres gres-flags het-group hint input job-name "
    "jobid licenses mail-type mail-user mcs-label mem mem-bind mem-per-cpu mem-per-gpu mincpus mpi msg-timeout network "
    "nodefile nodelist nodes ntasks ntasks-per-core ntasks-per-gpu ntasks-per-node ntasks-per-socket open-mode output "
    "pack-group partition power prefer priority profile prolog qos relative reservation segment signal slurmd-debug "
    "sockets-per-node switches task-epilog task-prolog tasks-per-node thread-spec threads threads-per-core time "
    "time-min tmp tres-bind tres-per-task uid wait wckey "
    "container-env container-image container-mounts container-name container-save container-workdir";

// Not the prefix's own path, which may be /usr or /opt/conda, and would then hide the image's.
constexpr auto kPrefixInContainer = "/opt/rankwatch-from-host";

// An image may lack the libraries that rankwatch needs. The job must then run all the same.
constexpr auto kInContainer =
    R"(for program in {}; do "$program" --version </dev/null >/dev/null 2>&1 && exec "$program" {} "$@"; done; )"
    R"([ "${{SLURM_LOCALID:-0}}" != 0 ] || )"
    R"(echo "rankwatch: warning: rankwatch cannot start in this container, so the command runs unwatched" >&2; )"
    R"(unset RANKWATCH_SECRET; exec "$@")";

// One part of a heterogeneous job, or the whole of any other.
struct Component {
  Strings options;
  Strings command;

  // The place of the last use of a long option, written out in full.
  [[nodiscard]] std::optional<std::size_t> find(const std::string& name) const {
    for (auto at = options.size(); at-- > 0;) {
      if (options[at] == name || options[at].starts_with(name + "=")) return at;
    }
    return std::nullopt;
  }
};

std::optional<int> values_of_long_option(const std::string& name) {
  const auto alone = split(kNamesAlone, " ");
  const auto with_value = split(kNamesWithValue, " ");
  if (std::count(alone.begin(), alone.end(), name) > 0) return 0;
  if (std::count(with_value.begin(), with_value.end(), name) > 0) return 1;
  // A name may be shortened. srun refuses one that is ambiguous.
  const auto begins_so = [&](const std::string& whole) { return whole.starts_with(name); };
  if (std::any_of(with_value.begin(), with_value.end(), begins_so)) return 1;
  return std::any_of(alone.begin(), alone.end(), begins_so) ? std::optional{0} : std::nullopt;
}

std::vector<Component> components_of(const Strings& line, const std::string& search_path) {
  std::vector<Component> components;
  for (auto word = line.begin(); word != line.end();) {
    const auto first = ++word;
    while (word != line.end() && word->starts_with('-')) {
      const auto& option = *word++;
      if (option == "--" || word == line.end()) break;
      // A site's plugin adds options of its own. What follows one is its value, unless it is an option or a program.
      const auto seems_a_value = [&] {
        return !contains(option, "=") && !word->starts_with('-') && *word != ":" &&
               ::access(find_program(*word, search_path).c_str(), X_OK) != 0;
      };
      const auto values = values_of_srun(option);
      if (values ? *values > 0 : seems_a_value()) ++word;
    }
    const auto end = std::find(word, line.end(), ":");
    components.push_back({{first, word}, {word, end}});
    word = end;
  }
  return components;
}

// The nodes are told only the last value of a plugin's option, so ours must join the user's.
void add_mount(Component& component, const std::string& mount, const Environment& environment) {
  auto& options = component.options;
  if (const auto at = component.find("--container-mounts")) {
    options[std::min(contains(options[*at], "=") ? *at : *at + 1, options.size() - 1)] += "," + mount;
    return;
  }
  const auto others = variable_of(environment, "PYXIS_CONTAINER_MOUNTS");
  options.insert(options.begin(), "--container-mounts=" + (others.empty() ? mount : others + "," + mount));
}

Strings watch_in_container(const Strings& watch) {
  const auto mounted = strf("{}/bin/{}", kPrefixInContainer, base_name(watch.front()));
  return {"/bin/sh", "-c",
          strf(kInContainer, shell_line({mounted, watch.front()}), shell_line({watch.begin() + 1, watch.end()})), "sh"};
}

}  // namespace

std::optional<int> values_of_srun(const std::string& word) {
  if (word.starts_with("--")) {
    const auto name = word.substr(2, word.find('=') - 2);
    const auto values = name.empty() ? std::nullopt : values_of_long_option(name);
    return values && contains(word, "=") ? 0 : values;
  }
  for (std::size_t at = 1; at < word.size(); ++at) {
    const auto letter = word.substr(at, 1);
    if (contains(kLettersWithValue, letter)) return at + 1 == word.size() ? 1 : 0;
    if (contains(kLettersWithOptionalValue, letter)) break;
    if (!contains(kLettersAlone, letter)) return std::nullopt;
  }
  return 0;
}

WatchedSrun watch_tasks(const Strings& line, const Strings& watch, const Environment& environment) {
  const auto search_path = variable_of(environment, "PATH");
  const auto folder = watch.front().substr(0, watch.front().rfind('/'));
  const auto prefix = folder.substr(0, folder.rfind('/'));
  const auto mount = strf("{}:{}:ro+nofail", prefix.empty() ? "/" : prefix, kPrefixInContainer);
  const bool has_pyxis_variable =
      environment.contains("PYXIS_CONTAINER_IMAGE") || environment.contains("PYXIS_CONTAINER_NAME");
  Strings whole{line.front()};
  for (auto& component : components_of(line, search_path)) {
    auto& command = component.command;
    if (component.find("--multi-prog"))
      return {line, "--multi-prog names its programs in a file; put `rankwatch watch --` before each of them there"};
    if (component.find("--bcast") && !command.empty())
      return {line, "--bcast would copy rankwatch in place of the program; copy the program with sbcast first"};
    const bool uses_pyxis =
        has_pyxis_variable || component.find("--container-image") || component.find("--container-name");
    // With "nofail", a node that lacks the prefix still starts the container.
    if (uses_pyxis) add_mount(component, mount, environment);
    if (!command.empty() && base_name(command.front()) != "rankwatch") {
      const bool is_in_container = uses_pyxis || component.find("--container");
      // Unlike a shell, srun also looks for a program in the working directory.
      if (!is_in_container && find_program(command.front(), search_path).empty() && file_exists(command.front()))
        command.front().insert(0, "./");
      const auto front = is_in_container ? watch_in_container(watch) : watch;
      command.insert(command.begin(), front.begin(), front.end());
    }
    if (whole.size() > 1) whole.emplace_back(":");
    whole.insert(whole.end(), component.options.begin(), component.options.end());
    whole.insert(whole.end(), command.begin(), command.end());
  }
  return {whole, {}};
}

}  // namespace rankwatch
