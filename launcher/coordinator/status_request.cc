#include "launcher/coordinator/status_request.h"

#include "common/base/files.h"
#include "common/base/json.h"
#include "common/base/strf.h"
#include "diagnostics/reports/json_report.h"
#include "diagnostics/reports/run_state.h"
#include "diagnostics/reports/status_report.h"
#include "diagnostics/verdict/diagnose.h"
#include "launcher/coordinator/control.h"

namespace rankwatch {
namespace {

constexpr std::string_view kStatusWord = "status ";  // starts the request and its answer
constexpr std::uint64_t kQuickReplay = 8 << 20;

std::string saved_file(const StatusRequest& request) { return strf("{}/status.{}", request.directory, request.format); }

// The first line of a saved status. In the rest, its text stands for the directory, which each user may spell anew.
std::string key_of(const std::string& directory, const std::string& build) {
  return strf("{}-{}-{}-{}", build, file_size("/proc/self/exe"), read_manifest(directory).attempts.size(),
              file_size(directory + "/" + kEventsFile));
}

}  // namespace

std::string status_of(const JobModel& model, const StatusRequest& request, bool is_live) {
  const auto verdict = diagnose(model);
  const auto state = run_state(model, is_live);
  if (request.format == "prometheus") return prometheus_status(model, verdict, state);
  return (request.format == "json" ? json_status : text_status)(model, verdict, request.directory, state);
}

void save_status(const JobModel& model, const std::string& directory, const std::string& build) {
  if (file_size(directory + "/" + kEventsFile) < kQuickReplay) return;
  try {
    const auto key = key_of(directory, build);
    for (const auto* format : {"text", "json", "prometheus"})
      replace_file(saved_file({format, directory}), key + "\n" + status_of(model, {format, key}, false));
  } catch (const Error&) {
    return;  // `status` then replays the records
  }
}

std::optional<std::string> saved_status(const StatusRequest& request, const std::string& build) {
  auto text = read_file(saved_file(request));
  const auto key = key_of(request.directory, build);
  if (!text || !text->starts_with(key + "\n")) return std::nullopt;
  text->erase(0, key.size() + 1);
  const bool is_json = request.format == "json";
  const auto old_name = is_json ? json::stored(key) : key;
  if (const auto at = text->find(old_name); at != std::string::npos)
    text->replace(at, old_name.size(), is_json ? json::stored(request.directory) : printable(request.directory));
  return text;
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
