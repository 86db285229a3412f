#include "agent/observe/probe_process.h"

#include "common/base/error.h"
#include "common/base/sockets.h"

namespace rankwatch {

void ProbeProcess::start(const std::vector<int>& inherited, OnFrame on_frame, Callback on_end) {
  if (children_.is_running(pid_)) throw Error{"an earlier probe is stuck in the kernel"};
  const auto channel = make_socket_pair();
  auto program = program_;
  program.input = channel.theirs.get();
  program.inherited = inherited;
  pid_ = children_.start(program, [this](const ExitStatus&) {
    if (on_gone_) std::exchange(on_gone_, nullptr)();
  });
  writer_.emplace(loop_, channel.ours.get());
  reading_ = read_stream(loop_, channel.ours.get(),
                         [this, frames = FrameReader{}, on_frame = std::move(on_frame),
                          on_end = std::move(on_end)](std::string_view bytes) mutable {
                           frames.add(bytes);
                           for (std::optional<std::string> frame; is_started() && (frame = frames.next());)
                             on_frame(*frame);
                           if (bytes.empty()) on_end();
                         });
}

void ProbeProcess::stop(Callback on_gone) {
  reading_.reset();
  writer_.reset();
  children_.kill(pid_);
  on_gone_ = std::move(on_gone);
  if (on_gone_ && !children_.is_running(pid_)) loop_.poster()(std::exchange(on_gone_, nullptr));
}

}  // namespace rankwatch
