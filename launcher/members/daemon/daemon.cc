#include "launcher/members/daemon/daemon.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <list>
#include <set>
#include <utility>

#include "common/base/children.h"
#include "common/base/error.h"
#include "common/base/framing.h"
#include "common/base/sockets.h"
#include "common/base/stream.h"
#include "common/base/strf.h"
#include "common/records/user_files.h"
#include "common/wire/bundle.h"
#include "common/wire/messages.h"
#include "diagnostics/import/parsers/nvidia_smi.h"
#include "diagnostics/knowledge/xids.h"
#include "diagnostics/verdict/wording/names.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostStrangers = 64;  // connections that have not yet proved a key

void log(const std::string& text) { static_cast<void>(write_all(STDERR_FILENO, "rankwatch agent: " + text + "\n")); }

// In a process of its own, which outlives the daemon. It closes `unproven` once it knows the caller.
void serve(UniqueFd socket, UniqueFd unproven, const Identity& identity) {
  const auto peer = peer_address_of(socket.get());
  auto environment = own_environment();
  environment["SSH_CONNECTION"] = strf("{} 0 {} {}", peer, local_address_of(socket.get()), local_port(socket.get()));
  try {
    const auto connection = std::make_shared<SecureSocket>(std::move(socket), identity, SecureSocket::Side::answering);
    unproven.reset();
    log("serving " + peer);
    for (const int fd : {STDOUT_FILENO, STDERR_FILENO}) silence(fd);
    connection->keep_alive(1min);
    auto stream = make_socket_pair();
    auto errors = make_pipe();
    spawn({.command = {"/bin/sh"},
           .environment = environment,
           .input = stream.theirs.get(),
           .output = stream.theirs.get(),
           .errors = errors.write_end.get(),
           .dies_with_us = false});
    stream.theirs.reset();
    errors.write_end.reset();
    relay(connection, std::move(stream.ours), std::move(errors.read_end));
  } catch (const Error& error) {
    log(strf("refused {}: {}", peer, error.what()));
  }
}

class Daemon {
 public:
  Daemon(UniqueFd listener, const std::string& bundle)
      : listener_{std::move(listener)},
        signals_{loop_.on_signals({SIGTERM, SIGINT}, [this](int /*signal*/) { loop_.stop(); })},
        accepting_{loop_.on_readable(listener_.get(), [this] { accept(); })} {
    watch_gpus(bundle);
  }

  void run() { loop_.run(); }

 private:
  struct Stranger {
    pid_t pid = 0;
    UniqueFd unproven;
    Subscription watching;
  };

