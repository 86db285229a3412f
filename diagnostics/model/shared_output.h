// Which of the ranks that were found below a command has printed what. They share the command's streams, so the
// launchers' tags must say it, or else the ranks' ends do.
#pragma once

#include <deque>

#include "diagnostics/model/layout.h"
#include "diagnostics/model/output.h"

namespace rankwatch {

class JobModel;

// A record of output with the found rank that wrote it, or with no rank, in place of its stream's owner. Nothing if the
// record is right as it is.
std::optional<Record> with_found_writer(const JobLayout& layout, const Record& record);

// The same for what has been folded already, once the ranks have been numbered anew.
void reassign_output(OutputModel& output, const JobLayout& layout);

// Copies of those `events` that have no rank, for each found rank that they can be put down to. `has_left_program` says
// whether a rank that still runs has left the user's code since it may have printed that error.
std::deque<LogEvent> untagged_errors_of_ranks(const JobModel& model, const std::vector<const LogEvent*>& events,
                                              const std::function<bool(Rank, const LogEvent&)>& has_left_program);

// The end of the only found rank that died of SIGKILL just after the job had failed, or null. Its peers may have
// noticed its death before its agent did, and launchers try SIGTERM first.
const Seen<RankEnded>* killed_as_job_failed(const JobModel& model);

// Whether a found rank's end is taken for its launcher's doing, since nothing shows that the job has failed of it.
bool was_ended_by_launcher(const JobModel& model, const Seen<RankEnded>& end);

}  // namespace rankwatch
