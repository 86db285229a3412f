#include "diagnostics/reports/comparison.h"

#include <re2/re2.h>

#include <algorithm>

#include "common/base/strf.h"
#include "diagnostics/verdict/diagnose.h"
#include "diagnostics/verdict/wording/profile.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostBytes = 32 << 20;
constexpr double kSamePace = 0.8;

using Facts = std::map<std::pair<int, std::string>, std::string>;

enum Topic { kVerdict, kCommand, kHosts, kVariables, kDrivers, kLimits, kPace, kPackages };
constexpr std::array kTopics{"verdict", "command", "hosts", "variables", "drivers", "limits", "pace", "packages"};

// Without what differs between any two runs.
std::string steady_part(std::string line) {
  static const RE2 changing{
      R"(\d{4}[-/]\d\d[-/]\d\d|\d+:\d\d(:\d\d)?([.,]\d+)?|\[?[IWE]\d{3,4} |0x[0-9a-f]{5,}|\b[0-9a-f]{8}-[0-9a-f-]{27}|(?i:pid|process|port|job|id)[ =:(]+\d+|[\w.-]+:\d+:\d+ |\[\d+\]:|)"
      R"([\d.]+ ?(it/s|s/it|ms|us|s|sec|seconds)\b|(?i:time|elapsed|throughput)[^:=,|]{0,30}[:=] *[\d.]+)",
      RE2::Latin1};
  RE2::GlobalReplace(&line, changing, "#");
  return line;
}

void add_inventory(Facts& facts, const std::string& name, const std::string& value) {
  const auto rest = name.substr(name.find(' ') + 1);
  const auto key = name.starts_with("variable ")  ? std::pair{kVariables, rest}
                   : name.starts_with("package ") ? std::pair{kPackages, rest}
                                                  : std::pair{name.starts_with("limit ") ? kLimits : kDrivers, name};
  auto& known = facts[key];
  if (const auto values = split(known, "|");
      std::none_of(values.begin(), values.end(), [&](const std::string& one) { return trim(one) == value; }))
    known += (known.empty() ? "" : " | ") + value;
}

Facts facts_of(const JobModel& model) {
  const auto& manifest = model.manifest;
  const auto verdict = diagnose(model);
  Facts facts;
  facts[{kVerdict, "verdict"}] =
      verdict.cause == Cause::none ? "none" : strf("{}: {}", name_of(verdict.cause), verdict.summary);
  if (model.run.ended) facts[{kVerdict, "exit status"}] = std::to_string(model.run.ended->exit_status);
  facts[{kCommand, "command"}] = shell_line(manifest.command);
  facts[{kCommand, "directory"}] = manifest.directory;
  if (model.layout.world_size() > 0) facts[{kHosts, "ranks"}] = std::to_string(model.layout.world_size());
  for (Node node = 0; node < std::ssize(manifest.nodes); ++node) {
    if (!model.layout.host_of(node).empty())
      facts[{kHosts, model.layout.host_of(node)}] =
          !model.coverage.progress ? "there" : counted(model.layout.ranks_on(node).size(), "rank");
    const auto gpus = model.devices.gpus_on(node, model.snapshots.last()).state;
    if (!gpus.driver_version.empty()) add_inventory(facts, "driver", gpus.driver_version);
    for (const auto& gpu : gpus.gpus) add_inventory(facts, "GPU", gpu.name);
  }
  for (const auto& [name, value] : manifest.variables) add_inventory(facts, "variable " + name, value);
  for (const auto& name : manifest.forwarded) facts.try_emplace({kVariables, name}, "(not stored)");
  for (const auto& [topic, nodes] : model.setup.inventories) {
    for (const auto& [node, known] : nodes) {
      for (const auto& [name, value] : known) add_inventory(facts, name, value);
    }
  }
  for (const auto& limited : model.setup.limits) {
    for (const auto& limit : limited.event.limits) add_inventory(facts, "limit on bandwidth", limit.setting());
  }
  return facts;
}

// The step, and its part that has changed most.
void add_steps(Comparison& result, const JobProfile& a, const JobProfile& b) {
  constexpr double kSameStep = 0.9;
  if (!a.step_seconds || !b.step_seconds) return;
  const double first = *a.step_seconds;
  const double second = *b.step_seconds;
  if (std::min(first, second) >= kSameStep * std::max(first, second)) return;
  result.differences.push_back({kTopics[kPace], "step", format_step(first), format_step(second)});
  if (a.ranks.empty() || b.ranks.empty()) return;
  const auto grown = second > first ? part_that_grew(a.mean_shares, first, b.mean_shares, second)
                                    : part_that_grew(b.mean_shares, second, a.mean_shares, first);
  const auto ours = a.mean_shares.named();
  const auto theirs = b.mean_shares.named();
  for (std::size_t part = 0; part < ours.size(); ++part) {
    if (ours.at(part).first == grown)
      result.differences.push_back({kTopics[kPace], grown + " in a step", format_step(ours.at(part).second * first),
                                    format_step(theirs.at(part).second * second)});
  }
}

