// What the reports for programs share.
#pragma once

#include "common/base/json.h"
#include "diagnostics/profile/job_profile.h"

namespace rankwatch {

using Json = nlohmann::ordered_json;

constexpr int kReportVersion = 1;

inline Json or_null(const std::string& text) { return text.empty() ? Json{} : Json(text); }
inline Json or_null(std::optional<int> number) { return number ? Json(*number) : Json{}; }

inline std::string versioned(const Json& members) {
  Json whole{{"format_version", kReportVersion}};
  whole.update(members);
  return json::text_of(whole, 2) + "\n";
}

Json json_of_bottleneck(const JobModel& model, const JobProfile& profile, const Bottleneck& bottleneck);

}  // namespace rankwatch
