#include "common/base/event_loop.h"

#include <sys/signalfd.h>

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <csignal>

#include "common/base/error.h"
#include "common/base/files.h"

namespace rankwatch {
namespace {

namespace asio = boost::asio;
using Descriptor = asio::posix::stream_descriptor;

// Calls `rearm` even if `call` throws, so that one exception does not silence a timer or a descriptor for good.
template <typename Call, typename Rearm>
void call_then(const Call& call, const Rearm& rearm) {
  try {
    call();
  } catch (...) {
    rearm();
    throw;
  }
  rearm();
}

// Watches a duplicate, so that one descriptor can have several watchers.
class Watcher : public std::enable_shared_from_this<Watcher> {
 public:
  Watcher(asio::io_context& io, int fd, Descriptor::wait_type condition, Callback callback)
      : fd_{duplicate(fd)}, descriptor_{io, fd_.get()}, condition_{condition}, callback_{std::move(callback)} {
    set_non_blocking(fd);
  }
  // Closing a duplicate does not take it out of the epoll set (epoll(7)); release() does.
  ~Watcher() { descriptor_.release(); }

  void wait() {
    descriptor_.async_wait(condition_, [weak = weak_from_this()](const boost::system::error_code&) {
      call_then(
          [&] {
            if (const auto self = weak.lock()) self->callback_();
          },
          [&] {
            if (const auto self = weak.lock()) self->wait();
          });
    });
  }

 private:
  UniqueFd fd_;
  Descriptor descriptor_;
  Descriptor::wait_type condition_;
  Callback callback_;
};

class Timer : public std::enable_shared_from_this<Timer> {
 public:
  Timer(asio::io_context& io, Millis delay, bool repeats, Callback callback)
      : timer_{io}, delay_{delay}, repeats_{repeats}, callback_{std::move(callback)} {}

  void wait() {
    timer_.expires_after(delay_);
    timer_.async_wait([weak = weak_from_this()](const boost::system::error_code&) {
      call_then(
          [&] {
            if (const auto self = weak.lock()) self->callback_();
          },
          [&] {
            if (const auto self = weak.lock(); self && self->repeats_) self->wait();
          });
    });
  }

 private:
  asio::steady_timer timer_;
  Millis delay_;
  bool repeats_;
  Callback callback_;
};

template <typename Source>
Subscription started(std::shared_ptr<Source> source) {
  source->wait();
  return source;
}

}  // namespace

struct EventLoop::Context {
  asio::io_context io;
};

EventLoop::EventLoop() : context_{std::make_shared<Context>()} {}

Subscription EventLoop::on_readable(int fd, Callback callback) {
  return started(std::make_shared<Watcher>(context_->io, fd, Descriptor::wait_read, std::move(callback)));
}

Subscription EventLoop::on_writable(int fd, Callback callback) {
  return started(std::make_shared<Watcher>(context_->io, fd, Descriptor::wait_write, std::move(callback)));
}

Subscription EventLoop::after(Millis delay, Callback callback) {
  return started(std::make_shared<Timer>(context_->io, delay, false, std::move(callback)));
}

Subscription EventLoop::every(Millis interval, Callback callback) {
  return started(std::make_shared<Timer>(context_->io, interval, true, std::move(callback)));
}

Subscription EventLoop::on_signals(std::initializer_list<int> signals, std::function<void(int)> callback) {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : signals) sigaddset(&set, signal);
  ::pthread_sigmask(SIG_BLOCK, &set, nullptr);
  const auto source = std::make_shared<UniqueFd>(::signalfd(-1, &set, SFD_CLOEXEC));
  if (!*source) throw os_error("cannot watch signals");
  return on_readable(source->get(), [source, callback = std::move(callback)] {
    signalfd_siginfo info{};
    if (::read(source->get(), &info, sizeof info) == sizeof info) callback(static_cast<int>(info.ssi_signo));
  });
}

Poster EventLoop::poster() {
  return [context = context_](Callback callback) { asio::post(context->io, std::move(callback)); };
}

Poster EventLoop::poster(const Lifetime& owner) {
  return [post = poster(), token = std::weak_ptr{owner.token}](Callback callback) {
    post([token, callback = std::move(callback)] {
      if (!token.expired()) callback();
    });
  };
}

void EventLoop::run() {
  const auto keep_running = asio::make_work_guard(context_->io);
  context_->io.restart();
  context_->io.run();
}

void EventLoop::stop() { context_->io.stop(); }

}  // namespace rankwatch
