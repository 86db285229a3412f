#include "diagnostics/import/parsers/nvidia_smi.h"

#include <re2/re2.h>

#include <array>
#include <map>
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

std::optional<bool> yes_or_no(std::string_view text) {
  return text == "Yes" || text == "No" ? std::optional{text == "Yes"} : std::nullopt;
}

void add_to(std::optional<int>& total, std::optional<int> count) {
  if (count) total = std::min(total.value_or(0), 1 << 29) + std::min(*count, 1 << 29);
}

// Drivers have renamed these.
std::optional<int> first_number(const pugi::xml_node& gpu, std::initializer_list<const char*> paths) {
  for (const auto* path : paths) {
    if (const auto number = leading_number(text_at(gpu, path))) return number;
  }
  return std::nullopt;
}

Gpu gpu_of(const pugi::xml_node& node) {
  const auto number = [&](auto... paths) { return first_number(node, {paths...}); };
  Gpu gpu{.name = text_at(node, "product_name"),
          .pci = printable(lower_case(node.attribute("id").value())),
          .uuid = text_at(node, "uuid"),
          .memory_used_mib = number("fb_memory_usage/used"),
          .memory_total_mib = number("fb_memory_usage/total"),
          .utilization_percent = number("utilization/gpu_util"),
          .temperature_celsius = number("temperature/gpu_temp"),
          .power_watts = number("gpu_power_readings/average_power_draw", "gpu_power_readings/instant_power_draw",
                                "gpu_power_readings/power_draw", "power_readings/power_draw"),
          .power_limit_watts = number("gpu_power_readings/current_power_limit", "power_readings/power_limit"),
          .pcie_width = number("pci/pci_gpu_link_info/link_widths/current_link_width"),
          .pcie_max_width = number("pci/pci_gpu_link_info/link_widths/max_link_width"),
          .ecc_uncorrected = number("ecc_errors/volatile/double_bit/total"),
          .remap_pending = yes_or_no(text_at(node, "remapped_rows/remapped_row_pending")),
          .retirement_pending = yes_or_no(text_at(node, "retired_pages/pending_retirement")),
          .remap_failed = text_at(node, "remapped_rows/remapped_row_failure") == "Yes"};
  for (const auto& counter : node.first_element_by_path("ecc_errors/volatile")) {
    if (contains(counter.name(), "uncorrectable")) add_to(gpu.ecc_uncorrected, leading_number(counter.text().get()));
  }
  if (const auto action = text_at(node, "gpu_recovery_action"); action != "None") gpu.recovery_action = action;
  for (const auto* list : {"clocks_event_reasons", "clocks_throttle_reasons"}) {
    for (const auto& reason : node.child(list)) {
      const std::string_view name = reason.name();
      if (trim(reason.text().get()) == "Active" && contains(name, "reason_"))
        gpu.clock_reasons.emplace_back(name.substr(name.find("reason_") + 7));
    }
  }
  const auto devices = node.child("mig_devices").children("mig_device");
  gpu.mig_devices = static_cast<int>(std::distance(devices.begin(), devices.end()));
  for (const auto& process : node.child("processes").children("process_info")) {
    if (const auto pid = first_number(process, {"pid"}))
      gpu.processes.push_back(
          {*pid, std::string{base_name(text_at(process, "process_name"))}, first_number(process, {"used_memory"})});
  }
  return gpu;
}

// `path` is the headings down to the value, such as "FB Memory Usage/Used".
void set_from_query(Gpu& gpu, const std::string& path, const std::string& value) {
  static const std::map<std::string, std::optional<int> Gpu::*, std::less<>> numbers{
      {"FB Memory Usage/Used", &Gpu::memory_used_mib},
      {"FB Memory Usage/Total", &Gpu::memory_total_mib},
      {"Utilization/Gpu", &Gpu::utilization_percent},
      {"Utilization/GPU", &Gpu::utilization_percent},
      {"Temperature/GPU Current Temp", &Gpu::temperature_celsius},
      {"Power Readings/Power Draw", &Gpu::power_watts},
      {"GPU Power Readings/Power Draw", &Gpu::power_watts},
      {"GPU Power Readings/Average Power Draw", &Gpu::power_watts},
      {"Power Readings/Power Limit", &Gpu::power_limit_watts},
      {"GPU Power Readings/Current Power Limit", &Gpu::power_limit_watts},
      {"PCI/GPU Link Info/Link Width/Current", &Gpu::pcie_width},
      {"PCI/GPU Link Info/Link Width/Max", &Gpu::pcie_max_width}};
  if (const auto found = numbers.find(path); found != numbers.end()) gpu.*found->second = leading_number(value);
  if (path == "Product Name") gpu.name = value;
  if (path == "GPU UUID") gpu.uuid = value;
  if (path == "Remapped Rows/Pending") gpu.remap_pending = yes_or_no(value);
  if (path == "Remapped Rows/Remapping Failure Occurred") gpu.remap_failed = value == "Yes";
  if (path.starts_with("Retired Pages/Pending")) gpu.retirement_pending = yes_or_no(value);
  if (path == "GPU Recovery Action" && !is_one_of(value, {"None", "N/A"})) gpu.recovery_action = value;
  if (path.starts_with("ECC Errors/Volatile/") && contains_any(path, {"Uncorrectable", "Double Bit/Total"}))
    add_to(gpu.ecc_uncorrected, leading_number(value));
  if (starts_with_any(path, {"Clocks Event Reasons/", "Clocks Throttle Reasons/"}) && value == "Active")
    gpu.clock_reasons.push_back(join(split(lower_case(base_name(path)), " "), "_"));
  if (path == "Processes/Process ID") gpu.processes.push_back({.pid = leading_number(value).value_or(0)});
  if (!path.starts_with("Processes/") || gpu.processes.empty()) return;
  if (path.ends_with("/Name")) gpu.processes.back().command = base_name(value);
  if (path.ends_with("/Used GPU Memory")) gpu.processes.back().memory_mib = leading_number(value);
}

}  // namespace

