#include "launcher/cli/display.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <utility>

#include "common/base/exit_status.h"
#include "common/base/framing.h"
#include "diagnostics/reports/document.h"
#include "launcher/cli/printing.h"

namespace rankwatch {
namespace {

constexpr int kBlockedSeconds = 3;

int signal_socket = -1;
int null_device = -1;
volatile std::sig_atomic_t is_stopping = 0;
volatile std::sig_atomic_t fd_being_written = -1;
volatile std::sig_atomic_t has_written_lately = 0;
volatile std::sig_atomic_t has_given_up = 0;

// Once the job is being stopped, a reader that takes nothing must not keep this command alive. The blocked write is
// restarted, and then goes to /dev/null.
void give_up_blocked_write(int /*signal*/) {
  const int saved = errno;
  if (has_written_lately == 0 && fd_being_written >= 0) {
    ::dup2(null_device, fd_being_written);
    has_given_up = 1;
  }
  has_written_lately = 0;
  ::alarm(kBlockedSeconds);
  errno = saved;
}

bool write_watched(int fd, std::string_view text) {
  constexpr std::size_t kPiece = 64 << 10;
  bool is_written = true;
  for (; is_written && !text.empty(); text.remove_prefix(std::min(text.size(), kPiece))) {
    has_written_lately = 1;
    fd_being_written = fd;
    is_written = write_all(fd, text.substr(0, kPiece));
    fd_being_written = -1;
  }
  return is_written;
}

// From the handler itself, so that a signal gets through while this process waits for a slow terminal.
void pass_on(int signal) {
  const int saved = errno;
  const auto byte = static_cast<char>(signal);
  const bool stops_job = signal != SIGUSR1 && signal != SIGUSR2;
  if (::send(signal_socket, &byte, 1, MSG_NOSIGNAL | MSG_DONTWAIT) < 0 && stops_job) ::_exit(kExitSignalBase + signal);
  if (stops_job && is_stopping == 0) {
    is_stopping = 1;
    has_written_lately = 0;
    ::alarm(kBlockedSeconds);
  }
  errno = saved;
}

void pass_signals_to(int socket) {
  signal_socket = socket;
  static const auto null = open_file("/dev/null", O_WRONLY);
  null_device = null.get();
  std::signal(SIGALRM, give_up_blocked_write);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2}) {
    struct sigaction action {};
    ::sigaction(signal, nullptr, &action);
    if (signal == SIGHUP && action.sa_handler == SIG_IGN) continue;  // nohup
    action.sa_handler = pass_on;
    action.sa_flags = SA_RESTART;
    ::sigaction(signal, &action, nullptr);
  }
}

}  // namespace

std::optional<FeedItem> Display::show(int feed) {
  pass_signals_to(feed);
  FrameReader frames;
  for (std::optional<std::string> bytes; !(bytes = read_some(feed, SIZE_MAX)) || !bytes->empty();) {
    frames.add(bytes.value_or(""));
    while (const auto frame = frames.next()) {
      auto item = decode_feed_item(*frame);
      if (item.kind == FeedItem::Kind::exit || item.kind == FeedItem::Kind::started) return item;
      show(item);
    }
  }
  return std::nullopt;
}

void Display::begin_attempt(const std::string& counts) {
  ranks_per_node_.clear();
  first_ranks_ = {0};
  for (const auto& line : split(counts, "\n")) {
    ranks_per_node_.push_back(parse_number<int>(line).value_or(0));
    first_ranks_.push_back(first_ranks_.back() + ranks_per_node_.back());
  }
  logs_.begin_attempt();
}

int Display::local_rank_of(const FeedItem& item) const {
  return item.number - (item.node < std::ssize(first_ranks_) ? first_ranks_[item.node] : 0);
}

void Display::show(const FeedItem& item) {
  const bool is_output = item.kind == FeedItem::Kind::output;
  text_.clear();
  if (item.kind == FeedItem::Kind::hosts) {
    hosts_ = split(item.bytes, "\n");
    output_ = errors_ = {};
  } else if (item.kind == FeedItem::Kind::ranks) {
    begin_attempt(item.bytes);
  } else if (item.kind == FeedItem::Kind::bootstrap) {
    on_bootstrap_(item.bytes);
  } else if (item.kind == FeedItem::Kind::message) {
    if (!shows_messages_) return;
    text_ = item.bytes.starts_with("\nVerdict: ") && wants_colour(STDERR_FILENO) ? coloured(item.bytes)
                                                                                 : printable(item.bytes);
  } else if (output_fd_ >= 0 && logs_.add(item.node, local_rank_of(item), !is_output, item.bytes) &&
             has_given_up == 0) {
    (is_output ? output_ : errors_).add(text_, item.number, hosts_.at(item.node), item.bytes, monotonic_now());
  }
  // A reader that has gone, as `head` does, is no reason to end a job.
  if (!text_.empty() && !write_watched(is_output ? output_fd_ : STDERR_FILENO, text_) && is_output &&
      !std::exchange(output_failed_, true))
    print_message("cannot write to standard output: " + errno_text() +
                  "; the job goes on, and `rankwatch logs` has its output");
}

}  // namespace rankwatch
