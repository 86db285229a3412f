#include "diagnostics/reports/json_report.h"

#include "common/base/strf.h"
#include "diagnostics/knowledge/xids.h"
#include "diagnostics/model/differences.h"
#include "diagnostics/model/stacks/threads.h"
#include "diagnostics/reports/json_output.h"
#include "diagnostics/reports/run_state.h"
#include "diagnostics/verdict/restart.h"
#include "diagnostics/verdict/wording/names.h"

namespace rankwatch {
namespace {

Json json_of(const Frame& frame) {
  Json object{{"function", frame.function.empty() ? "??" : frame.function},
              {"file", or_null(frame.file)},
              {"line", frame.line == 0 ? Json{} : Json(frame.line)}};
  if (!frame.module.empty()) object["module"] = frame.module;
  return object;
}

Json json_of(const Frames& frames) {
  auto array = Json::array();
  for (const auto& frame : frames) array.push_back(json_of(frame));
  return array;
}

Json json_of(const SourceExcerpt& source) {
  return source.lines.empty() || source.is_newer ? Json{}
                                                 : Json{{"first_line", source.first_line}, {"lines", source.lines}};
}

Json json_of(const std::vector<ComparedVariable>& variables) {
  auto array = Json::array();
  for (const auto& variable : variables) {
    auto values = Json::array();
    for (const auto& [text, ranks] : variable.values) values.push_back({{"value", text}, {"ranks", ranks}});
    array.push_back({{"function", variable.place.function},
                     {"name", variable.name},
                     {"values", values},
                     {"sets_apart", variable.sets_apart}});
  }
  return array;
}

Json json_of(const std::optional<OtherPlace>& others) {
  return others ? Json{{"ranks", others->ranks},
                       {"location", json_of(others->location)},
                       {"source", json_of(others->source)}}
                : Json{};
}

Json json_of(const JobModel& model, const Verdict& verdict) {
  Strings hosts;
  std::set<std::string> named;  // several copies of `watch` may run on one host
  for (const Node node : verdict.nodes) {
    if (named.insert(model.layout.host_of(node)).second) hosts.push_back(model.layout.host_of(node));
  }
  return {{"class", name_of(verdict.cause)},
          {"ranks", verdict.ranks},
          {"hosts", hosts},
          {"confidence", name_of(verdict.confidence)},
          {"summary", verdict.summary},
          {"location", verdict.location ? json_of(*verdict.location) : Json{}},
          {"stack", verdict.stack.empty() ? Json{} : json_of(verdict.stack)},
          {"log_line", or_null(verdict.log_line)},
          {"log_place",
           verdict.log_place ? Json{{"file", verdict.log_place->file}, {"line", verdict.log_place->line}} : Json{}},
          {"source", json_of(verdict.source)},
          {"variables", json_of(verdict.variables)},
          {"others", json_of(verdict.others)},
          {"lock_holder_stack", verdict.holder_stack.empty() ? Json{} : json_of(verdict.holder_stack)},
          {"advice", verdict.advice},
          {"chain", or_null(verdict.chain)},
          {"evidence", verdict.evidence}};
}

Json json_of(const JobModel& model, const Citation& citation) {
  Json object{{"type", citation.type}};
  if (model.coverage.progress && citation.time > 0ms) object["seconds"] = seconds_of(citation.time);
  if (citation.node) object["host"] = or_null(model.layout.host_of(*citation.node));
  const auto file = citation.line ? model.output.files.find(citation.line->file) : model.output.files.end();
  if (file != model.output.files.end() && !file->second.name.empty()) {
    object["file"] = file->second.name;
    object["line"] = citation.line->line;
  }
  return object;
}

Json findings_of(const JobModel& model, const Verdict& verdict) {
  auto findings = Json::array();
  for (const auto& finding : verdict.findings) {
    auto records = Json::array();
    for (const auto& citation : finding.cites) records.push_back(json_of(model, citation));
    findings.push_back({{"rule", finding.rule},
                        {"class", name_of(finding.cause)},
                        {"role", name_of(finding.role)},
                        {"ranks", finding.ranks},
                        {"summary", finding.summary},
                        {"records", records}});
  }
  return findings;
}

Json json_of(const Gpu& gpu, const RankSet& users) {
  auto pids = Json::array();
  auto processes = Json::array();
  for (const auto& process : gpu.processes) {
    pids.push_back(process.pid);
    processes.push_back(
        {{"pid", process.pid}, {"name", or_null(process.command)}, {"memory_mib", or_null(process.memory_mib)}});
  }
  return {{"name", gpu.name},
          {"pci", or_null(gpu.pci)},
          {"uuid", or_null(gpu.uuid)},
          {"memory_used_mib", or_null(gpu.memory_used_mib)},
          {"memory_total_mib", or_null(gpu.memory_total_mib)},
          {"utilization_percent", or_null(gpu.utilization_percent)},
          {"temperature_celsius", or_null(gpu.temperature_celsius)},
          {"power_watts", or_null(gpu.power_watts)},
          {"ecc_uncorrected", or_null(gpu.ecc_uncorrected)},
          {"nvlinks_up", or_null(gpu.nvlinks_up)},
          {"pcie_width", or_null(gpu.pcie_width)},
          {"mig_devices", gpu.mig_devices},
          {"clock_reasons", gpu.clock_reasons},
          {"pids", pids},
          {"processes", processes},
          {"ranks", users},
          {"problems", problems_of(gpu)}};
}

Json json_of(const Xid& xid) {
  const auto& meaning = meaning_of(xid);
  return {{"pci", xid.pci}, {"xid", xid.xid}, {"meaning", meaning.meaning}, {"action", meaning.action}};
}

Json json_of(const std::vector<RdmaPort>& ports) {
  auto array = Json::array();
  for (const auto& port : ports)
    array.push_back({{"name", port.name}, {"active", port.active}, {"rate", port.rate}, {"errors", port.errors}});
  return array;
}

Json json_of(const JobModel& model, Node node, const Snapshot* snapshot) {
  const auto [state, problem] = model.devices.gpus_on(node, snapshot);
  auto gpus = Json::array();
  for (const auto& gpu : state.gpus) gpus.push_back(json_of(gpu, users_of(model.layout, node, gpu)));
  auto xids = Json::array();
  for (const auto& xid : model.devices.xids) {
    if (xid.seen.node == node) xids.push_back(json_of(xid.seen.event));
  }
  const auto transports = model.setup.nccl_transports.find(node);
  return {
      {"host", or_null(model.layout.host_of(node))},
      {"driver_version", or_null(state.driver_version)},
      {"gpus", gpus},
      {"xids", xids},
      {"gpu_problem", or_null(problem)},
      {"rdma_ports", json_of(model.devices.nodes.contains(node) ? model.devices.nodes.at(node).latest.ports
                                                                : std::vector<RdmaPort>{})},
      {"nccl_transports", transports != model.setup.nccl_transports.end() ? Json(transports->second) : Json::array()}};
}

Json nodes_of(const JobModel& model, const Snapshot* snapshot) {
  auto nodes = Json::array();
  for (Node node = 0; node < std::ssize(model.manifest.nodes); ++node) {
    // Logs may have lines of hosts that they never name.
    auto entry = json_of(model, node, snapshot);
    if (!entry["host"].is_null() || !entry["gpus"].empty() || !entry["xids"].empty()) nodes.push_back(std::move(entry));
  }
  return nodes;
}

Json json_of(const std::optional<Seen<NcclBenchmark>>& seen) {
  if (!seen) return {};
  const auto* benchmark = &seen->event;
  return {{"rows", benchmark->rows},
          {"largest_bytes", benchmark->largest_bytes},
          {"bus_bandwidth", benchmark->bus_bandwidth},
          {"average_bus_bandwidth", benchmark->average ? Json(*benchmark->average) : Json{}},
          {"wrong", benchmark->wrong ? Json(*benchmark->wrong) : Json{}}};
}

Json json_of(const CheckResult& outcome, const std::vector<PairResult>& results) {
  auto array = Json::array();
  for (const auto& result : results) {
    array.push_back({{"hosts", Strings{outcome.nodes[result.first].host, outcome.nodes[result.second].host}},
                     {"bytes_per_second", result.failure.empty() ? Json(result.bytes_per_second) : Json{}},
                     {"failure", or_null(result.failure)}});
  }
  return array;
}

Json differences_of(const JobModel& model) {
  auto array = Json::array();
  for (const auto& [name, values] : differences_in(model)) {
    auto by_host = Json::object();
    for (const auto& [value, nodes] : values) {
      for (const Node node : nodes) by_host[model.layout.host_of(node)] = or_null(value);
    }
    array.push_back({{"name", name}, {"values", by_host}});
  }
  return array;
}

Json json_of(const std::vector<LimitInForce>& limits) {
  auto array = Json::array();
  for (const auto& limit : limits) {
    array.push_back({{"direction", limit.inbound ? "in" : "out"},
                     {"addresses", limit.addresses},
                     {"setting", limit.setting},
                     {"bytes", limit.bytes},
                     {"drops", limit.drops},
                     {"owner", limit.owner},
                     {"abandoned", limit.abandoned}});
  }
  return array;
}

Json limits_of(const JobModel& model) {
  auto changes = Json::array();
  for (const auto& [time, node, event] : model.setup.limits) {
    auto limits = Json::array();
    for (const auto& limit : event.limits)
      limits.push_back(
          {{"direction", limit.inbound ? "in" : "out"}, {"peer", or_null(limit.peer)}, {"setting", limit.setting()}});
    changes.push_back({{"host", model.layout.host_of(node)},
                       {"seconds", seconds_of(time)},
                       {"limits", limits},
                       {"removed", json_of(event.ended)}});
  }
  return changes;
}

// The evidence of an attempt that the job's own launcher has ended is in the run itself.
Json attempts_of(const JobModel& model) {
  auto array = Json::array();
  for (const auto& attempt : model.past_attempts()) {
    array.push_back(
        {{"class", attempt.cause},
         {"ranks", attempt.ranks},
         {"hosts", attempt.hosts},
         {"summary", attempt.summary},
         {"seconds", seconds_of(attempt.length)},
         {"run", array.size() < model.manifest.attempts.size() ? strf("attempts/{}", array.size() + 1) : "."}});
  }
  return array;
}

Json exit_status_of(const JobModel& model) { return model.run.ended ? Json(model.run.ended->exit_status) : Json{}; }

}  // namespace

std::string json_report(const JobModel& model, const Verdict& verdict) {
  const auto* snapshot = verdict.snapshot != 0 ? model.snapshots.find(verdict.snapshot) : model.snapshots.last();
  return versioned({{"verdict", json_of(model, verdict)},
                    {"findings", findings_of(model, verdict)},
                    {"nodes", nodes_of(model, snapshot)},
                    {"differences", differences_of(model)},
                    {"shaping", limits_of(model)},
                    {"nccl_tests", json_of(model.setup.nccl_benchmark)},
                    {"attempts", attempts_of(model)},
                    {"seconds_lost", seconds_of(time_lost(model))},
                    {"warnings", model.warnings},
                    {"exit_status", exit_status_of(model)}});
}

std::string json_stacks(const JobModel& model, const Snapshot& snapshot, const StackChoice& choice) {
  const auto& ranks = choice.ranks;
  auto array = Json::array();
  for (const auto& [rank, stacks] : snapshot.ranks) {
    if (!ranks.empty() && !ranks.contains(rank)) continue;
    auto threads = Json::array();
    for (const auto& view : chosen_threads(snapshot.processes_of(rank), choice)) {
      threads.push_back({{"pid", stacks.processes_like ? Json{} : Json(view.process->pid)},
                         {"tid", stacks.processes_like ? Json{} : Json(view.thread->tid)},
                         {"name", view.thread->name},
                         {"state", view.thread->state},
                         {"stack", json_of(view.frames)},
                         {"problem", or_null(view.process->unreadable)}});
    }
    array.push_back({{"rank", rank},
                     {"host", model.layout.host_of(model.layout.node_of(rank))},
                     {"threads", threads},
                     {"problem", or_null(stacks.unreadable)}});
  }
  return versioned({{"ranks", array}, {"nodes", nodes_of(model, &snapshot)}});
}

std::string json_status(const JobModel& model, const Verdict& verdict, const std::string& directory,
                        std::string_view state) {
  auto ranks = Json::array();
  for (const auto& rank : rank_statuses(model)) {
    ranks.push_back(
        {{"rank", rank.rank},
         {"host", model.layout.host_of(model.layout.node_of(rank.rank))},
         {"pid", model.layout.pids.contains(rank.rank) ? Json(model.layout.pids.at(rank.rank)) : Json{}},
         {"role", model.layout.role_of(rank.rank) != nullptr ? or_null(model.layout.role_of(rank.rank)->name) : Json{}},
         {"state", rank.state},
         {"exit_status", or_null(rank.exit_status)},
         {"cpu_percent", or_null(rank.cpu_percent)},
         {"memory_mib", or_null(rank.memory_mib)},
         {"nccl_calls", rank.nccl_calls ? Json(*rank.nccl_calls) : Json{}}});
  }
  const auto profile = profile_of(model);
  return versioned(
      {{"run", directory},
       {"state", state},
       {"seconds", seconds_of(model.run.latest)},
       {"exit_status", exit_status_of(model)},
       {"command", model.manifest.command},
       {"verdict", json_of(model, verdict)},
       {"findings", findings_of(model, verdict)},
       {"step_seconds", profile.step_seconds ? Json(*profile.step_seconds) : Json{}},
       {"bottleneck",
        profile.bottlenecks.empty() ? Json{} : json_of_bottleneck(model, profile, profile.bottlenecks.front())},
       {"ranks", ranks},
       {"nodes", nodes_of(model, nullptr)}});
}

std::string json_comparison(const Comparison& comparison) {
  auto differences = Json::array();
  for (const auto& [topic, name, a, b] : comparison.differences)
    differences.push_back({{"topic", topic}, {"name", name}, {"a", or_null(a)}, {"b", or_null(b)}});
  Json parting;
  if (const auto& found = comparison.parting)
    parting = {{"speaker", found->source}, {"line", found->line}, {"a", or_null(found->a)}, {"b", or_null(found->b)}};
  return versioned(
      {{"a", comparison.a}, {"b", comparison.b}, {"differences", differences}, {"output_parts_at", parting}});
}

std::string json_plan(const Manifest& manifest) {
  auto nodes = Json::array();
  for (const auto& node : manifest.nodes) nodes.push_back({{"host", node.host}, {"slots", or_null(node.slots)}});
  return versioned({{"nodes", nodes},
                    {"command", manifest.command},
                    {"directory", manifest.directory},
                    {"forwarded", manifest.forwarded}});
}

std::string json_policy(const Policy& policy) {
  return versioned({{"hang_timeout_seconds", seconds_of(policy.hang_timeout)},
                    {"busy_timeout_seconds", seconds_of(policy.busy_timeout)},
                    {"node_timeout_seconds", seconds_of(policy.node_timeout)},
                    {"on_hang", name_of(policy.on_hang)},
                    {"expect_wait", policy.expected_waits}});
}

std::string json_limits(const std::vector<HostLimits>& hosts) {
  auto nodes = Json::array();
  for (const auto& host : hosts) {
    nodes.push_back({{"host", host.host},
                     {"limits", json_of(host.in_force)},
                     {"removed", json_of(host.removed)},
                     {"commands", host.commands},
                     {"problems", Json::array()}});
  }
  return versioned({{"nodes", nodes}});
}

std::string json_sweep(const std::vector<SweepPoint>& points) {
  auto runs = Json::array();
  for (const auto& point : points) {
    runs.push_back({{"rate", format_rate(point.bits_per_second)},
                    {"bits_per_second", point.bits_per_second == 0 ? Json{} : Json(point.bits_per_second)},
                    {"seconds", point.seconds},
                    {"exit_status", point.exit_status},
                    {"run", point.run}});
  }
  return versioned({{"runs", runs}});
}

std::string json_object(const std::map<std::string, std::string>& members) { return versioned(members); }

// A log may be large, so it is not copied into a document.
std::string json_logs(const JobModel& model, const std::vector<RankLog>& logs) {
  auto text = strf("{{\n  \"format_version\": {},\n  \"ranks\": [", kReportVersion);
  for (const auto& log : logs) {
    text += strf("{}\n    {{\n      \"rank\": {}", &log == &logs.front() ? "" : ",", log.rank);
    const auto add = [&](const char* name, std::string_view value) {
      json::append_string(text += strf(",\n      \"{}\": ", name), value);
    };
    add("host", model.layout.host_of(model.layout.node_of(log.rank)));
    add("stdout", log.output);
    add("stderr", log.errors);
    text += "\n    }";
  }
  text += "\n  ]\n}\n";
  return text;
}

std::string json_gpus(const JobModel& model, Node node, const Snapshot& snapshot) {
  return versioned(json_of(model, node, &snapshot));
}

std::string json_check(const CheckResult& outcome) {
  auto nodes = Json::array();
  for (const auto& node : outcome.nodes) {
    auto gpus = Json::array();
    for (const auto& gpu : node.health.state.gpus) gpus.push_back(json_of(gpu, {}));
    auto xids = Json::array();
    for (const auto& xid : node.xids) xids.push_back(json_of(xid));
    auto tests = Json::array();
    for (const auto& test : node.tests) {
      tests.push_back({{"uuid", test.uuid},
                       {"tested_bytes", test.tested_bytes},
                       {"wrong_words", test.wrong_words},
                       {"wrong_products", test.wrong_products},
                       {"gigaflops", test.gigaflops},
                       {"failure", or_null(test.failure)}});
    }
    nodes.push_back({{"host", node.host},
                     {"problems", node.problems},
                     {"notes", node.notes},
                     {"clock_offset_ms", node.clock_offset ? Json(node.clock_offset->count()) : Json{}},
                     {"driver_version", or_null(variable_of(node.facts, "driver"))},
                     {"nccl_version", or_null(variable_of(node.facts, "library libnccl"))},
                     {"gpus", gpus},
                     {"gpu_tests", tests},
                     {"xids", xids},
                     {"rdma_ports", json_of(node.health.ports)},
                     {"limits", json_of(node.limits)},
                     {"removed", Json::array()},
                     {"commands", Json::array()}});
  }
  const auto& rate = outcome.bus_bytes_per_second;
  return versioned({{"ok", outcome.problem_count() == 0},
                    {"problems", outcome.problems},
                    {"notes", outcome.notes},
                    {"nodes", nodes},
                    {"tcp", json_of(outcome, outcome.tcp)},
                    {"all_reduce",
                     {{"gpus", outcome.all_reduce_gpus},
                      {"bus_bandwidth", rate ? Json(*rate / 1e9) : Json{}},
                      {"pairs", json_of(outcome, outcome.all_reduce_pairs)}}}});
}

}  // namespace rankwatch
