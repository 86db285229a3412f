#include <algorithm>
#include <array>
#include <numeric>
#include <thread>

#include "common/base/error.h"
#include "common/base/strf.h"
#include "launcher/dialects/dialects.h"
#include "launcher/hosts/host_list.h"

namespace rankwatch {
namespace {

constexpr auto kTagged = "each line always has its rank's tag";
constexpr auto kUnbound = "rankwatch binds no rank to processors";
constexpr auto kOwnStarter = "rankwatch starts its own agents";
constexpr auto kMpirunFlags = std::to_array<Flag>({
    {"np n c", 1},
    {"N npernode", 1},
    {"ppn", 1},
    {"pernode"},
    {"host H", 1},
    {"hosts", 1},
    {"hostfile machinefile default-hostfile", 1},
    {"f", 1},
    {"x", 1},
    {"genv", 2},
    {"env", 2},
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
    {"display-map display-allocation", 0, Use::noted, "--dry-run shows the plan"},
    {"q quiet", 0, Use::noted, "rankwatch says little"},
    {"v verbose", 0, Use::noted, "the run directory has the details"},
    {"output-filename outfile-pattern errfile-pattern", 1, Use::noted,
     "each rank's output is kept in the run directory"},
    {"merge-stderr-to-stdout", 0, Use::noted, "add 2>&1 to the command instead"},
    {"prefix", 1, Use::noted, "PATH and LD_LIBRARY_PATH are forwarded instead"},
    {"launcher bootstrap launcher-exec bootstrap-exec", 1, Use::noted, kOwnStarter},
    {"iface", 1, Use::noted, kOwnStarter},
    {"rank-by", 1, Use::refused, "ranks are numbered as they are placed; see --map-by"},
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

void add_settings(Strings& variables, CommandLine& line, SshOptions& ssh) {
  for (const auto& [name, values] : std::vector{line.flags}) {
    for (const auto& wanted : name == "x" ? values : name == "genvlist" ? split(values[0], ",") : Strings{}) {
      if (contains(wanted, "=") || own_environment().contains(wanted)) {
        variables.push_back(wanted);
      } else {
        line.note(strf("-x {} has no effect: that variable is not set", printable(wanted)));
      }
    }
    if (name == "genv" || name == "env") variables.push_back(values[0] + "=" + values[1]);
    if (!name.ends_with("mca")) continue;
    const auto words = split(values[1], " ");
    if (is_one_of(values[0], {"plm_rsh_args", "plm_ssh_args"}) && words.size() == 2 && words[0] == "-p") {
      ssh.settings.push_back("Port=" + words[1]);
    } else if (name == "prtemca" ||
               starts_with_any(values[0], {"plm", "orte_", "oob", "routed", "ras", "rmaps", "prte_"})) {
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

class Mapper {
 public:
  Mapper(CommandLine& line, bool is_hydra) : is_hydra_{is_hydra} {
    per_node_ = line.has("pernode") ? 1 : line.number_of(line.has("ppn") ? "ppn" : "N", 1, 65536);
    const auto policy = split(lower_case(line.value_of("map-by").value_or("slot")), ":");
    may_overfill_ =
        is_hydra || line.has("oversubscribe") || std::count(policy.begin(), policy.end(), "oversubscribe") > 0;
    by_node_ = line.has("bynode") || (!policy.empty() && policy[0] == "node");
    if (policy.size() >= 3 && policy[0] == "ppr" && policy[2] == "node") {
      per_node_ = parse_number<int>(policy[1]);
      if (per_node_ < 1) throw Error{"--map-by ppr needs a number above zero"};
    } else if (!policy.empty() && !is_one_of(policy[0], {"slot", "node", "core", "hwthread", "socket", "package",
                                                         "numa", "oversubscribe"})) {
      throw Error{strf("--map-by {} cannot be honoured", printable(*line.value_of("map-by"))),
                  "use slot, node or ppr:N:node"};
    }
    if (line.value_of("bind-to").value_or("none") != "none" ||
        contains(lower_case(line.value_of("map-by").value_or("")), "pe="))
      line.note(strf("binding has no effect: {}", kUnbound));
  }

  void place(Layout& layout, std::vector<Host> hosts, std::optional<int> count, bool from_file) {
    const bool is_guess = std::any_of(hosts.begin(), hosts.end(), [](const Host& host) { return !host.slots; }) &&
                          from_file && !is_hydra_;
    // Open MPI gives a host without slots in a file as many as it has cores. This machine's stand in for those.
    for (auto& host : hosts)
      host.slots = per_node_ ? *per_node_
                             : host.slots.value_or(is_guess ? std::max(1U, std::thread::hardware_concurrency()) : 1);
    const auto room = [&](const Host& host) { return std::max(*host.slots - used_[host.host], 0); };
    const int free = std::accumulate(hosts.begin(), hosts.end(), 0,
                                     [&](int sum, const Host& host) { return std::min(sum + room(host), 1 << 24); });
    int left = count.value_or(free);
    if (left > free && !may_overfill_ && (!is_guess || per_node_))
      throw Error{strf("{} are asked for, and the hosts have {}", counted(left, "rank"), counted(free, "free slot")),
                  "add slots, as in -H n1:8, or --oversubscribe"};
    if (left == 0) throw Error{"no slot is left for a program"};
    const int role = static_cast<int>(layout.roles.size()) - 1;
    // Hydra goes round again; Open MPI gives every host its share of the excess at once.
    const auto excess = std::div(is_hydra_ || by_node_ ? 0 : std::max(left - free, 0), static_cast<int>(hosts.size()));
    while (left > 0) {
      const bool is_full = std::none_of(hosts.begin(), hosts.end(), room) && excess.quot + excess.rem == 0;
      for (int index = 0; index < std::ssize(hosts) && left > 0; ++index) {
        const auto& host = hosts[index];
        const int offered = (is_full ? *host.slots : room(host)) + excess.quot + (index < excess.rem ? 1 : 0);
        const int taken = std::min({left, offered, by_node_ ? 1 : offered});
        if (taken > 0) layout.add(host, role, taken);
        used_[host.host] += taken;
        left -= taken;
      }
    }
  }

 private:
  bool is_hydra_;
  bool may_overfill_ = false;
  bool by_node_ = false;
  std::optional<int> per_node_;
  std::map<std::string, int> used_;
};

// And whether they count as a file's.
std::pair<std::vector<Host>, bool> hosts_of(const CommandLine& line, const CommandLine& first, RunArguments& run) {
  for (const auto* source : {&line, &first}) {
    Strings lists;
    for (const auto& given : source->flags) {
      if (given.name == "host" || given.name == "hosts") lists.push_back(given.values[0]);
    }
    if (!lists.empty()) return {parse_host_list(join(lists, ",")), false};
    if (const auto file = source->has("f") ? source->value_of("f") : source->value_of("hostfile"))
      return {read_host_file(*file), true};
  }
  auto hosts = slurm_hosts(own_environment());
  run.has_slurm_hosts = !hosts.empty();
  return {hosts.empty() ? std::vector<Host>{{"localhost"}} : hosts, true};
}

}  // namespace

std::span<const Flag> mpirun_flags() { return kMpirunFlags; }

RunArguments from_mpirun(const Translator& translator) {
  std::vector<CommandLine> programs;
  Strings ours;
  for (auto rest = translator.words; programs.empty() || !rest.empty();) {
    auto& line =
        programs.emplace_back(read_command_line(rest, {"mpirun", kMpirunFlags, false, translator.values_of_ours}));
    const auto colon = std::find(line.rest.begin(), line.rest.end(), ":");
    rest.assign(colon + (colon != line.rest.end() ? 1 : 0), line.rest.end());
    line.rest.erase(colon, line.rest.end());
    if (line.rest.empty()) throw Error{"the program is missing", "write `rankwatch mpirun -np 4 ./program`, say"};
    ours.insert(ours.end(), line.ours.begin(), line.ours.end());
  }
  auto run = translator.read_ours(ours);
  auto& first = programs.front();
  run.dialect = Dialect::mpirun;
  run.command = first.rest;
  if (first.value_of("stdin").value_or("0") != "0")
    first.note("--stdin has no effect: the standard input goes to rank 0");
  const bool is_hydra = std::any_of(programs.begin(), programs.end(), is_for_hydra) ||
                        translator.launcher.ends_with(".hydra") || translator.launcher.ends_with(".mpich");
  Mapper mapper{first, is_hydra};
  for (auto& line : programs) {
    Strings variables;
    add_settings(variables, line, run.ssh);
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
    const auto [hosts, from_file] = hosts_of(line, first, run);
    mapper.place(run.layout, hosts, line.number_of("np", 1), from_file);
    for (const auto& note : Strings{line.notes}) first.note(note);
  }
  if (is_hydra && !first.has("genvnone") && !first.has("genvlist")) add_all_variables(run.variables);
  run.notes = first.notes;
  return run;
}

}  // namespace rankwatch
