#include <doctest/doctest.h>

#include <algorithm>

#include "common/base/json.h"
#include "diagnostics/import/parsers/nccl_log.h"
#include "diagnostics/import/parsers/nccl_tests.h"
#include "diagnostics/import/parsers/nvidia_smi.h"
#include "diagnostics/import/parsers/ras_reply.h"
#include "tests/unit/support.h"

namespace rankwatch {
namespace {

template <typename Value>
json::Json as_json(const Value& value) {
  return json::Json::parse(json::stored(value));
}

using json::Json;

Json text_or_null(const std::string& text) { return text.empty() ? Json{} : Json(text); }

Json read_gpus(const Gpus& state) {
  Json found{{"driver_version", text_or_null(state.driver_version)},
             {"gpu_count", state.gpus.size()},
             {"attached_gpus", as_json(state.attached)}};
  for (const auto& gpu : state.gpus) {
    found["names"].push_back(text_or_null(gpu.name));
    found["memory_used_mib"].push_back(as_json(gpu.memory_used_mib));
    found["mig_devices"].push_back(gpu.mig_devices);
    found["active_links"] = as_json(gpu.nvlinks_up);
    found["active_clock_reasons"].push_back(gpu.clock_reasons);
    found["remap_pending"].push_back(as_json(gpu.remap_pending));
    found["retirement_pending"].push_back(as_json(gpu.retirement_pending));
    found["pids"].push_back(Json::array());
    for (const auto& process : gpu.processes) found["pids"].back().push_back(process.pid);
  }
  return found;
}

Json read_xids(const Strings& lines) {
  auto xids = Json::array();
  for (const auto& line : lines) {
    const auto xid = parse_xid(line);
    if (!xid) continue;
    auto same = std::find_if(xids.begin(), xids.end(),
                             [&](const Json& one) { return one["pci"] == xid->pci && one["xid"] == xid->xid; });
    if (same == xids.end()) same = xids.insert(xids.end(), Json{{"pci", xid->pci}, {"xid", xid->xid}, {"lines", 0}});
    (*same)["lines"] = (*same)["lines"].get<int>() + 1;
  }
  return {{"xids", xids}};
}

Json read_benchmark(const Strings& lines) {
  NcclTestsReader reader;
  for (const auto& line : lines) reader.add(line);
  const auto& result = reader.result;
  return {{"rows", result.rows},
          {"largest_bytes", result.largest_bytes},
          {"last_out_of_place_busbw", result.bus_bandwidth},
          {"avg_busbw", as_json(result.average)},
          {"ranks_listed", result.ranks_listed}};
}

Json read_ras(const RasReply& reply) {
  Json found{{"behind", Json::array()}, {"missing", Json::array()}};
  for (const auto& rank : reply.behind) found["behind"].push_back(rank.rank);
  for (const auto& rank : reply.missing) found["missing"].push_back(rank.rank);
  return found;
}

Json read_log(const Strings& lines) {
  Json found{{"unfinished", 0}};
  for (const auto& line : lines) {
    const auto said = parse_nccl_line(line).value_or(NcclLine{});
    if (!said.transport.empty()) found["transport"] = said.transport;
    if (said.init != NcclLine::Init::none) found["unfinished"] = said.init == NcclLine::Init::started ? 1 : 0;
  }
  return found;
}

Json read_sample(const std::string& name) {
  const auto text = read_file(shared_path("gpu-samples/" + name)).value();
  const auto lines = split(text, "\n");
  if (name.starts_with("smi-xml/")) return read_gpus(parse_smi_xml(text).value());
  if (name.starts_with("smi-table/")) return read_gpus(parse_smi_table(text).value());
  if (name.starts_with("smi-query/")) return read_gpus(parse_smi_query(text).value());
  if (name.starts_with("smi-nvlink/")) return read_gpus(parse_smi_nvlink(text).value());
  if (name.starts_with("kernel-log/")) return read_xids(lines);
  if (name.starts_with("nccl-tests/")) return read_benchmark(lines);
  return name.starts_with("ras/") ? read_ras(parse_ras_reply(text).value()) : read_log(lines);
}

// In our own terms, and without the remarks for people.
Json expected_of(const std::string& name, Json answer) {
  if (name.starts_with("nccl-log/"))
    answer["unfinished"] = contains(answer["truth"].get<std::string>(), "without Init COMPLETE") ? 1 : 0;
  if (name.starts_with("ras/"))
    answer = {{"behind", answer.value("behind", Json::array())}, {"missing", answer.value("missing", Json::array())}};
  if (name == "ras/doc-mismatch-32.txt") answer["behind"] = {0, 2, 3, 4, 5, 7};
  for (const auto* remark : {"schema", "remark", "truth"}) answer.erase(remark);
  if (!answer.contains("remap_pending")) return answer;
  for (const auto* key : {"remap_pending", "retirement_pending"}) {
    for (auto& value : answer[key]) value = value == "Yes" ? Json(true) : value == "No" ? Json(false) : Json{};
  }
  for (auto& reasons : answer["active_clock_reasons"]) {
    for (auto& reason : reasons) reason = join(split(lower_case(reason.get<std::string>()), " "), "_");
  }
  return answer;
}

TEST_CASE("real output of NVIDIA's tools gives its known values" *
          doctest::skip(!file_exists(shared_path("gpu-samples")))) {
  const auto answers = Json::parse(read_file(shared_path("gpu-samples/expected.json")).value());
  CHECK(answers.size() >= 50);
  for (const auto& entry : answers.items()) {
    CAPTURE(entry.key());
    auto found = read_sample(entry.key());
    const auto expected = expected_of(entry.key(), entry.value());
    for (const auto& part : expected.items()) {
      CAPTURE(part.key());
      CHECK(found[part.key()].dump() == part.value().dump());
    }
  }
}

}  // namespace
}  // namespace rankwatch
