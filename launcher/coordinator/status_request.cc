#include "launcher/coordinator/status_request.h"

#include "common/base/json.h"
#include "diagnostics/reports/json_report.h"
#include "diagnostics/reports/run_state.h"
#include "diagnostics/reports/status_report.h"
#include "diagnostics/verdict/diagnose.h"
#include "launcher/coordinator/control.h"

namespace rankwatch {
namespace {

constexpr std::string_view kStatusWord = "status ";  // starts the request and its answer

}  // namespace

std::string status_of(const JobModel& model, const StatusRequest& request, bool is_live) {
  const auto verdict = diagnose(model);
  const auto state = run_state(model, is_live);
  if (request.format == "prometheus") return prometheus_status(model, verdict, state);
  return (request.format == "json" ? json_status : text_status)(model, verdict, request.directory, state);
}

std::optional<std::string> ask_for_status(const StatusRequest& request, Millis timeout) {
  const auto answer = ask_coordinator(request.directory, std::string{kStatusWord} + json::stored(request), timeout);
  if (!answer || !answer->starts_with(kStatusWord)) return std::nullopt;
  return answer->substr(kStatusWord.size()) + "\n";
}

std::optional<std::string> answer_status_request(const JobModel& model, std::string_view line) {
  if (!line.starts_with(kStatusWord)) return std::nullopt;
  const auto request = json::from_text<StatusRequest>(line.substr(kStatusWord.size()));
  return std::string{kStatusWord} + status_of(model, request, true);
}

}  // namespace rankwatch