  void accept() {
    UniqueFd socket{::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)};
    if (!socket) return;
    if (strangers_.size() >= kMostStrangers) drop_oldest_stranger();
    try {
      identity_ = own_identity();  // so that a change of authorized_keys needs no restart
    } catch (const Error& error) {
      return log(error.what());
    }
    auto unproven = make_pipe();
    const pid_t pid = ::fork();
    if (pid < 0) return;
    if (pid == 0) {
      ::setsid();
      ::prctl(PR_SET_NAME, "rankwatch-relay");
      sigset_t none;
      sigemptyset(&none);
      ::sigprocmask(SIG_SETMASK, &none, nullptr);
      for (const auto& name : list_directory("/proc/self/fd")) {
        if (const int fd = parse_number<int>(name).value_or(0);
            fd > STDERR_FILENO && fd != socket.get() && fd != unproven.write_end.get())
          ::close(fd);
      }
      serve(std::move(socket), std::move(unproven.write_end), identity_);
      ::_exit(0);
    }
    const auto stranger = strangers_.insert(strangers_.end(), {.pid = pid, .unproven = std::move(unproven.read_end)});
    stranger->watching = loop_.on_readable(stranger->unproven.get(), [this, stranger] { strangers_.erase(stranger); });
  }

  // A caller with a key proves it at once, so idle connections must not keep it out.
  void drop_oldest_stranger() {
    if (!await_readable(strangers_.front().unproven.get(), 0ms)) ::kill(strangers_.front().pid, SIGKILL);
    strangers_.pop_front();
  }

  void watch_gpus(const std::string& bundle) {
    auto sockets = make_socket_pair();
    children_.start(
        {.command = agent_command(bundle, "gpu-monitor"),
         .environment = own_environment(),
         .input = sockets.theirs.get(),
         .output = sockets.theirs.get()},
        [](const ExitStatus& status) { log("GPUs are no longer watched: the watcher " + status.describe()); });
    gpu_monitor_ = std::move(sockets.ours);
    listening_ = read_stream(loop_, gpu_monitor_.get(), [this, frames = FrameReader{}](std::string_view bytes) mutable {
      frames.add(bytes);
      while (const auto frame = frames.next()) {
        const auto event = std::get<Observed>(decode_reply(*frame)).event;
        if (const auto* xid = std::get_if<Xid>(&event)) note(*xid);
        if (const auto* health = std::get_if<Health>(&event)) note(parsed(*health));
      }
    });
  }

  static void note(const Xid& xid) {
    log(strf("GPU {} reports {}. {}", xid.pci, describe(xid), meaning_of(xid).action));
    const auto file = make_directories(state_folder(), 0700)
                          ? open_file(xid_record_file(), O_WRONLY | O_CREAT | O_APPEND)
                          : UniqueFd{};
    if (!write_all(file.get(),
                   (xid.line.empty() ? strf("NVRM: Xid (PCI:{}): {},", xid.pci, xid.xid) : xid.line) + "\n"))
      log("cannot write " + xid_record_file());
  }

  void note(const Health& health) {
    Strings problems{health.driver_hung ? "the GPU driver does not answer" : health.problem};
    for (std::size_t index = 0; index < health.state.gpus.size(); ++index) {
      for (const auto& problem : problems_of(health.state.gpus[index]))
        problems.push_back(strf("GPU {}: {}", index, problem));
    }
    std::erase(problems, "");
    const auto state = strf("{}, {}", counted(health.state.gpus.size(), "GPU"),
                            problems.empty() ? "no problem" : join(problems, "; "));
    if (std::exchange(state_, state) != state) log(state);
  }

  EventLoop loop_;
  Children children_{loop_};
  UniqueFd listener_;
  Subscription signals_;
  Subscription accepting_;
  Identity identity_;
  std::list<Stranger> strangers_;
  UniqueFd gpu_monitor_;
  Subscription listening_;
  std::string state_;
};

}  // namespace

void run_daemon(const std::string& address, int port, const std::string& bundle) {
  std::signal(SIGPIPE, SIG_IGN);
  own_identity();
  auto listener = listen_tcp(port, address);
  if (!listener) throw os_error(strf("cannot listen on port {}", port));
  Daemon daemon{std::move(listener), bundle};
  log(strf("listening on port {}", port));
  daemon.run();
}

void call_daemon(const std::string& host, int port, const Identity& identity, UniqueFd stream, UniqueFd errors) {
  UniqueFd socket;
  std::string why = "its name cannot be resolved";
  for (const auto& address : resolve_host(host)) {
    if (!socket) socket = connect_tcp(address, port, 20s);
    if (!socket) why = errno_text();
  }
  if (!socket) throw Error{strf("cannot reach its daemon on port {}: {}", port, why), "start `rankwatch agent` there"};
  std::shared_ptr<SecureSocket> connection;
  try {
    connection = std::make_shared<SecureSocket>(std::move(socket), identity, SecureSocket::Side::calling);
  } catch (const Error& error) {
    throw Error{strf("its daemon: {}", error.what()),
                "give each side the line that `rankwatch agent keygen` prints on the other, in "
                "~/.config/rankwatch/authorized_keys"};
  }
  connection->keep_alive(1min);
  relay(connection, std::move(stream), {}, std::move(errors));
}

}  // namespace rankwatch
