#include "launcher/selftest/selftest_result.h"

#include <algorithm>
#include <array>

#include "common/base/json.h"
#include "common/base/strf.h"
#include "common/records/manifest.h"

namespace rankwatch {
namespace {

const char* name_of_result(SelftestCase::Result result) {
  return std::array{"right", "wrong", "skipped"}.at(static_cast<std::size_t>(result));
}

}  // namespace

std::size_t SelftestResult::count(SelftestCase::Result result) const {
  return std::count_if(cases.begin(), cases.end(), [&](const SelftestCase& one) { return one.result == result; });
}

std::string selftest_heading(const SelftestResult& result) {
  const auto& machine = result.machine;
  auto text = strf("PyTorch {}, {} on {}. ", printable(machine.torch),
                   counted(result.hosts * result.ranks_per_host, "rank"), counted(result.hosts, "host"));
  if (machine.gpus == 0) {
    text += "PyTorch finds no GPU, so the jobs run on gloo and say nothing about GPUs.";
  } else {
    text += strf("NCCL {} on {}{}.", printable(machine.nccl), printable(machine.gpu),
                 machine.gpus < result.ranks_per_host ? ", which ranks share" : "");
  }
  return text + strf("\n\n{:17}{:9}{:6}{}\n", "Job", "Result", "Time", "Verdict");
}

std::string selftest_row(const SelftestCase& one) {
  using Result = SelftestCase::Result;
  auto text = strf("{:17}{:9}{:6}{}\n", one.name, name_of_result(one.result),
                   one.length > 0ms ? format_duration(one.length) : "",
                   one.result == Result::skipped ? one.summary : one.found);
  if (one.result == Result::wrong)
    text += strf("{:32}expected: {}\n{:32}it said: {}\n", "", one.expected, "", one.summary);
  return text;
}

std::string selftest_ending(const SelftestResult& result) {
  std::string text = "\nEvidence\n";
  for (const auto& source : result.sources)
    text += strf("  {:20}{}\n", source.name, source.works ? "works" : "missing: " + source.without);
  if (result.step_seconds && result.bare_step_seconds) {
    text += strf(
        "\nA step takes {:.2f} ms, and {:.2f} ms without the preloaded library and the flight recorder: {:+.1f}%.\n",
        1000 * *result.step_seconds, 1000 * *result.bare_step_seconds,
        100 * (*result.step_seconds / *result.bare_step_seconds - 1));
  }
  const auto right = result.count(SelftestCase::Result::right);
  return text + strf("\n{} of {} verdicts are right. For a bug report, the runs are packed in {}\n", right,
                     right + result.count(SelftestCase::Result::wrong), result.bundle);
}

std::string json_selftest(const SelftestResult& result) {
  using Json = nlohmann::ordered_json;
  const auto or_nothing = [](std::optional<double> value) { return value ? Json(*value) : Json{}; };
  auto cases = Json::array();
  for (const auto& one : result.cases) {
    cases.push_back({{"name", one.name},
                     {"result", name_of_result(one.result)},
                     {"expected", one.expected},
                     {"verdict", one.found},
                     {"summary", one.summary},
                     {"seconds", seconds_of(one.length)}});
  }
  auto sources = Json::object();
  for (const auto& source : result.sources) sources[source.name] = source.works;
  const Json selftest{{"backend", result.machine.gpus > 0 ? "nccl" : "gloo"},
                      {"torch", result.machine.torch},
                      {"nccl", result.machine.nccl},
                      {"gpu", result.machine.gpu},
                      {"ranks", result.hosts * result.ranks_per_host},
                      {"cases", cases},
                      {"evidence", sources},
                      {"step_seconds", or_nothing(result.step_seconds)},
                      {"bare_step_seconds", or_nothing(result.bare_step_seconds)},
                      {"bundle", result.bundle}};
  return json::text_of(Json{{"format_version", kFormatVersion}, {"selftest", selftest}}, 2) + "\n";
}

}  // namespace rankwatch
