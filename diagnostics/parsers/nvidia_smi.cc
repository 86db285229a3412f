#include "diagnostics/parsers/nvidia_smi.h"

#include <re2/re2.h>

#include <array>
#include <pugixml.hpp>
#include <utility>

#include "common/base/strf.h"

namespace rankwatch {
namespace {

// "19818 MiB", "27C"
std::optional<int> leading_number(std::string_view text) {
  text = trim(text);
  return parse_number<int>(text.substr(0, text.find_first_not_of("0123456789")));
}

std::string text_at(const pugi::xml_node& node, const char* path) {
  const auto text = trim(node.first_element_by_path(path).text().get());
  return text == "N/A" ? "" : printable(text);
}

Strings problems_of(const pugi::xml_node& gpu) {
  Strings problems;
  int uncorrected = leading_number(text_at(gpu, "ecc_errors/volatile/double_bit/total")).value_or(0);
  for (const auto& counter : gpu.first_element_by_path("ecc_errors/volatile")) {
    if (contains(counter.name(), "uncorrectable")) uncorrected += leading_number(counter.text().get()).value_or(0);
  }
  if (uncorrected > 0) problems.push_back(counted(uncorrected, "uncorrected ECC error"));
  if (text_at(gpu, "remapped_rows/remapped_row_failure") == "Yes") problems.emplace_back("row remapping failed");
  if (const auto action = text_at(gpu, "gpu_recovery_action"); !action.empty() && action != "None")
    problems.push_back("the driver asks for: " + action);
  for (const auto* list : {"clocks_event_reasons", "clocks_throttle_reasons"}) {
    for (const auto& reason : gpu.child(list)) {
      const std::string_view name = reason.name();
      if (name.ends_with("_slowdown") && trim(reason.text().get()) == "Active")
        problems.emplace_back(name.substr(name.find("reason_") + 7));
    }
  }
  return problems;
}

}  // namespace

std::optional<Gpus> parse_smi_xml(std::string_view xml) {
  pugi::xml_document document;
  document.load_buffer(xml.data(), xml.size());  // what came before a cut is kept
  const auto log = document.child("nvidia_smi_log");
  if (!log) return std::nullopt;

  Gpus result;
  for (const auto* name : {"driver_version", "kmd_version"}) {
    if (result.driver_version.empty()) RE2::PartialMatch(text_at(log, name), R"(^(\d[\d.]*))", &result.driver_version);
  }
  for (const auto& node : log.children("gpu")) {
    Gpu gpu{.name = text_at(node, "product_name"),
            .pci = lower_case(node.attribute("id").value()),
            .uuid = text_at(node, "uuid"),
            .memory_used_mib = leading_number(text_at(node, "fb_memory_usage/used")),
            .memory_total_mib = leading_number(text_at(node, "fb_memory_usage/total")),
            .utilization_percent = leading_number(text_at(node, "utilization/gpu_util")),
            .temperature_celsius = leading_number(text_at(node, "temperature/gpu_temp")),
            .problems = problems_of(node)};
    for (const auto& process : node.child("processes").children("process_info")) {
      if (const auto pid = leading_number(text_at(process, "pid"))) gpu.pids.push_back(*pid);
    }
    result.gpus.push_back(std::move(gpu));
  }
  return result;
}

std::optional<Gpus> parse_smi_table(std::string_view table) {
  static const RE2 version{R"((?:Driver|KMD) Version: *(\d[\d.]*))"};
  static const RE2 first_row{R"(^\| +\d+ +(.+?) +(?:On|Off|N/A|ERR!) *\| *([0-9A-Fa-f]+:[0-9A-Fa-f:.]+))"};
  static const RE2 second_row{R"(^\| *\S+ +(\S+) [^|]*\| *(\S+) */ *(\S+) *\| *(\S+))"};
  static const RE2 process_row{R"(^\| +(\d+) +(?:\S+ +\S+ +)?(\d+) +[CGM+]+ )"};

  Gpus result;
  if (!RE2::PartialMatch({table.data(), table.size()}, version, &result.driver_version)) return std::nullopt;
  bool after_first_row = false;
  for (const auto& line : split(table, "\r\n")) {
    std::array<std::string, 4> cells;
    std::size_t index = 0;
    int pid = 0;
    if (std::exchange(after_first_row, false) &&
        RE2::PartialMatch(line, second_row, cells.data(), &cells[1], &cells[2], &cells[3])) {
      auto& gpu = result.gpus.back();
      gpu.temperature_celsius = leading_number(cells[0]);
      gpu.memory_used_mib = leading_number(cells[1]);
      gpu.memory_total_mib = leading_number(cells[2]);
      gpu.utilization_percent = leading_number(cells[3]);
      if (contains(line, "ERR!")) gpu.problems.emplace_back("nvidia-smi shows ERR!");
    } else if (RE2::PartialMatch(line, first_row, cells.data(), &cells[1])) {
      result.gpus.push_back({.name = printable(cells[0]), .pci = lower_case(cells[1])});
      after_first_row = true;
    } else if (RE2::PartialMatch(line, process_row, &index, &pid) && index < result.gpus.size()) {
      result.gpus[index].pids.push_back(pid);
    }
  }
  return result;
}

}  // namespace rankwatch
