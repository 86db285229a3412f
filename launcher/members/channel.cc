#include "launcher/members/channel.h"

#include <thread>

#include "common/base/files.h"
#include "common/base/sockets.h"
#include "common/base/strf.h"
#include "common/wire/bundle.h"
#include "launcher/launch/job.h"
#include "launcher/members/daemon/daemon.h"
#include "launcher/members/ssh/ssh_client.h"
#include "launcher/members/ssh/system_ssh.h"
#include "launcher/output/debug_log.h"

namespace rankwatch {
namespace {

constexpr auto kRemoteCommand = "exec sh";  // every kind of login shell understands this much
constexpr int kMostProxyHandshakes = 8;     // by default sshd starts to drop connections at ten that are not logged in
constexpr std::size_t kMostKeptText = 16384;
constexpr Millis kLastWordsTimeout = 100ms;

}  // namespace

Starter starter_for(EventLoop& loop, Children& children, const Job& job) {
  return {.loop = loop,
          .children = children,
          .bundle = job.bundle,
          .ssh_options = job.ssh_options,
          .router_socket = strf("@rankwatch-{}-router-{}", job.attempt_id(), job.term),
          .daemon_port = job.via == Via::daemon ? job.daemon_port : 0,
          .identity = job.identity};
}

Channel::Channel(Starter& starter, Host host, std::optional<SshTarget> target, Bootstrap bootstrap, OnEnd on_end)
    : starter_{starter},
      host_{std::move(host)},
      target_{std::move(target)},
      bootstrap_{std::move(bootstrap)},
      on_end_{std::move(on_end)} {
  if (!target_) {
    start_process(agent_command(starter.bundle.directory(), "keep"));
    obey(kRunningNotice);
  } else if (starter.daemon_port != 0) {
    start_through_daemon();
  } else if (!target_->needs_system_ssh.empty()) {
    start_with_system_ssh(
        Error{strf("your SSH configuration uses {}, which needs OpenSSH's client", target_->needs_system_ssh),
              "install ssh"});
  } else if (!has_usable_key(*target_)) {
    start_with_system_ssh(Error{"you have no Ed25519 or ECDSA key, and other kinds need OpenSSH's client",
                                "install ssh, or name a key with -i"});
  } else {
    start_with_libssh2();
  }
}

Channel::~Channel() {
  end_proxy_handshake();
  if (ssh_process_ != 0) starter_.children.kill(ssh_process_);
}

Channel::FarEnds Channel::open_streams() {
  auto stream = make_socket_pair();
  auto errors = make_pipe();
  reading_output_ = read_stream(starter_.loop, stream.ours.get(), [this](std::string_view bytes) { on_output(bytes); });
  reading_errors_ =
      read_stream(starter_.loop, errors.read_end.get(), [this](std::string_view bytes) { on_errors(bytes); });
  writer_.emplace(starter_.loop, stream.ours.get(), [this] { upload(); });
  unsent_ = {};
  stream_ = std::move(stream.ours);
  errors_ = std::move(errors.read_end);
  if (target_) writer_->write(starter_.bundle.script());
  return {.stream = std::move(stream.theirs), .errors = std::move(errors.write_end)};
}

void Channel::start_process(const Strings& command) {
  try {
    debug("node {}: starting {}", bootstrap_.node, command.front());
    const auto far = open_streams();
    // A keeper must outlive us, to end its ranks.
    const pid_t pid = starter_.children.start({.command = command,
                                               .environment = own_environment(),
                                               .input = far.stream.get(),
                                               .output = far.stream.get(),
                                               .errors = far.errors.get(),
                                               .dies_with_us = target_.has_value()},
                                              [](const ExitStatus&) {});
    if (target_) ssh_process_ = pid;
  } catch (const Error& error) {
    end({error});
  }
}

void Channel::start_with_libssh2() {
  debug("node {}: logging in to {} port {} as {}, with libssh2", bootstrap_.node, target_->host_name, target_->port,
        target_->user);
  // The far ends stay open until the failure has been handled, so that it is not taken for a closed connection.
  const auto far = std::make_shared<FarEnds>(open_streams());
  std::thread{[this, far, target = *target_, post = starter_.loop.poster(lifetime_)] {
    const auto failure = run_over_ssh(target, kRemoteCommand, far->stream.get(), far->errors.get());
    if (!failure) return;
    post([this, far, failure] {
      if (failure->try_system_ssh) {
        start_with_system_ssh(failure->error);
      } else {
        end({failure->error});
      }
    });
  }}.detach();
}

void Channel::start_through_daemon() {
  debug("node {}: calling the daemon on {} port {}", bootstrap_.node, target_->host_name, starter_.daemon_port);
  const auto far = std::make_shared<FarEnds>(open_streams());
  std::thread{[this, far, host = target_->host_name, port = starter_.daemon_port, identity = starter_.identity,
               post = starter_.loop.poster(lifetime_)] {
    try {
      call_daemon(host, port, identity, duplicate(far->stream.get()), duplicate(far->errors.get()));
    } catch (const Error& error) {
      post([this, far, error] { end({error}); });
    }
  }}.detach();
}

void Channel::start_with_system_ssh(const Error& otherwise) {
  const auto command = system_ssh_command(starter_.ssh_options, host_, *target_, kRemoteCommand);
  if (command.empty()) {
    end({otherwise});
  } else if (target_->through_proxy && starter_.proxy_handshakes >= kMostProxyHandshakes) {
    next_step_ = starter_.loop.after(20ms, [this, otherwise] { start_with_system_ssh(otherwise); });
  } else {
    debug("node {}: {} is left to the system's ssh: {}", bootstrap_.node, target_->host_name, otherwise.what());
    in_proxy_handshake_ = target_->through_proxy;
    starter_.proxy_handshakes += in_proxy_handshake_ ? 1 : 0;
    start_process(command);
  }
}

void Channel::end_proxy_handshake() {
  if (std::exchange(in_proxy_handshake_, false)) --starter_.proxy_handshakes;
}

void Channel::on_output(std::string_view bytes) {
  if (bytes.empty()) on_closed();
  output_ += bytes;
  for (std::size_t end = 0; !tunnel_ && (end = output_.find('\n')) != std::string::npos;) {
    const auto line = output_.substr(0, end);
    output_.erase(0, end + 1);
    if (line.starts_with(kMarker)) obey(std::string_view{line}.substr(kMarker.size()));
  }
  if (output_.size() > kMostKeptText) output_.clear();
}

void Channel::on_errors(std::string_view bytes) {
  error_text_ += bytes;
  if (error_text_.size() > 2 * kMostKeptText) error_text_.erase(0, error_text_.size() - kMostKeptText);
  const auto notice = strf("\n{}{}", kMarker, kLostNotice);
  const auto start = error_text_.find(notice);
  if (start == std::string::npos) return;
  const auto rest = error_text_.substr(start + notice.size());
  if (!contains(rest, "\n")) return;
  // A library that aborts the agent says why just before.
  const auto before = split(printable(error_text_.substr(0, start)), "\r\n");
  const auto why = before.empty() ? "" : ", after it printed: " + shortened(before.back(), 200);
  end({.error = Error{rest.substr(0, rest.find('\n')) + why}, .node_lost = true});
}

void Channel::obey(std::string_view notice) {
  end_proxy_handshake();
  if (ended_) return;
  debug("node {}: its start-up says: {}", bootstrap_.node, notice);
  try {
    if (notice.starts_with(kSendNotice)) {
      unsent_ = starter_.bundle.content(notice.substr(kSendNotice.size()));
      upload();
    }
    if (notice.starts_with(kShellNotice) && notice.ends_with("csh")) {
      throw Error{
          strf("a start-up file there replaces the shell with {}", printable(notice.substr(kShellNotice.size()))),
          "let it do that only in an interactive shell"};
    }
    if (notice == kTunnelNotice) open_tunnel();
    if (notice.starts_with(kFailedNotice)) throw Error{std::string{notice.substr(kFailedNotice.size())}};
    if (notice.starts_with(kRefusedNotice))
      end({.error = Error{std::string{notice.substr(kRefusedNotice.size())}}, .is_refused = true});
    if (notice == kRunningNotice) {
      running_ = true;
      error_text_.clear();
      writer_->write(encode(bootstrap_));
    }
  } catch (const Error& error) {
    end({error});
  }
}

// In pieces, or each node would cost a copy of the bundle.
void Channel::upload() {
  while (!unsent_.empty() && !writer_->backlogged()) {
    const auto piece = unsent_.substr(0, 64 << 10);
    writer_->write(piece);
    unsent_.remove_prefix(piece.size());
  }
}

void Channel::open_tunnel() {
  const auto router = connect_unix(starter_.router_socket);
  if (!router || !write_all(router.get(), std::exchange(output_, {}))) throw os_error("cannot open the tunnel");
  reading_output_.reset();
  const auto closed = [this] { on_closed(); };
  tunnel_.emplace(starter_.loop, stream_.get(), stream_.get(), router.get(), closed, closed);
}

void Channel::on_closed() {
  closed_ = true;
  if (ended_) return;
  next_step_ = starter_.loop.after(kLastWordsTimeout, [this] {
    if (!running_) {
      end({system_ssh_error(*target_, error_text_)});
      return;
    }
    const auto words = join(split(printable(error_text_), "\r\n"), "; ");
    end({Error{words.empty() ? "the connection to its agent closed" : "its agent ended: " + shortened(words, 300)}});
  });
}

void Channel::end(Ending ending) {
  if (std::exchange(ended_, true)) return;
  next_step_ = starter_.loop.after(0ms, [on_end = on_end_, ending = std::move(ending)] { on_end(ending); });
}

}  // namespace rankwatch
