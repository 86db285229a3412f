#include "launcher/cli/run_history.h"

#include <algorithm>
#include <ctime>
#include <map>
#include <set>

#include "common/base/files.h"
#include "common/base/json.h"
#include "common/base/strf.h"
#include "common/records/run_directory.h"
#include "diagnostics/reports/table.h"
#include "diagnostics/verdict/restart.h"
#include "launcher/cli/latest_run.h"
#include "launcher/coordinator/control.h"
#include "launcher/coordinator/run_lock.h"
#include "launcher/launch/clock_time.h"

namespace rankwatch {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::size_t kMostRunsAtLaunch = 100;
constexpr Millis kAnswerTimeout = 1s;
constexpr int kLatelyDays = 7;
constexpr std::size_t kLongestCommand = 40;
constexpr std::size_t kLongestSummary = 100;

struct PastRun {
  std::string directory;
  Manifest manifest;
  PastAttempt last;  // its cause is empty while the run has no report
};

struct BlamedHost {
  std::map<std::string, int> classes;
  int times = 0;
  int for_hardware = 0;
  const PastRun* latest = nullptr;
};

PastAttempt stored_verdict(const std::string& directory) {
  try {
    const auto verdict = json::parsed(read_file(strf("{}/{}", directory, kReportFile)).value_or("")).at("verdict");
    return {.cause = verdict.at("class"), .summary = verdict.at("summary"), .hosts = verdict.at("hosts")};
  } catch (const json::Json::exception&) {
    return {};
  }
}

// The newest come first. A directory that holds no run any more is left out.
std::vector<PastRun> read_runs(const Strings& directories) {
  std::vector<PastRun> runs;
  std::set<std::string> ids;
  for (const auto& directory : directories) {
    try {
      auto manifest = read_manifest(directory);
      if (ids.insert(manifest.run_id).second)
        runs.push_back({directory, std::move(manifest), stored_verdict(directory)});
    } catch (const Error&) {
      continue;
    }
  }
  std::stable_sort(runs.begin(), runs.end(),
                   [](const PastRun& a, const PastRun& b) { return a.manifest.started_at > b.manifest.started_at; });
  return runs;
}

std::vector<PastRun> all_runs() {
  auto directories = remembered_runs();
  for (const auto& name : list_directory(kRunsFolder))
    directories.push_back(absolute_path(strf("{}/{}", kRunsFolder, name)));
  return read_runs(directories);
}

std::string state_of(const PastRun& run) {
  if (has_ended(run.directory)) return "ended";
  try {
    return host_of_coordinator(run.directory) || ask_coordinator(run.directory, "sync", kAnswerTimeout) ? "running"
                                                                                                        : "interrupted";
  } catch (const Error&) {
    return "running";  // its coordinator is there, and slow
  }
}

std::string as_typed(const std::string& directory) {
  const auto here = working_directory() + "/";
  return shell_quoted(one_line(directory.starts_with(here) ? directory.substr(here.size()) : directory));
}

std::string in_local_time(const std::string& utc) {
  std::tm parts{};
  if (::strptime(utc.c_str(), "%FT%TZ", &parts) == nullptr) return one_line(utc);
  return format_time(::timegm(&parts), "%F %H:%M", false);
}

std::map<std::string, BlamedHost> blamed_hosts(const std::vector<PastRun>& runs) {
  std::map<std::string, BlamedHost> hosts;
  for (const auto& run : runs) {
    auto attempts = run.manifest.attempts;
    attempts.push_back(run.last);
    for (const auto& attempt : attempts) {
      const auto cause = named<Cause>(attempt.cause).value_or(Cause::none);
      if (cause == Cause::none || cause == Cause::preempted) continue;
      for (const auto& name : std::set(attempt.hosts.begin(), attempt.hosts.end())) {
        auto& host = hosts[name];
        ++host.classes[attempt.cause];
        ++host.times;
        host.for_hardware += is_fault_of_nodes(cause) ? 1 : 0;
        if (host.latest == nullptr) host.latest = &run;
      }
    }
  }
  return hosts;
}

std::string classes_of(const BlamedHost& host) {
  Strings parts;
  for (const auto& [name, count] : host.classes) parts.push_back(strf("{} {}", count, name));
  return join(parts, ", ");
}

std::string as_result(const char* name, const Json& list) {
  return json::text_of(Json{{"format_version", kFormatVersion}, {name, list}}, 2) + "\n";
}

}  // namespace

