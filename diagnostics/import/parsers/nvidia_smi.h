// The output of `nvidia-smi`. Each gives nothing for text that is not in its form.
#pragma once

#include <optional>
#include <string_view>

#include "common/records/gpus.h"

namespace rankwatch {

std::optional<Gpus> parse_smi_xml(std::string_view xml);        // -q -x
std::optional<Gpus> parse_smi_query(std::string_view text);     // -q
std::optional<Gpus> parse_smi_table(std::string_view table);    // without options
std::optional<Gpus> parse_smi_nvlink(std::string_view status);  // nvlink -s

// With its XML, if it has any, turned into its state.
Health parsed(Health health);

}  // namespace rankwatch
