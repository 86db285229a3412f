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

  // Throws Error if it cannot, or if the last one is still there: stuck probes must not pile up.
  void start(const std::vector<int>& inherited, OnFrame on_frame, Callback on_end);
  void send(std::string_view bytes) { writer_->write(bytes); }
  // Kills it. No callback follows but `on_gone`, once it has been reaped.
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
