#include <algorithm>
#include <array>
#include <numeric>

#include "common/base/encodings.h"
#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/strf.h"
#include "launcher/dialects/dialects.h"
#include "launcher/hosts/host_list.h"

namespace rankwatch {
namespace {

constexpr auto kHasOwnStarter = "rankwatch starts its own agents";
constexpr auto kFixed = "a job does not grow or shrink; --max-restarts and --spares replace lost nodes";
constexpr auto kCoresUnbound = "rankwatch binds no rank to processors; `rankwatch watch -- deepspeed ...` keeps that";
constexpr auto kDeepSpeedFlags = std::to_array<Flag>({
    {"hostfile H", 1},
    {"include i", 1},
    {"exclude e", 1},
    {"num-nodes", 1},
    {"num-gpus num-accelerators", 1},
    {"master-port", 1},
    {"master-addr", 1},
    {"module"},
    {"no-python"},
    {"no-local-rank"},
    {"ssh-port", 1},
    {"force-multi"},
    {"no-ssh"},
    {"node-rank", 1},
    {"launcher", 1},
    {"launcher-args", 1, Use::noted, kHasOwnStarter},
    {"no-ssh-check", 0, Use::noted, kHasOwnStarter},
    {"enable-each-rank-log", 1, Use::noted, "each rank's output is kept in the run directory"},
    {"log-level", 1, Use::noted, "rankwatch says little"},
    {"quiet q", 0, Use::noted, "rankwatch says little"},
    {"bind-cores-to-rank", 0, Use::noted, kCoresUnbound},
    {"bind-core-list", 1, Use::noted, kCoresUnbound},
    {"save-pid", 0, Use::refused, "use --detach and `rankwatch stop`"},
    {"venv-script", 1, Use::refused, "activate the environment first: its paths are forwarded"},
    {"autotuning", 1, Use::refused, "run DeepSpeed's own launcher for that"},
    {"elastic-training", 0, Use::refused, kFixed},
    {"min-elastic-nodes max-elastic-nodes", 1, Use::refused, kFixed},
});

struct Resource {
  Host host;
  std::optional<std::vector<int>> gpus;  // nothing: all that it has
};

std::vector<int> first_gpus(int count) {
  std::vector<int> gpus(count);
  std::iota(gpus.begin(), gpus.end(), 0);
  return gpus;
}

// "n1@n2:0,2"
void filter(std::vector<Resource>& pool, const std::string& option, const std::string& text) {
  const bool includes = option == "--include";
  std::map<std::string, std::set<int>> named;  // DeepSpeed sorts each host's GPUs
  for (const auto& part : split(text, "@")) {
    const auto name = lower_case(part.substr(0, part.find(':')));
    const auto found =
        std::find_if(pool.begin(), pool.end(), [&](const Resource& one) { return one.host.name() == name; });
    if (found == pool.end()) throw Error{strf("{}: {} is not in the host file", option, printable(name))};
    auto& listed = named[name];
    for (const auto& word : contains(part, ":") ? split(part.substr(part.find(':') + 1), ",") : Strings{}) {
      const auto gpu = parse_number<int>(word);
      if (gpu < 0 || (found->host.slots && gpu >= found->host.slots))
        throw Error{strf("{}: {} has no slot {}", option, name, printable(word))};
      listed.insert(*gpu);
    }
    if (includes && !listed.empty()) found->gpus.emplace(listed.begin(), listed.end());
    if (includes) continue;
    if (!found->gpus && !listed.empty()) throw Error{"--exclude needs a host file with slots", "use --include"};
    if (!found->gpus) found->gpus.emplace();
    std::erase_if(*found->gpus, [&](int gpu) { return listed.empty() || listed.contains(gpu); });
  }
  std::erase_if(pool, [&](const Resource& one) {
    return includes ? !named.contains(one.host.name()) : one.gpus && one.gpus->empty();
  });
  if (pool.empty()) throw Error{option + " leaves no slot"};
}

std::vector<Resource> resources_of(CommandLine& line, SshPorts& ports) {
  const auto file = line.value_of("hostfile").value_or("/job/hostfile");
  std::vector<Resource> pool;
  if (line.has("hostfile") && !file_exists(file))
    line.note(
        strf("there is no host file {}, so the job runs on this machine alone, as under DeepSpeed", printable(file)));
  for (const auto& host : file_exists(file) ? read_host_file(file, &ports) : std::vector<Host>{{"localhost"}})
    pool.push_back({host, host.slots ? std::optional{first_gpus(*host.slots)} : std::nullopt});
  const auto nodes = line.number_of("num-nodes", -1).value_or(-1);
  const auto gpus = line.number_of("num-gpus", -1, 65536).value_or(-1);
  if ((line.has("include") ? 1 : 0) + (line.has("exclude") ? 1 : 0) + (nodes >= 0 || gpus >= 0 ? 1 : 0) > 1)
    throw Error{"--include, --exclude, and --num_nodes or --num_gpus exclude one another"};
  if (nodes > std::ssize(pool))
    throw Error{strf("--num_nodes {} is more than the {} that there are", nodes, counted(pool.size(), "host")),
                "name a --hostfile"};
  if (nodes > 0) pool.resize(nodes);
  for (auto& resource : pool) resource.gpus = gpus > 0 ? first_gpus(gpus) : resource.gpus;
  for (const std::string name : {"include", "exclude"}) {
    if (const auto text = line.value_of(name); text && !text->empty()) filter(pool, "--" + name, *text);
  }
  return pool;
}

void add_environment_files(Strings& variables) {
  const auto name = own_variable("DS_ENV_FILE").empty() ? ".deepspeed_env" : own_variable("DS_ENV_FILE");
  for (const auto& path : name.starts_with('/') ? Strings{name} : Strings{own_variable("HOME") + "/" + name, name}) {
    for (const auto& line : split(as_utf8(read_file(path, 1 << 20).value_or("")), "\r\n")) {
      const auto text = trim(line);
      if (text.empty() || text.starts_with('#')) continue;
      if (!contains(text, "=")) throw Error{strf("{}: '{}' is not NAME=VALUE", path, shortened(printable(text), 80))};
      auto value = trim(text.substr(text.find('=') + 1));
      if (value.size() > 1 && value.front() == value.back() && (value.front() == '"' || value.front() == '\''))
        value = value.substr(1, value.size() - 2);
      variables.push_back(strf("{}={}", trim(text.substr(0, text.find('='))), value));
    }
  }
}

void choose_starter(RunArguments& run, CommandLine& line) {
  const auto launcher = lower_case(line.value_of("launcher").value_or("pdsh"));
  if (launcher == "slurm" && !run.via) run.via = Via::srun;
  if (!is_one_of(launcher, {"pdsh", "slurm"}))
    line.note(strf("--launcher {} has no effect: {}, by SSH", printable(launcher), kHasOwnStarter));
}

// Each node runs the same command with its own --node_rank, as under torchrun.
void join_without_ssh(RunArguments& run, const CommandLine& line) {
  const auto& nodes = run.layout.nodes;
  const auto own = line.number_of("node-rank", 0, static_cast<int>(nodes.size()) - 1);
  if (!own) throw Error{"--no_ssh needs --node_rank"};
  if (nodes.size() == 1) return;
  if (run.master_port == 0) run.master_port = 29500;
  const auto address = line.value_of("master-addr").value_or("");
  run.ranks_per_node = nodes[*own].slots;
  run.meeting = MeetingPlace{.host = address.empty() ? nodes.front().name() : address,
                             .port = run.master_port,
                             .nodes = static_cast<int>(nodes.size()),
                             .node_rank = own};
}

}  // namespace

std::span<const Flag> deepspeed_flags() { return kDeepSpeedFlags; }

RunArguments from_deepspeed(const Translator& translator) {
  auto line =
      read_command_line(translator.spelling.words, {"deepspeed", kDeepSpeedFlags, true, translator.values_of_ours});
  if (!line.refusal.empty()) throw Error{line.refusal, how_to_watch("deepspeed")};
  if (line.rest.empty()) throw Error{"the script is missing", "write `rankwatch deepspeed --num_gpus 2 train.py`, say"};
  if (line.has("module") && line.has("no-python")) throw Error{"--module and --no_python exclude each other"};
  auto run = translator.read_ours(line.ours);
  run.dialect = Dialect::deepspeed;
  if (!line.has("no-python")) run.command = {python_of(translator.spelling, own_variable("PATH")), "-u"};
  if (line.has("module")) run.command.emplace_back("-m");
  run.command.push_back(line.rest.front());
  if (!line.has("no-local-rank")) run.command.push_back(strf("--local_rank={}", kLocalRankMacro));
  run.command.insert(run.command.end(), line.rest.begin() + 1, line.rest.end());
  run.layout.roles = {{.role = {.command = run.command}}};
  auto pool = resources_of(line, run.ssh.ports);
  if (line.has("no-ssh") && pool.size() == 1) pool.front().host.host = "localhost";
  for (const auto& [host, gpus] : pool) {
    Strings numbers;
    for (const int gpu : gpus.value_or(std::vector<int>{})) numbers.push_back(std::to_string(gpu));
    run.layout.add(host, 0, gpus ? std::optional<int>{numbers.size()} : std::nullopt,
                   gpus ? Environment{{"CUDA_VISIBLE_DEVICES", join(numbers, ",")}} : Environment{});
  }
  Strings variables;
  // DeepSpeed does all this only where it goes through SSH.
  if ((run.layout.nodes.size() > 1 || line.has("force-multi")) && !line.has("no-ssh")) {
    choose_starter(run, line);
    variables.push_back("PYTHONPATH=" + join(split(working_directory() + ":" + own_variable("PYTHONPATH"), ":"), ":"));
    add_environment_files(variables);
  }
  if (const auto address = line.value_of("master-addr"); address && !address->empty())
    variables.push_back("MASTER_ADDR=" + *address);
  run.variables.insert(run.variables.begin(), variables.begin(), variables.end());
  run.master_port = line.number_of("master-port", 1, 65535).value_or(0);
  if (const auto port = line.number_of("ssh-port", 1, 65535)) run.ssh.settings.push_back(strf("Port={}", *port));
  if (line.has("no-ssh")) join_without_ssh(run, line);
  run.notes = line.notes;
  return run;
}

}  // namespace rankwatch
