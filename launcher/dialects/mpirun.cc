#include <algorithm>
#include <array>

#include "common/base/error.h"
#include "common/base/strf.h"
#include "launcher/dialects/dialects.h"
#include "launcher/dialects/mpi_mapper.h"
#include "launcher/hosts/host_list.h"

namespace rankwatch {
namespace {

constexpr auto kTagged = "each line always has its rank's tag";
constexpr auto kUnbound = "rankwatch binds no rank to processors";
constexpr auto kUnboundByPals =
    "rankwatch binds no rank to processors; `mpiexec OPTIONS rankwatch watch -- PROGRAM` keeps that";
constexpr auto kOwnStarter = "rankwatch starts its own agents";
constexpr auto kMpirunFlags = std::to_array<Flag>({
    {"np n c", 1},
    {"N npernode", 1},
    {"ppn", 1},
    {"pernode"},
    {"npersocket", 1},
    {"rank-by", 1},
    {"host H", 1},
    {"hosts", 1},
    {"hostfile machinefile default-hostfile", 1},
    {"f", 1},
    {"x", 1},
    {"genv", kNameAndValue},
    {"env", kNameAndValue},
    {"genvlist envlist", 1},
    {"genvall envall"},
    {"genvnone envnone"},
    {"mca gmca omca", 2},
    {"pmixmca", 2},
    {"prtemca", 2},
    {"wdir wd", 1},
    {"oversubscribe"},
    {"nooversubscribe"},
    {"map-by", 1},
    {"bynode"},
    {"byslot"},
    {"bind-to", 1},
    {"stdin", 1},
    {"tag-output", 0, Use::noted, kTagged},
    {"l prepend-rank", 0, Use::noted, kTagged},
    {"timestamp-output", 0, Use::noted, kTagged},
    {"allow-run-as-root", 0, Use::noted, "root needs no leave"},
    {"report-bindings", 0, Use::noted, kUnbound},
    {"use-hwthread-cpus", 0, Use::noted, kUnbound},
    {"cpu-bind", 1, Use::noted, kUnboundByPals},
    {"depth d", 1, Use::noted, kUnboundByPals},
    {"display-map display-allocation", 0, Use::noted, "--dry-run shows the plan"},
    {"display", 1, Use::noted, "--dry-run shows the plan"},
    {"output", 1, Use::noted, "each line always has its rank's tag, and is kept in the run directory"},
    {"q quiet", 0, Use::noted, "rankwatch says little"},
    {"verbose v"},
    {"output-filename outfile-pattern errfile-pattern", 1, Use::noted,
     "each rank's output is kept in the run directory"},
    {"merge-stderr-to-stdout", 0, Use::noted, "add 2>&1 to the command instead"},
    {"prefix", 1, Use::noted, "PATH and LD_LIBRARY_PATH are forwarded instead"},
    {"launcher bootstrap launcher-exec bootstrap-exec", 1, Use::noted, kOwnStarter},
    {"iface", 1, Use::noted, kOwnStarter},
    {"rankfile rf cpu-set cpu-list", 1, Use::refused, kUnbound},
    {"app configfile", 1, Use::refused, "write the programs on the command line, apart by colons, or use `run --job`"},
    {"timeout", 1, Use::refused, "put timeout(1) in front, or use --hang-timeout"},
    {"tune am", 1, Use::refused, "give its settings with --mca and -x"},
});

// Open MPI's mpirun and MPICH's hydra place ranks differently. Flags that only hydra has tell them apart.
bool is_for_hydra(const CommandLine& line) {
  return std::any_of(line.flags.begin(), line.flags.end(), [](const Given& given) {
    return is_one_of(given.name, {"f", "ppn", "hosts", "genv", "env", "genvlist", "genvall", "genvnone"});
  });
}

// One of Open MPI's parameters, from the line or else from the environment. Version 5 has renamed some.
std::string parameter_of(const CommandLine& line, Words names) {
  for (const auto& [flag, values] : line.flags) {
    if (flag.ends_with("mca") && is_one_of(values[0], names)) return values[1];
  }
  for (const auto name : names) {
    for (const auto* prefix : {"OMPI_MCA_", "PRTE_MCA_"}) {
      if (auto value = own_variable(strf("{}{}", prefix, name).c_str()); !value.empty()) return value;
    }
  }
  return {};
}

bool is_read_by_us(const std::string& parameter) {
  return is_one_of(parameter, {"plm_rsh_args", "plm_ssh_args", "orte_default_hostfile", "prte_default_hostfile",
                               "orte_set_default_slots", "prte_set_default_slots"});
}

std::string first_variable_of(std::initializer_list<const char*> names) {
  for (const auto* name : names) {
    if (auto value = own_variable(name); !value.empty()) return value;
  }
  return {};
}

// The launcher would put these on ssh's command line.
void add_ssh_arguments(SshOptions& ssh, CommandLine& line, bool is_hydra) {
  static const std::map<std::string, std::string> keywords{
      {"-p", "Port="}, {"-l", "User="}, {"-i", "IdentityFile="}, {"-J", "ProxyJump="}, {"-o", ""}};
  const auto words = split(is_hydra ? first_variable_of({"HYDRA_LAUNCHER_EXTRA_ARGS", "HYDRA_LAUNCH_EXTRA_ARGS",
                                                         "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS"})
                                    : parameter_of(line, {"plm_rsh_args", "plm_ssh_args"}),
                           " \t");
  for (auto word = words.begin(); word != words.end(); ++word) {
    const auto option = word->substr(0, 2);
    if ((option != "-F" && !keywords.contains(option)) || (word->size() == 2 && word + 1 == words.end())) {
      line.note(strf("ssh's argument {} has no effect", printable(*word)));
      continue;
    }
    const auto value = word->size() > 2 ? word->substr(2) : *++word;
    if (option != "-F") ssh.settings.push_back(keywords.at(option) + value);
    if (option == "-F" && ssh.config_file.empty()) ssh.config_file = value;
  }
}

void add_settings(Strings& variables, CommandLine& line) {
  for (const auto& [name, values] : std::vector{line.flags}) {
    for (const auto& wanted : name == "x" ? values : name == "genvlist" ? split(values[0], ",") : Strings{}) {
      if (contains(wanted, "=") || own_environment().contains(wanted)) {
        variables.push_back(wanted);
      } else {
        line.note(strf("-x {} has no effect: that variable is not set", printable(wanted)));
      }
    }
    if (name == "genv" || name == "env") variables.push_back(values[0] + "=" + values[1]);
    if (!name.ends_with("mca") || is_read_by_us(values[0])) continue;
    if (name == "prtemca" || starts_with_any(values[0], {"plm", "orte_", "oob", "routed", "ras", "rmaps", "prte_"})) {
      line.note(strf("--mca {} has no effect: {}", printable(values[0]), kOwnStarter));
    } else {
      variables.push_back(strf("{}_MCA_{}={}", name == "pmixmca" ? "PMIX" : "OMPI", values[0], values[1]));
    }
  }
}

// Hydra passes everything on, which would give every node this one's name and session.
void add_all_variables(Strings& variables) {
  for (const auto& [name, value] : own_environment()) {
    if (!starts_with_any(name, {"SSH_", "SLURM", "XDG_", "BASH_FUNC_", "RANKWATCH_"}) &&
        !is_one_of(name, {"HOSTNAME", "DISPLAY", "TMPDIR", "PWD", "OLDPWD", "SHLVL", "_", "CUDA_VISIBLE_DEVICES"}))
      variables.insert(variables.begin(), name);
  }
}

// Kubeflow's MPIJob names its hosts by one of these two.
std::string host_file_of_hydra() { return first_variable_of({"HYDRA_HOST_FILE", "I_MPI_HYDRA_HOST_FILE"}); }
std::string host_file_of_open_mpi(const CommandLine& line) {
  return parameter_of(line, {"orte_default_hostfile", "prte_default_hostfile"});
}

// Hydra's variable comes before a scheduler's hosts, and Open MPI's parameter after them.
HostPool hosts_of(const CommandLine& line, const CommandLine& first, bool is_hydra, RunArguments& run) {
  const auto stated = parse_number<int>(parameter_of(first, {"orte_set_default_slots", "prte_set_default_slots"}));
  const auto default_slots = is_hydra ? std::optional{1} : stated > 0 ? stated : std::nullopt;
  const auto pool_of = [&](const std::string& file) {
    return HostPool{read_host_file(file, &run.ssh.ports), default_slots};
  };
  for (const auto* source : {&line, &first}) {
    Strings lists;
    for (const auto& given : source->flags) {
      if (given.name == "host" || given.name == "hosts") lists.push_back(given.values[0]);
    }
    if (!lists.empty()) return {parse_host_list(join(lists, ","))};
    if (const auto file = source->has("f") ? source->value_of("f") : source->value_of("hostfile"))
      return pool_of(*file);
  }
  if (const auto file = host_file_of_hydra(); is_hydra && !file.empty()) return pool_of(file);
  if (auto hosts = slurm_hosts(own_environment()); !hosts.empty()) {
    run.has_slurm_hosts = true;
    return {std::move(hosts), default_slots};
  }
  // These files have a line for each slot. With one host, that is this machine.
  if (const auto file = first_variable_of({"PBS_NODEFILE", "LSB_DJOB_HOSTFILE"}); !file.empty()) {
    if (auto hosts = read_host_file(file); hosts.size() > 1) return {std::move(hosts)};
  }
  if (const auto file = host_file_of_open_mpi(first); !is_hydra && !file.empty()) return pool_of(file);
  return {std::vector<Host>{{.host = "localhost"}}, default_slots};
}

bool acts_as_hydra(const std::vector<CommandLine>& programs, const std::string& launcher) {
  return std::any_of(programs.begin(), programs.end(), is_for_hydra) || launcher.ends_with(".hydra") ||
         launcher.ends_with(".mpich") ||
         (!host_file_of_hydra().empty() && host_file_of_open_mpi(programs.front()).empty() &&
          !launcher.ends_with(".openmpi"));
}

}  // namespace

std::span<const Flag> mpirun_flags() { return kMpirunFlags; }

RunArguments from_mpirun(const Translator& translator) {
  std::vector<CommandLine> programs;
  Strings ours;
  for (auto rest = translator.spelling.words; programs.empty() || !rest.empty();) {
    auto& line =
        programs.emplace_back(read_command_line(rest, {"mpirun", kMpirunFlags, false, translator.values_of_ours}));
    const auto colon = std::find(line.rest.begin(), line.rest.end(), ":");
    rest.assign(colon + (colon != line.rest.end() ? 1 : 0), line.rest.end());
    line.rest.erase(colon, line.rest.end());
    if (!line.refusal.empty()) throw Error{line.refusal, how_to_watch("mpirun")};
    if (line.rest.empty()) throw Error{"the program is missing", "write `rankwatch mpirun -np 4 ./program`, say"};
    ours.insert(ours.end(), line.ours.begin(), line.ours.end());
    if (line.has("verbose")) ours.emplace_back("--verbose");
  }
  auto run = translator.read_ours(ours);
  auto& first = programs.front();
  run.dialect = Dialect::mpirun;
  run.command = first.rest;
  if (first.value_of("stdin").value_or("0") != "0")
    first.note("--stdin has no effect: the standard input goes to rank 0");
  const bool is_hydra = acts_as_hydra(programs, translator.spelling.launcher);
  MpiMapper mapper{first, is_hydra};
  if (!first.refusal.empty()) throw Error{first.refusal, how_to_watch("mpirun")};
  add_ssh_arguments(run.ssh, first, is_hydra);
  for (auto& line : programs) {
    Strings variables;
    add_settings(variables, line);
    auto& spec = run.layout.roles.emplace_back(
        RoleSpec{.role = {.command = line.rest},
                 .directory = line.value_of("wdir").value_or(first.value_of("wdir").value_or(""))});
    // The first program's settings are for all, except those of hydra's -env.
    for (const auto& variable : variables) {
      const auto name = variable.substr(0, variable.find('='));
      const auto is_own = [&](const Given& given) { return given.name == "env" && given.values[0] == name; };
      if (&line == &first && std::none_of(line.flags.begin(), line.flags.end(), is_own)) {
        run.variables.push_back(variable);
      } else {
        spec.variables[name] = name == variable ? own_variable(name.c_str()) : variable.substr(name.size() + 1);
      }
    }
    mapper.place(run.layout, hosts_of(line, first, is_hydra, run), line.number_of("np", 1));
    for (const auto& note : Strings{line.notes}) first.note(note);
  }
  if (is_hydra && !first.has("genvnone") && !first.has("genvlist")) add_all_variables(run.variables);
  run.notes = first.notes;
  return run;
}

}  // namespace rankwatch