void add_pace(Comparison& result, const JobModel& a, const JobModel& b) {
  const auto add = [&](const char* name, double first, double second, const auto& describe) {
    if (first > 0 && second > 0 && std::min(first, second) < kSamePace * std::max(first, second))
      result.differences.push_back({kTopics[kPace], name, describe(first), describe(second)});
  };
  const auto length = [](const JobModel& one) {
    return static_cast<double>((one.run.now - launch_time(one.run)).count());
  };
  const auto rate = [](const JobModel& one) {
    const auto& rates = one.profiles.rates;
    const auto middle = rates.size() / 2;
    return rates.empty() ? 0 : static_cast<double>(rates[middle].bytes_per_second);
  };
  const auto bus = [](const JobModel& one) {
    return one.setup.nccl_benchmark ? one.setup.nccl_benchmark->event.bus_bandwidth : 0;
  };
  const auto ours = profile_of(a);
  const auto theirs = profile_of(b);
  add_steps(result, ours, theirs);
  const auto first_cause = [](const JobModel& model, const JobProfile& profile) {
    return profile.bottlenecks.empty() ? "" : describe_bottleneck(model, profile.bottlenecks.front());
  };
  if (!ours.ranks.empty() && !theirs.ranks.empty() && first_cause(a, ours) != first_cause(b, theirs))
    result.differences.push_back(
        {kTopics[kPace], "first cause of slowness", first_cause(a, ours), first_cause(b, theirs)});
  if (std::abs(length(a) - length(b)) >= 1000)
    add("time", length(a), length(b), [](double time) { return format_duration(Millis{static_cast<long>(time)}); });
  add("traffic between ranks", rate(a), rate(b), [](double bytes) { return strf("{:.0f} KiB/s", bytes / 1024); });
  add("bus bandwidth", bus(a), bus(b), [](double bandwidth) { return strf("{:.2f} GB/s", bandwidth); });
}

std::optional<Comparison::Parting> first_parting(const Transcript& a, const Transcript& b) {
  static const Strings none;
  std::set<std::string> sources;
  for (const auto* transcript : {&a, &b}) {
    for (const auto& [source, lines] : transcript->lines) sources.insert(source);
  }
  std::optional<Comparison::Parting> first;
  const auto lateness = [](const Comparison::Parting& one) {
    return std::pair{one.a.empty() || one.b.empty(), one.line};
  };
  for (const auto& source : sources) {
    const auto& ours = a.lines.contains(source) ? a.lines.at(source) : none;
    const auto& theirs = b.lines.contains(source) ? b.lines.at(source) : none;
    const auto [one, other] = std::mismatch(
        ours.begin(), ours.end(), theirs.begin(), theirs.end(),
        [](const std::string& x, const std::string& y) { return x == y || steady_part(x) == steady_part(y); });
    if ((one == ours.end() && (other == theirs.end() || a.is_cut)) || (other == theirs.end() && b.is_cut)) continue;
    const Comparison::Parting found{source, static_cast<std::size_t>(one - ours.begin()) + 1,
                                    one != ours.end() ? *one : "", other != theirs.end() ? *other : ""};
    if (!first || lateness(found) < lateness(*first)) first = found;
  }
  return first;
}

}  // namespace

void Transcript::add(const std::string& source, std::string_view line) {
  is_cut |= bytes_ > kMostBytes;
  if (!is_cut) bytes_ += lines[source].emplace_back(line.substr(0, 1000)).size() + sizeof(std::string);
}

Comparison compare(const Compared& a, const Compared& b) {
  Comparison result{.a = a.name,
                    .b = b.name,
                    .parting = first_parting(a.transcript, b.transcript),
                    .is_cut = a.transcript.is_cut || b.transcript.is_cut};
  auto ours = facts_of(a.model);
  auto theirs = facts_of(b.model);
  for (const auto& [key, value] : theirs) ours[key];
  for (const auto& [key, value] : ours) {
    // A log says nothing of most things that a run records.
    const bool is_unknown =
        a.model.coverage.progress != b.model.coverage.progress && (value.empty() || theirs[key].empty());
    if (value != theirs[key] && !is_unknown)
      result.differences.push_back({kTopics.at(key.first), key.second, value, theirs[key]});
  }
  add_pace(result, a.model, b.model);
  return result;
}

Document document_of(const Comparison& comparison) {
  const auto shown = [](const std::string& value, const char* otherwise) {
    return value.empty() ? otherwise : shortened(value, 300);
  };
  Document document{.title = comparison.differences.empty() && !comparison.parting ? "No difference" : "What differs",
                    .lead = {"A: " + comparison.a, "B: " + comparison.b}};
  for (const auto& [topic, name, a, b] : comparison.differences) {
    auto title = topic;
    title[0] = static_cast<char>(std::toupper(title[0]));
    if (document.sections.empty() || document.sections.back().title != title)
      document.sections.push_back({.title = title, .most = 60});
    auto& lines = document.sections.back().lines;
    if (a.size() + b.size() < 70) {
      lines.push_back(strf("{}: {} in A, {} in B", name, shown(a, "absent"), shown(b, "absent")));
    } else {
      lines.insert(lines.end(), {name + ":", "  A: " + shown(a, "absent"), "  B: " + shown(b, "absent")});
    }
  }
  if (const auto& parting = comparison.parting) {
    document.sections.push_back(
        {strf("The output first differs at line {}{}", parting->line,
              parting->source.empty() ? "" : " of " + parting->source),
         {"A: " + shown(parting->a, "(it has ended)"), "B: " + shown(parting->b, "(it has ended)")}});
  } else {
    document.sections.push_back({"Output",
                                 {comparison.is_cut ? "the first 32 MiB are the same, but for times and pids"
                                                    : "the same, but for times and pids"}});
  }
  return document;
}

}  // namespace rankwatch
