// `rankwatch status`. A live run's coordinator answers it from memory, so it takes no longer in a run of weeks, and is
// up to date even while the disk is full.
#pragma once

#include "diagnostics/model/job_model.h"

namespace rankwatch {

struct StatusRequest {
  std::string format;     // text, json or prometheus
  std::string directory;  // as the user named it
  RANKWATCH_FIELDS(format, directory)
};

std::string status_of(const JobModel& model, const StatusRequest& request, bool is_live);

// Nothing if no coordinator serves the directory, or one of the first release does. Throws Error.
std::optional<std::string> ask_for_status(const StatusRequest& request, Millis timeout);
// Nothing if the line asks for something else.
std::optional<std::string> answer_status_request(const JobModel& model, std::string_view line);

}  // namespace rankwatch
