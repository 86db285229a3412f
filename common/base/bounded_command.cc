#include "common/base/bounded_command.h"

#include "common/base/error.h"
#include "common/base/files.h"

namespace rankwatch {

struct BoundedCommand::Attempt {
  static constexpr std::size_t kMostOutput = 64 << 20;

  OnDone on_done;
  UniqueFd pipe;
  std::string output;
  Subscription reading;
  Subscription deadline;

  void drain() {
    while (pipe) {
      const auto bytes = read_some(pipe.get());
      if (!bytes) return;
      output += *bytes;
      if (bytes->empty() || output.size() > kMostOutput) {
        reading.reset();
        pipe.reset();
      }
    }
  }

  void finish(std::string problem) {
    if (!on_done) return;
    drain();
    reading.reset();
    deadline.reset();
    std::exchange(on_done, nullptr)({.output = std::move(output), .problem = std::move(problem)});
  }
};

void BoundedCommand::run(Program program, bool with_errors, Millis deadline, OnDone on_done) {
  const auto attempt = std::make_shared<Attempt>(Attempt{.on_done = std::move(on_done)});
  try {
    if (children_.is_running(pid_)) throw Error{"has not returned from an earlier call"};
    auto pipe = make_pipe();
    program.output = pipe.write_end.get();
    if (with_errors) program.errors = program.output;
    pid_ = children_.start(
        program, [attempt](const ExitStatus& status) { attempt->finish(status.ok() ? "" : status.describe()); });
    attempt->pipe = std::move(pipe.read_end);
    attempt->reading = loop_.on_readable(attempt->pipe.get(), [attempt] { attempt->drain(); });
    attempt->deadline = loop_.after(deadline, [this, attempt, deadline, pid = pid_] {
      children_.kill(pid);
      attempt->finish("did not answer in " + format_duration(deadline));
    });
  } catch (const Error& error) {
    loop_.poster()([attempt, problem = std::string{error.what()}] { attempt->finish(problem); });
  }
}

}  // namespace rankwatch