std::string list_runs(Format format) {
  auto list = Json::array();
  std::vector<Strings> rows{{"started", "state", "run", "command", "verdict"}};
  for (const auto& run : all_runs()) {
    const auto& last = run.last;
    const auto state = state_of(run);
    list.push_back({{"directory", run.directory},
                    {"started_at", run.manifest.started_at},
                    {"state", state},
                    {"command", run.manifest.command},
                    {"restarts", run.manifest.attempts.size()},
                    {"verdict", last.cause.empty()
                                    ? Json{}
                                    : Json{{"class", last.cause}, {"hosts", last.hosts}, {"summary", last.summary}}}});
    rows.push_back({in_local_time(run.manifest.started_at), state, as_typed(run.directory),
                    shortened(one_line(shell_line(run.manifest.command)), kLongestCommand),
                    last.cause.empty() || last.cause == name_of(Cause::none)
                        ? last.cause
                        : shortened(one_line(last.cause + ": " + last.summary), kLongestSummary)});
  }
  if (format == Format::json) return as_result("runs", list);
  return list.empty() ? "There is no run yet.\n" : table_of(rows).substr(1);
}

std::string list_blamed_hosts(Format format) {
  const auto runs = all_runs();
  const auto by_name = blamed_hosts(runs);
  std::vector<std::pair<std::string, BlamedHost>> hosts{by_name.begin(), by_name.end()};
  std::stable_sort(hosts.begin(), hosts.end(), [](const auto& a, const auto& b) {
    return std::pair{a.second.for_hardware, a.second.times} > std::pair{b.second.for_hardware, b.second.times};
  });
  auto list = Json::array();
  std::vector<Strings> rows{{"host", "blamed", "for hardware", "verdicts", "last", "in run"}};
  for (const auto& [name, host] : hosts) {
    const auto& latest = *host.latest;
    list.push_back({{"host", name},
                    {"blamed", host.times},
                    {"blamed_for_hardware", host.for_hardware},
                    {"classes", host.classes},
                    {"last_started_at", latest.manifest.started_at},
                    {"last_run", latest.directory}});
    rows.push_back({one_line(name), std::to_string(host.times), std::to_string(host.for_hardware), classes_of(host),
                    in_local_time(latest.manifest.started_at), as_typed(latest.directory)});
  }
  if (format == Format::json) return as_result("nodes", list);
  return list.empty() ? strf("No host was blamed in {}.\n", counted(runs.size(), "run")) : table_of(rows).substr(1);
}

// Any other folder may be on a file system that does not answer, and that must not hold up a launch.
Strings warnings_about(const std::vector<Host>& hosts) {
  auto directories = remembered_runs();
  directories.resize(std::min(directories.size(), kMostRunsAtLaunch));
  std::erase_if(directories,
                [here = working_directory() + "/", home = own_variable("HOME") + "/"](const std::string& directory) {
                  return !directory.starts_with(here) && !directory.starts_with(home);
                });
  auto runs = read_runs(directories);
  std::erase_if(runs, [since = format_time(std::time(nullptr) - std::time_t{kLatelyDays} * 24 * 3600, "%FT%TZ", true)](
                          const PastRun& run) { return run.manifest.started_at < since; });
  auto blamed = blamed_hosts(runs);
  Strings warnings;
  for (const auto& host : hosts) {
    const auto found = blamed.extract(host.name());
    if (!found || found.mapped().for_hardware < 2) continue;
    warnings.push_back(strf("{} was blamed for its hardware {} times in the last {} days; see `rankwatch nodes`",
                            host.name(), found.mapped().for_hardware, kLatelyDays));
  }
  return warnings;
}

}  // namespace rankwatch
