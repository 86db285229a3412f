// One stream of the command's output on its way to where it would have gone, and a copy of it to the agent.
//
// The command writes to a pipe, or to a terminal of ours if the stream is one, which passes every byte on unchanged. A
// reader that is slow or gone holds the command up or ends it as it would without rankwatch. The agent never does.
#pragma once

#include <atomic>
#include <mutex>

#include "common/base/unique_fd.h"

namespace rankwatch {

class Relay {
 public:
  // `target` is the standard output or error. Throws Error.
  explicit Relay(int target);

  [[nodiscard]] int target() const { return target_; }
  [[nodiscard]] int source() const { return source_.get(); }

  // These are closed here once they have been handed on.
  UniqueFd commands_end;
  UniqueFd agents_end;

  enum class Step { passed, idle, ended, reader_gone };
  // Passes on what one read gives.
  Step pass_once();

  // On a thread of its own: passes all on until the end. Returns how it has ended.
  Step pass_all();
  // Makes the command's next write fail, for a reader that has gone.
  void close_source() { source_.reset(); }

  // From any thread: whether all that had been written at the first call has been passed on.
  [[nodiscard]] bool has_caught_up();
  [[nodiscard]] bool has_ended() const { return has_ended_; }
  [[nodiscard]] std::size_t dropped_bytes() const { return dropped_; }
  // Waits briefly for a write under way, and lets no other begin.
  void freeze();

  // Gives our terminal the size of the real one. False if the stream is no terminal.
  bool copy_window_size() const;  // NOLINT(modernize-use-nodiscard)

 private:
  int target_;
  bool is_terminal_;
  UniqueFd source_;
  UniqueFd copy_;
  std::timed_mutex passing_;
  std::atomic<std::size_t> passed_ = 0;
  std::atomic<std::size_t> dropped_ = 0;
  std::atomic<bool> has_ended_ = false;
  std::size_t catch_up_limit_ = 0;
  bool has_warned_ = false;
};

}  // namespace rankwatch
