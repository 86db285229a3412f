// Reports for programs, as docs/reference.md describes them. Members may be added, but never changed or removed.
#pragma once

#include "diagnostics/check/check_result.h"
#include "diagnostics/model/job_model.h"
#include "diagnostics/profile/job_profile.h"
#include "diagnostics/reports/comparison.h"
#include "diagnostics/reports/shaping_report.h"
#include "diagnostics/reports/stack_choice.h"
#include "diagnostics/verdict/verdict.h"

namespace rankwatch {

std::string json_report(const JobModel& model, const Verdict& verdict);
std::string json_stacks(const JobModel& model, const Snapshot& snapshot, const StackChoice& choice);
std::string json_profile(const JobModel& model, const JobProfile& profile);
std::string json_status(const JobModel& model, const Verdict& verdict, const std::string& directory,
                        std::string_view state);
std::string json_comparison(const Comparison& comparison);
std::string json_plan(const Manifest& manifest);
std::string json_policy(const Policy& policy);
std::string json_check(const CheckResult& outcome);
std::string json_limits(const std::vector<HostLimits>& hosts);
std::string json_sweep(const std::vector<SweepPoint>& points);
// A flat object, such as {"run": "..."}.
std::string json_object(const std::map<std::string, std::string>& members);

struct RankLog {
  Rank rank = 0;
  std::string output;
  std::string errors;
};
std::string json_logs(const JobModel& model, const std::vector<RankLog>& logs);

// A node's parsed GPU state, as stored beside the raw output.
std::string json_gpus(const JobModel& model, Node node, const Snapshot& snapshot);

}  // namespace rankwatch
