// The agent's end of a probe process.
#pragma once

#include <optional>

#include "common/base/children.h"
#include "common/base/framing.h"
#include "common/base/stream.h"

namespace rankwatch {

class ProbeProcess {
 public:
  using OnFrame = std::function<void(const std::string&)>;

  ProbeProcess(EventLoop& loop, Children& children, Program program)
      : loop_{loop}, children_{children}, program_{std::move(program)} {}

  // Throws Error if the probe cannot start, or if the last one still runs: stuck probes must not pile up.
  void start(const std::vector<int>& inherited, OnFrame on_frame, Callback on_end);
  void send(std::string_view bytes) { writer_->write(bytes); }
  // Kills the probe. The only callback that follows is `on_gone`, once the probe has been reaped.
  void stop(Callback on_gone = {});
  [[nodiscard]] bool is_started() const { return writer_.has_value(); }

 private:
  EventLoop& loop_;
  Children& children_;
  Program program_;
  pid_t pid_ = 0;
  std::optional<StreamWriter> writer_;
  Subscription reading_;
  Callback on_gone_;
};

}  // namespace rankwatch
