#include "launcher/coordinator/look_request.h"

#include "launcher/coordinator/status_request.h"

namespace rankwatch {

void answer_look_request(const LookSources& sources, const std::string& request, const ControlServer::Answer& answer) {
  const auto& model = sources.journal.model();
  const auto answer_when_written = [&after_writing = sources.after_writing, answer](int number) {
    after_writing.then([&after_writing, answer, number] {
      answer(after_writing.is_stalled() ? std::string{kDiskIsBehind} : std::to_string(number));
    });
  };
  if (const auto status = answer_status_request(model, request)) {
    sources.after_writing.then([answer, status] { answer(*status); });
  } else if (request == "stacks" && model.run.launched && !model.run.stopping) {
    sources.snapshots.take(Occasion::user, "", answer_when_written);
  } else {
    if (request != "sync-logs") sources.journal.release();
    answer_when_written(0);
  }
}

}  // namespace rankwatch
