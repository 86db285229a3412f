// The output of `nvidia-smi` and `nvidia-smi -q -x`. What a tool did not say, or said as "N/A", stays empty.
#pragma once

#include <optional>

#include "common/base/text.h"

namespace rankwatch {

struct Gpu {
  std::string name;
  std::string pci;
  std::string uuid;
  std::optional<int> memory_used_mib;
  std::optional<int> memory_total_mib;
  std::optional<int> utilization_percent;
  std::optional<int> temperature_celsius;
  std::vector<int> pids;
  Strings problems;  // such as "2 uncorrected ECC errors"
};

struct Gpus {
  std::string driver_version;
  std::vector<Gpu> gpus;
};

// Nothing for text that is not such output.
std::optional<Gpus> parse_smi_xml(std::string_view xml);
std::optional<Gpus> parse_smi_table(std::string_view table);

}  // namespace rankwatch