std::optional<Gpus> parse_smi_xml(std::string_view xml) {
  pugi::xml_document document;
  document.load_buffer(xml.data(), xml.size());  // what came before a cut is kept
  const auto log = document.child("nvidia_smi_log");
  if (!log) return std::nullopt;
  Gpus result{.attached = first_number(log, {"attached_gpus"})};
  for (const auto* name : {"driver_version", "kmd_version"}) {
    if (result.driver_version.empty()) RE2::PartialMatch(text_at(log, name), R"(^(\d[\d.]*))", &result.driver_version);
  }
  for (const auto& node : log.children("gpu")) result.gpus.push_back(gpu_of(node));
  return result;
}

std::optional<Gpus> parse_smi_query(std::string_view text) {
  static const RE2 version{R"(^(?:Driver|KMD) Version +: *(\d[\d.]*))"};
  static const RE2 heading{R"(^GPU ([0-9A-Fa-f]+:[0-9A-Fa-f:.]+) *$)"};
  Gpus result;
  std::vector<std::pair<std::size_t, std::string>> headings;  // with their indentation
  for (const auto& line : split(printable(text), "\r\n")) {
    const auto indent = line.find_first_not_of(' ');
    const auto colon = line.find(" :");
    const std::string name{trim(line.substr(0, colon))};
    const std::string value{colon == std::string::npos ? "" : trim(std::string_view{line}.substr(colon + 2))};
    if (result.driver_version.empty()) RE2::PartialMatch(line, version, &result.driver_version);
    if (name == "Attached GPUs") result.attached = leading_number(value);
    if (std::string pci; RE2::FullMatch(line, heading, &pci)) result.gpus.push_back({.pci = lower_case(pci)});
    while (!name.empty() && !headings.empty() && headings.back().first >= indent) headings.pop_back();
    if (indent == 0 || name.empty() || result.gpus.empty() || headings.size() > 8) continue;
    const auto path = headings.empty() ? name : headings.back().second + "/" + name;
    headings.emplace_back(indent, path);
    set_from_query(result.gpus.back(), path, value);
  }
  return result.attached ? std::optional{result} : std::nullopt;
}

std::optional<Gpus> parse_smi_nvlink(std::string_view status) {
  static const RE2 heading{R"(^GPU \d+: (.*) \(UUID: (.*)\))"};
  static const RE2 link{R"(^\s*Link \d+: (\d|<inactive>))"};
  Gpus result;
  for (const auto& line : split(status, "\r\n")) {
    std::string speed;
    if (Gpu gpu; RE2::PartialMatch(printable(line), heading, &gpu.name, &gpu.uuid)) {
      result.gpus.push_back(std::move(gpu));
    } else if (!result.gpus.empty() &&
               (RE2::PartialMatch(line, link, &speed) || contains(lower_case(line), "all links are inactive"))) {
      add_to(result.gpus.back().nvlinks_up, speed.size() == 1 ? 1 : 0);
    }
  }
  return !result.gpus.empty() && result.gpus.front().nvlinks_up ? std::optional{result} : std::nullopt;
}

Health parsed(Health health) {
  if (const auto state = parse_smi_xml(std::exchange(health.xml, {}))) health.state = *state;
  return health;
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
      gpu.shows_error = contains(line, "ERR!");
    } else if (RE2::PartialMatch(line, first_row, cells.data(), &cells[1])) {
      result.gpus.push_back({.name = printable(cells[0]), .pci = lower_case(cells[1])});
      after_first_row = true;
    } else if (RE2::PartialMatch(line, process_row, &index, &pid) && index < result.gpus.size()) {
      result.gpus[index].processes.push_back({.pid = pid});
    }
  }
  return result;
}

}  // namespace rankwatch
