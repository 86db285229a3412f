#include "diagnostics/reports/status_report.h"

#include <algorithm>

#include "common/base/strf.h"
#include "diagnostics/model/stacks/frames.h"
#include "diagnostics/reports/run_state.h"
#include "diagnostics/reports/table.h"
#include "diagnostics/verdict/wording/names.h"
#include "diagnostics/verdict/wording/profile.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostWarningsInStatus = 5;  // the latest; the report has all

template <typename Number>
std::string cell(std::optional<Number> value, const char* unit = "") {
  return value ? strf("{}{}", *value, unit) : "";
}

// Stacks are read only while the job is quiet.
std::string polled_place_of(const JobModel& model, Rank rank) {
  const auto& span = model.timelines.of(rank).latest();
  if (span.until == 0ms || span.until < model.timelines.last_traffic()) return {};
  const auto& polled = *span.state;
  return (polled.own_frames.empty() ? "" : describe(polled.own_frames.front()) + " ") +
         (polled.stopped        ? "stopped"
          : polled.call.empty() ? ""
                                : "in " + printable(polled.call));
}

class Metrics {
 public:
  using Labels = std::vector<std::pair<const char*, std::string>>;

  explicit Metrics(std::string run) : run_{std::move(run)} {}

  template <typename Number>
  void add(const std::string& name, const char* help, const Labels& labels, std::optional<Number> value,
           double scale = 1) {
    if (!value) return;
    auto& text = families_[name];
    if (text.empty())
      text = strf("# HELP rankwatch_{0} {1}\n# TYPE rankwatch_{0} {2}\n", name, help,
                  name.ends_with("_total") ? "counter" : "gauge");
    text += strf("rankwatch_{}{{run=\"{}\"", name, escaped(run_));
    for (const auto& [label, content] : labels) text += strf(",{}=\"{}\"", label, escaped(content));
    text += strf("}} {}\n", static_cast<double>(*value) * scale);
  }

  void set(const std::string& name, const char* help, const Labels& labels, double value) {
    add(name, help, labels, std::optional{value});
  }

  [[nodiscard]] std::string text() const {
    std::string whole;
    for (const auto& [name, text] : families_) whole += text;
    return whole;
  }

 private:
  static std::string escaped(const std::string& text) {
    std::string result;
    for (const char one : printable(text))
      result += one == '\n' ? "\\n" : one == '"' || one == '\\' ? std::string{'\\', one} : std::string{one};
    return result;
  }

  std::string run_;
  std::map<std::string, std::string> families_;
};

}  // namespace

std::string text_status(const JobModel& model, const Verdict& verdict, const std::string& directory,
                        std::string_view state) {
  auto text = strf("Run:     {}\nCommand: {}\nState:   {} {} {}{}\nVerdict: {}: {}\n", directory,
                   printable(shell_line(model.manifest.command)), state,
                   state == "running" || state == "starting" ? "for" : "after", format_duration(model.run.latest),
                   model.run.ended ? strf(", exit status {}", model.run.ended->exit_status) : "",
                   name_of(verdict.cause), verdict.summary);
  if (const auto steps = short_profile(model, profile_of(model)); !steps.empty()) text += strf("Speed:   {}\n", steps);
  for (const auto& note : verdict.cause == Cause::none ? verdict.evidence : Strings{})
    text += strf("Note:    {}\n", note);
  const auto& warnings = model.warnings;
  for (auto index = warnings.size() - std::min(warnings.size(), kMostWarningsInStatus); index < warnings.size();
       ++index)
    text += strf("Warning: {}\n", warnings[index]);
  std::map<Rank, Strings> gpus_of_rank;
  std::vector<Strings> gpus{{"HOST", "GPU", "NAME", "RANKS", "BUSY", "MEMORY", "POWER", "TEMP", "PROBLEMS"}};
  for (Node node = 0; node < std::ssize(model.manifest.nodes); ++node) {
    const auto [seen, problem] = model.devices.gpus_on(node, nullptr);
    for (std::size_t index = 0; index < seen.gpus.size(); ++index) {
      const auto& gpu = seen.gpus[index];
      const auto users = users_of(model.layout, node, gpu);
      for (const Rank rank : users) gpus_of_rank[rank].push_back(std::to_string(index));
      gpus.push_back({model.layout.host_of(node), std::to_string(index), gpu.name,
                      users.empty() ? "" : format_ranks(users), cell(gpu.utilization_percent, "%"),
                      cell(gpu.memory_used_mib, "/") + cell(gpu.memory_total_mib, " MiB"), cell(gpu.power_watts, " W"),
                      cell(gpu.temperature_celsius, " C"), join(problems_of(gpu), ", ")});
    }
    if (!problem.empty()) gpus.push_back({model.layout.host_of(node), "", "", "", "", "", "", "", problem});
  }
  std::vector<Strings> ranks{{"RANK", "ROLE", "HOST", "PID", "STATE", "CPU", "MEMORY", "GPU", "NCCL CALLS", "WHERE"}};
  for (const auto& rank : rank_statuses(model)) {
    const auto pid = model.layout.pids.find(rank.rank);
    const auto* role = model.layout.role_of(rank.rank);
    ranks.push_back({std::to_string(rank.rank), role != nullptr ? printable(role->name) : "",
                     model.layout.host_of(model.layout.node_of(rank.rank)),
                     pid != model.layout.pids.end() ? std::to_string(pid->second) : "", rank.description,
                     cell(rank.cpu_percent, "%"), cell(rank.memory_mib, " MiB"), join(gpus_of_rank[rank.rank], ","),
                     cell(rank.nccl_calls), rank.state == "running" ? polled_place_of(model, rank.rank) : ""});
  }
  return printable(text + table_of(ranks) + table_of(gpus));
}

