// `rankwatch status`. A live run's coordinator answers it from memory, so it takes no longer in a run of weeks, and is
// up to date even while the disk is full. The status of a long run that has no coordinator is saved in its directory.
#pragma once

#include "diagnostics/model/job_model.h"

namespace rankwatch {

struct StatusRequest {
  std::string format;     // text, json or prometheus
  std::string directory;  // as the user named it
  RANKWATCH_FIELDS(format, directory)
};

std::string status_of(const JobModel& model, const StatusRequest& request, bool is_live);

// For a model of all the directory's records. It does nothing where a replay is quick, or the directory is read-only.
void save_status(const JobModel& model, const std::string& directory, const std::string& build);
// Nothing unless this build has saved one of the records as they are now.
std::optional<std::string> saved_status(const StatusRequest& request, const std::string& build);

// Nothing if no coordinator serves the directory, or one of the first release does. Throws Error.
std::optional<std::string> ask_for_status(const StatusRequest& request, Millis timeout);
// Nothing if the line asks for something else.
std::optional<std::string> answer_status_request(const JobModel& model, std::string_view line);

}  // namespace rankwatch
