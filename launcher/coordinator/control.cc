#include "launcher/coordinator/control.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <climits>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/sockets.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

constexpr auto kSocketFile = "control.sock";
constexpr std::size_t kLongestNumber = 8;

// A socket's path may have about 100 bytes; the directory's may have more.
std::string socket_in(const UniqueFd& directory) { return strf("/proc/self/fd/{}/{}", directory.get(), kSocketFile); }

std::string stand_in_for(const UniqueFd& directory) {
  struct stat status {};
  ::fstat(directory.get(), &status);
  return strf("@rankwatch-control-{}-{}", status.st_dev, status.st_ino);
}

}  // namespace

ControlServer::ControlServer(EventLoop& loop, const std::string& directory, OnRequest on_request)
    : loop_{loop}, on_request_{std::move(on_request)}, directory_{open_file(directory, O_PATH)} {
  if (!connect_unix(socket_in(directory_))) ::unlinkat(directory_.get(), kSocketFile, 0);  // a dead coordinator's
  listener_ = listen_unix(socket_in(directory_));
  if (!listener_) listener_ = listen_unix(stand_in_for(directory_));
  if (!listener_) throw os_error("cannot make the control socket in " + directory);
  accepting_ = loop.on_readable(listener_.get(), [this] { accept(); });
}

void ControlServer::close() {
  accepting_.reset();
  listener_.reset();
  ::unlinkat(directory_.get(), kSocketFile, 0);
}

void ControlServer::accept() {
  auto socket = accept_own_user(listener_.get());
  if (!socket) return;
  const auto client = clients_.insert(clients_.end(), {.socket = std::make_shared<UniqueFd>(std::move(socket))});
  client->reading = read_stream(loop_, client->socket->get(), [this, client](std::string_view bytes) {
    client->request += bytes;
    if (!bytes.empty() && !contains(bytes, "\n")) return;
    const auto whole = std::move(*client);
    clients_.erase(client);
    on_request_(std::string{trim(whole.request)},
                [this, socket = whole.socket](const std::string& answer) { send(std::exchange(*socket, {}), answer); });
  });
}

// A client that does not read must not hold up the coordinator. The connection closes with the writer.
void ControlServer::send(const UniqueFd& socket, const std::string& answer) {
  const auto drop_finished = [this] {
    answers_.remove_if([](const StreamWriter& writer) { return !writer.backlogged(); });
  };
  answers_.emplace_back(loop_, socket.get(), [this, drop_finished] { dropping_ = loop_.after(0ms, drop_finished); })
      .write(answer + "\n");
  drop_finished();
}

std::optional<std::string> ask_coordinator(const std::string& directory, const std::string& request, Millis timeout) {
  const auto folder = open_file(directory, O_PATH);
  auto socket = connect_unix(socket_in(folder));
  if (!socket) socket = connect_unix(stand_in_for(folder));
  const auto line = request + "\n";
  if (!socket || ::send(socket.get(), line.data(), line.size(), MSG_NOSIGNAL) < 0) return std::nullopt;
  std::string answer;
  for (bool has_more = true; has_more;) {
    if (!await_readable(socket.get(), timeout)) {
      throw Error{strf("the run's coordinator did not answer in {}", format_duration(timeout)),
                  "it may be stopped, or its disk may hang"};
    }
    const auto bytes = read_some(socket.get());
    answer += bytes.value_or("");
    // The coordinator of the first release may hang up only much later. Its answer is one short line.
    has_more = (!bytes || !bytes->empty()) && !(answer.size() < kLongestNumber && answer.ends_with('\n'));
  }
  return answer.empty() ? std::nullopt : std::optional{std::string{trim(answer)}};
}

}  // namespace rankwatch