std::string prometheus_status(const JobModel& model, const Verdict& verdict, std::string_view state) {
  constexpr double kMib = 1 << 20;
  Metrics metrics{model.manifest.run_id};
  metrics.set("run_info", "The run's state and the class of its verdict.",
              {{"state", std::string{state}}, {"class", std::string{name_of(verdict.cause)}}}, 1);
  metrics.set("run_seconds", "Since the run began.", {}, seconds_of(model.run.latest));
  metrics.set("run_still_seconds", "Since the job was last seen to move.", {},
              seconds_of(model.run.now - model.timelines.last_moved()));
  const auto profile = profile_of(model);
  metrics.add("step_seconds", "The mean time of a step.", {}, profile.step_seconds);
  if (!profile.bottlenecks.empty()) {
    const auto& first = profile.bottlenecks.front();
    metrics.set("bottleneck_gain_ratio", "The share of a step that mending the first cause of slowness would gain.",
                {{"kind", std::string{name_of(first.kind)}},
                 {"ranks", format_ranks(first.ranks)},
                 {"function", first.place.value_or(Frame{}).function}},
                first.gain);
  }
  for (const auto& rank : rank_statuses(model)) {
    const Metrics::Labels labels{{"host", model.layout.host_of(model.layout.node_of(rank.rank))},
                                 {"rank", std::to_string(rank.rank)}};
    metrics.set("rank_up", "Whether the rank runs.", labels, rank.state == "running" ? 1 : 0);
    metrics.set("rank_culprit", "Whether the verdict names the rank.", labels,
                verdict.ranks.contains(rank.rank) ? 1 : 0);
    metrics.add("rank_cpu_cores", "Used lately, children included.", labels, rank.cpu_percent, 0.01);
    metrics.add("rank_memory_bytes", "Resident, children included.", labels, rank.memory_mib, kMib);
    metrics.add("rank_nccl_calls_total", "NCCL calls launched.", labels, rank.nccl_calls);
  }
  for (Node node = 0; node < std::ssize(model.manifest.nodes); ++node) {
    const auto gpus = model.devices.gpus_on(node, nullptr).state.gpus;
    for (std::size_t index = 0; index < gpus.size(); ++index) {
      const auto& gpu = gpus[index];
      const auto users = users_of(model.layout, node, gpu);
      const Metrics::Labels labels{{"host", model.layout.host_of(node)},
                                   {"gpu", std::to_string(index)},
                                   {"uuid", gpu.uuid},
                                   {"ranks", users.empty() ? "" : format_ranks(users)}};
      metrics.add("gpu_utilization_ratio", "The share of time in which a kernel runs.", labels, gpu.utilization_percent,
                  0.01);
      metrics.add("gpu_memory_used_bytes", "By all processes.", labels, gpu.memory_used_mib, kMib);
      metrics.add("gpu_memory_bytes", "In all.", labels, gpu.memory_total_mib, kMib);
      metrics.add("gpu_power_watts", "Drawn now.", labels, gpu.power_watts);
      metrics.add("gpu_temperature_celsius", "Of the chip.", labels, gpu.temperature_celsius);
      metrics.add("gpu_ecc_uncorrected_total", "Since the driver was loaded.", labels, gpu.ecc_uncorrected);
      metrics.set("gpu_problems", "How many problems the status lists.", labels,
                  static_cast<double>(problems_of(gpu).size()));
    }
    if (model.devices.nodes.contains(node))
      metrics.set("driver_hung", "Whether the GPU driver fails to answer.", {{"host", model.layout.host_of(node)}},
                  model.devices.nodes.at(node).latest.driver_hung ? 1 : 0);
  }
  for (const auto& [xid, place] : model.devices.xids) {
    metrics.set(
        "xid_seconds", "When in the run the Xid last came.",
        {{"host", model.layout.host_of(xid.node)}, {"pci", xid.event.pci}, {"xid", std::to_string(xid.event.xid)}},
        seconds_of(xid.time));
  }
  return metrics.text();
}

}  // namespace rankwatch
