#include "launcher/guest/relay.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "common/base/error.h"
#include "common/base/files.h"
#include "launcher/cli/printing.h"

namespace rankwatch {
namespace {

constexpr int kCopyPipeSize = 1 << 20;
constexpr std::size_t kLargestPipe = 1 << 20;  // a process that the command has left behind may write without end

Pipe make_terminal(int like) {
  UniqueFd master{::posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC)};
  std::array<char, 64> name{};
  if (!master || ::unlockpt(master.get()) != 0 || ::ptsname_r(master.get(), name.data(), name.size()) != 0)
    throw os_error("cannot open a terminal");
  auto slave = open_file(name.data(), O_RDWR | O_NOCTTY);
  termios settings{};
  if (!slave || ::tcgetattr(like, &settings) != 0) throw os_error("cannot open a terminal");
  settings.c_oflag &= ~OPOST;  // the real terminal does that
  ::tcsetattr(slave.get(), TCSANOW, &settings);
  return {std::move(master), std::move(slave)};
}

}  // namespace

Relay::Relay(int target) : target_{target}, is_terminal_{::isatty(target) != 0} {
  auto stream = is_terminal_ ? make_terminal(target) : make_pipe();
  source_ = std::move(stream.read_end);
  commands_end = std::move(stream.write_end);
  auto copy = make_pipe();
  copy_ = std::move(copy.write_end);
  agents_end = std::move(copy.read_end);
  ::fcntl(copy_.get(), F_SETPIPE_SZ, kCopyPipeSize);
  set_non_blocking(source_.get());
  set_non_blocking(copy_.get());
  copy_window_size();
}

bool Relay::copy_window_size() const {
  winsize size{};
  return is_terminal_ && ::ioctl(target_, TIOCGWINSZ, &size) == 0 && ::ioctl(source_.get(), TIOCSWINSZ, &size) == 0;
}

Relay::Step Relay::pass_once() {
  const std::lock_guard lock{passing_};
  const auto bytes = read_some(source_.get());
  if (!bytes) return Step::idle;
  if (bytes->empty()) return Step::ended;
  const auto copied = ::write(copy_.get(), bytes->data(), bytes->size());
  if (copied >= 0 || errno == EAGAIN) dropped_ += bytes->size() - std::max<ssize_t>(copied, 0);
  if (!write_all(target_, *bytes)) {
    if (errno == EPIPE || errno == EIO) return Step::reader_gone;
    if (!std::exchange(has_warned_, true)) print_message("warning: cannot write the command's output: " + errno_text());
  }
  passed_ += bytes->size();
  return Step::passed;
}

Relay::Step Relay::pass_all() {
  auto step = Step::idle;
  while (step == Step::idle || step == Step::passed) {
    if (step == Step::idle) await_readable(source_.get(), 1h);
    step = pass_once();
  }
  has_ended_ = true;
  return step;
}

bool Relay::has_caught_up() {
  if (catch_up_limit_ == 0) catch_up_limit_ = passed_ + kLargestPipe;
  if (has_ended_ || passed_ >= catch_up_limit_) return true;
  const std::unique_lock lock{passing_, std::try_to_lock};
  return lock && !await_readable(source_.get(), 0ms);
}

void Relay::freeze() { static_cast<void>(passing_.try_lock_for(1s)); }

}  // namespace rankwatch
