// A process's one event loop, and the only user of Asio's headers besides the process launcher.
// Callbacks run on the thread that calls run(). A callback may drop its own Subscription.
#pragma once

#include <functional>
#include <initializer_list>
#include <memory>

#include "common/base/duration.h"

namespace rankwatch {

using Callback = std::function<void()>;

// The callback is never called once the last copy of its subscription is gone.
using Subscription = std::shared_ptr<void>;

// Hands a callback to the loop from any thread; harmless after the loop has ended.
using Poster = std::function<void(Callback)>;

// A member by which others can tell whether its owner is still there.
struct Lifetime {
  Subscription token = std::make_shared<bool>();
};

class EventLoop {
 public:
  EventLoop();

  // These repeat for as long as the condition holds, and make `fd` non-blocking.
  [[nodiscard]] Subscription on_readable(int fd, Callback callback);
  [[nodiscard]] Subscription on_writable(int fd, Callback callback);

  [[nodiscard]] Subscription after(Millis delay, Callback callback);
  [[nodiscard]] Subscription every(Millis interval, Callback callback);

  // Blocks the signals, so call it before starting any thread.
  [[nodiscard]] Subscription on_signals(std::initializer_list<int> signals, std::function<void(int)> callback);

  [[nodiscard]] Poster poster();
  // For an owner that may go before the loop does: what is posted runs only while `owner` lives.
  [[nodiscard]] Poster poster(const Lifetime& owner);

  // An exception from a callback leaves run(), which may then be called again. Every subscription stays in force,
  // also the one whose callback threw.
  void run();
  void stop();

 private:
  struct Context;
  std::shared_ptr<Context> context_;
};

}  // namespace rankwatch
