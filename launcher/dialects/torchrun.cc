#include <algorithm>
#include <array>
#include <thread>

#include "common/base/error.h"
#include "common/base/strf.h"
#include "launcher/dialects/dialects.h"
#include "launcher/hosts/host_list.h"
#include "launcher/hosts/host_names.h"

namespace rankwatch {
namespace {

constexpr auto kLogs = "each rank's output is shown with its tag, and kept in the run directory";
constexpr auto kTorchrunFlags = std::to_array<Flag>({
    {"nnodes", 1},
    {"nproc-per-node", 1},
    {"node-rank", 1},
    {"master-addr", 1},
    {"master-port", 1},
    {"rdzv-endpoint", 1},
    {"rdzv-backend", 1},
    {"rdzv-id", 1},
    {"rdzv-conf", 1},
    {"standalone"},
    {"max-restarts", 1},
    {"role", 1},
    {"module m"},
    {"no-python"},
    {"run-path"},
    {"use-env"},
    {"shutdown-timeout", 1},
    {"log-dir", 1},
    {"redirects r", 1},
    {"tee t", 1},
    {"local-ranks-filter", 1},
    {"monitor-interval", 1, Use::noted, "an exit is heard of at once"},
    {"start-method", 1, Use::noted, "ranks are always new processes"},
    {"local-addr", 1, Use::noted, "rankwatch finds the addresses that the nodes can reach"},
    {"event-log-handler", 1, Use::noted, "events go to the run directory"},
    {"signals-to-handle", 1, Use::noted,
     "SIGTERM, SIGINT, SIGHUP and SIGQUIT end the job, and SIGUSR1 and SIGUSR2 are passed on"},
    {"log-line-prefix-template", 1, Use::noted, kLogs},
    {"logs-specs", 1, Use::noted, kLogs},
    {"duplicate-stdout-filters", 1, Use::noted, kLogs},
    {"duplicate-stderr-filters", 1, Use::noted, kLogs},
    {"numa-binding", 1, Use::refused, "rankwatch binds no rank to processors"},
    {"virtual-local-rank", 0, Use::refused, "rankwatch leaves CUDA_VISIBLE_DEVICES as it is"},
});

// Kubeflow and others give torchrun its options as PET_NNODES and the like.
Strings options_from_variables() {
  Strings all;
  for (const auto& [name, value] : own_environment()) {
    for (const auto& flag : kTorchrunFlags) {
      auto option = split(flag.names, " ").front();
      std::replace(option.begin(), option.end(), '-', '_');
      if (lower_case(name) != "pet_" + option || (flag.values == 0 && value == "0")) continue;
      all.push_back("--" + option + (flag.values > 0 ? "=" + value : ""));
    }
  }
  return all;
}

Strings command_of(const CommandLine& line, const Translator& translator) {
  if (line.rest.empty())
    throw Error{"the script is missing", "write `rankwatch torchrun --nproc-per-node 2 train.py`, say"};
  if (line.has("module") && line.has("no-python")) throw Error{"--module and --no-python exclude each other"};
  auto python = own_variable("PYTHON_EXEC");
  if (python.empty()) python = python_of(translator.spelling, own_variable("PATH"));
  auto command = line.has("no-python") ? Strings{}
                 : line.has("module")  ? Strings{python, "-u", "-m"}
                                       : Strings{python, "-u"};
  command.push_back(line.rest.front());
  if (translator.spelling.launcher == "torch.distributed.launch" && !line.has("use-env"))
    command.push_back(strf("--local-rank={}", kLocalRankMacro));
  command.insert(command.end(), line.rest.begin() + 1, line.rest.end());
  return command;
}

// "2", or "2:2" with a least and a most.
std::optional<int> nodes_of(CommandLine& line) {
  const auto text = line.value_of("nnodes");
  if (!text) return std::nullopt;
  const auto least = parse_number<int>(text->substr(0, text->find(':')));
  const auto most = parse_number<int>(text->substr(text->find(':') + 1));
  if (least < 1 || most < least || most > static_cast<int>(kMostHosts))
    throw Error{strf("--nnodes: '{}' is not a number of nodes", printable(*text))};
  if (least != most) line.refuse("--nnodes " + *text, "a job that rankwatch starts does not grow or shrink");
  return most;
}

void set_ranks_per_node(RunArguments& run, CommandLine& line, bool has_hosts) {
  const auto text = line.value_of("nproc-per-node");
  run.counts_processors = text == "auto";
  run.needs_gpus = text == "gpu";
  if (text == "cpu") {
    run.ranks_per_node = static_cast<int>(std::thread::hardware_concurrency());
  } else if (text && is_one_of(*text, {"xpu", "npu", "hpu", "mlu", "musa", "mtia"})) {
    line.refuse("--nproc-per-node " + *text, "rankwatch counts only the GPUs of NVIDIA and AMD");
  } else if (text && text != "auto" && text != "gpu") {
    run.ranks_per_node = line.number_of("nproc-per-node", 1, 65536);
  } else if (!text && !has_hosts && !run.ranks_per_node) {
    run.ranks_per_node = 1;
  }
}

// "3" for all local ranks, or "0:1,1:3" for some.
StreamChoice stream_choice_of(const CommandLine& line, const char* name) {
  StreamChoice choice;
  const auto text = line.value_of(name).value_or("0");
  for (const auto& item : split(text, ",")) {
    const auto colon = item.find(':');
    const int local = colon == std::string::npos ? 0 : parse_number<int>(item.substr(0, colon)).value_or(-1);
    const int streams = parse_number<int>(item.substr(colon + 1)).value_or(-1);
    if (local < 0 || streams < 0 || streams > 3)
      throw Error{
          strf("--{}: '{}' is neither a number from 0 to 3, nor a list such as 0:1,1:3", name, printable(text))};
    (colon == std::string::npos ? choice.of_all : choice.by_local_rank[local]) = streams;
  }
  return choice;
}

OutputRules output_rules_of(const CommandLine& line) {
  OutputRules rules{.folder = line.value_of("log-dir").value_or(""),
                    .job = line.value_of("rdzv-id").value_or("none"),
                    .redirected = stream_choice_of(line, "redirects"),
                    .teed = stream_choice_of(line, "tee")};
  for (const auto& word : split(line.value_of("local-ranks-filter").value_or(""), ", ")) {
    const int local = parse_number<int>(word).value_or(-1);
    if (local < 0) throw Error{strf("--local-ranks-filter: '{}' is not a local rank", printable(word))};
    rules.shown.insert(local);
  }
  // With this folder, torchrun ignores the other options.
  return rules.folder == "/dev/null" ? OutputRules{} : rules;
}

MeetingPlace place_of(CommandLine& line) {
  // torchrun then ignores the other options of the rendezvous.
  if (line.has("standalone")) return {};
  const bool is_static = line.value_of("rdzv-backend").value_or("static") == "static";
  const auto backend = line.value_of("rdzv-backend").value_or("static");
  if (!is_static && backend != "c10d")
    line.refuse("--rdzv-backend " + backend, "rankwatch's nodes meet by themselves, as with c10d or static");
  MeetingPlace place{.host = line.value_of("master-addr").value_or(""),
                     .port = line.number_of("master-port", 0, 65535).value_or(0),
                     .job = line.value_of("rdzv-id").value_or("")};
  if (const auto endpoint = line.value_of("rdzv-endpoint").value_or(""); !endpoint.empty()) {
    const auto colon = endpoint.rfind(':');
    const bool has_port = colon != std::string::npos && !endpoint.ends_with(']');
    const auto host = split(has_port ? endpoint.substr(0, colon) : endpoint, "[]");
    const auto port = has_port ? parse_number<std::uint16_t>(endpoint.substr(colon + 1)) : 29400;
    if (host.size() != 1 || !port) throw Error{strf("--rdzv-endpoint: '{}' is not HOST[:PORT]", printable(endpoint))};
    place.host = host.front();
    place.port = *port;
  }
  if (is_static) place.node_rank = line.number_of("node-rank", 0).value_or(0);
  if (!is_static && line.has("node-rank"))
    line.note("--node-rank has no effect with c10d: the node at the endpoint is first, and the rest follow by name");
  for (const auto& setting : split(line.value_of("rdzv-conf").value_or(""), ",;")) {
    if (starts_with_any(setting, {"timeout=", "join_timeout="})) {
      place.timeout = parse_duration(setting.substr(setting.find('=') + 1));
    } else {
      line.note(strf("--rdzv-conf {} has no effect", printable(setting)));
    }
  }
  return place;
}

}  // namespace

std::span<const Flag> torchrun_flags() { return kTorchrunFlags; }

RunArguments from_torchrun(const Translator& translator) {
  const auto& spelling = translator.spelling;
  auto words = options_from_variables();
  const auto from_variables = std::ssize(words);
  words.insert(words.end(), spelling.words.begin(), spelling.words.end());
  auto line = read_command_line(words, {"torchrun", kTorchrunFlags, true, translator.values_of_ours});
  auto run = translator.read_ours(line.ours);
  run.dialect = Dialect::torchrun;
  run.command = command_of(line, translator);
  run.policy.max_restarts = line.number_of("max-restarts", 0).value_or(0);
  if (const auto seconds = line.number_of("shutdown-timeout", 0)) run.policy.grace = *seconds * 1s;
  if (line.has("max-restarts")) run.given_by_launcher.emplace_back("max-restarts");
  if (line.has("shutdown-timeout")) run.given_by_launcher.emplace_back("grace");
  if (const auto role = line.value_of("role")) run.variables.push_back("ROLE_NAME=" + *role);
  const bool has_hosts = !run.host_lists.empty() || run.host_file;
  set_ranks_per_node(run, line, has_hosts);
  auto place = place_of(line);
  place.nodes = nodes_of(line).value_or(has_hosts ? 0 : 1);
  if (!line.refusal.empty()) {
    auto command = spelling.head;
    command.insert(command.end(), line.theirs.begin() + from_variables, line.theirs.end());
    throw NeedsTorchrun{Error{line.refusal, how_to_watch("torchrun")}, line.ours, command};
  }
  run.output_rules = output_rules_of(line);
  if (run.detach && !run.output_rules.folder.empty())
    line.note("--log-dir has no effect with --detach: each rank's output is kept in the run directory");
  if (line.has("standalone") && place.nodes > 1) throw Error{"--standalone is for one node"};
  if (!place.job.empty()) run.variables.push_back("TORCHELASTIC_RUN_ID=" + place.job);
  const bool is_joined = !has_hosts && place.nodes > 1;
  if (is_joined && place.port == 0) place.port = 29500;
  if (place.host.empty() && is_joined) place.host = "127.0.0.1";
  // With c10d the endpoint is only where the launchers meet.
  if (place.node_rank) {
    if (!place.host.empty()) run.variables.push_back("MASTER_ADDR=" + place.host);
    run.master_port = place.port;
  }
  if (place.node_rank > 0 && (has_hosts || place.node_rank >= place.nodes))
    throw Error{strf("--node-rank {} {}", *place.node_rank,
                     has_hosts ? "cannot go with -H, which starts all nodes from here"
                               : strf("needs more than --nnodes {}", place.nodes))};
  if (is_joined) run.meeting = place;
  if (has_hosts) run.node_count = place.nodes;
  run.ignores_slurm = true;
  run.notes = line.notes;
  return run;
}

}  // namespace rankwatch
