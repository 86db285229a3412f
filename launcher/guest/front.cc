#include "launcher/guest/front.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "common/base/random.h"
#include "common/base/sockets.h"
#include "common/base/strf.h"
#include "common/job_setup/observing.h"
#include "common/wire/guest.h"
#include "launcher/cli/printing.h"
#include "launcher/guest/command_variables.h"
#include "launcher/guest/guest_keeper.h"
#include "launcher/guest/helper_process.h"
#include "launcher/guest/standby.h"
#include "launcher/members/bundle_upload.h"

namespace rankwatch {
namespace {

constexpr Millis kAgentsAnswer = 3s;
constexpr Millis kLongestVerdict = 45s;  // with a slow disk, and a command for --notify
constexpr Millis kAfterSignal = 6s;      // that comes when the command has ended

// What the command must inherit, and this process changes.
struct SignalState {
  sigset_t mask{};
  struct sigaction on_child {};

  static SignalState block_all() {
    SignalState state;
    sigset_t all;
    sigfillset(&all);
    ::sigprocmask(SIG_SETMASK, &all, &state.mask);
    struct sigaction standard {};
    ::sigaction(SIGCHLD, &standard, &state.on_child);
    return state;
  }

  void restore() const {
    ::sigaction(SIGCHLD, &on_child, nullptr);
    ::sigprocmask(SIG_SETMASK, &mask, nullptr);
  }
};

[[noreturn]] void become_command(const Strings& command, const SignalState& signals) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (const auto& word : command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  signals.restore();
  ::execvp(words.front(), words.data());
  const int error = errno;
  print_message(error == ENOENT ? "command not found: " + command.front()
                                : strf("cannot run {}: {}", command.front(), errno_text(error)));
  ::_exit(error == ENOENT ? kExitNotFound : kExitCannotRun);
}

bool are_same_file(int one, int other) {
  struct stat first {};
  struct stat second {};
  return ::fstat(one, &first) == 0 && ::fstat(other, &second) == 0 && first.st_dev == second.st_dev &&
         first.st_ino == second.st_ino;
}

bool stops_process(int signal) { return signal == SIGTSTP || signal == SIGTTIN || signal == SIGTTOU; }

class Front {
 public:
  Front(const WatchArguments& arguments, const SignalState& signals) : arguments_{arguments}, signals_{signals} {}

  // Throws Error, and the command has then not been started.
  void start() {
    const auto bundle = Bundle::installed().directory();
    ::prctl(PR_SET_CHILD_SUBREAPER, 1);  // so that ranks whose launcher has left are still found
    // Streams that go to one place share a relay, which keeps their order.
    relays_.emplace_back(STDOUT_FILENO);
    if (!are_same_file(STDOUT_FILENO, STDERR_FILENO)) relays_.emplace_back(STDERR_FILENO);
    standby_.emplace(relays_);
    start_keeper(bundle);
    const auto variables = arguments_.run.no_preload
                               ? Environment{}
                               : command_variables(arguments_.run.command, bundle, inrank_socket_of(id_, 0), keeper_);
    for (auto& relay : relays_) std::thread{[this, &relay] { pass_output(relay); }}.detach();
    command_ = ::fork();
    if (command_ < 0) throw os_error("cannot start a process");
    if (command_ == 0) {
      ::dup2(relays_.front().commands_end.get(), STDOUT_FILENO);
      ::dup2(relays_.back().commands_end.get(), STDERR_FILENO);
      for (const auto& [name, value] : variables) ::setenv(name.c_str(), value.c_str(), 1);
      ::prctl(PR_SET_PTRACER, keeper_);
      become_command(arguments_.run.command, signals_);
    }
    for (auto& relay : relays_) relay.commands_end.reset();
    silence(STDIN_FILENO);  // a writer must learn when the command has closed it
    tell_agent(FrontNotice::Kind::started, command_);
  }

  void end_helpers() {
    end_child(keeper_);
    if (standby_) end_child(standby_->pid());
    ::prctl(PR_SET_CHILD_SUBREAPER, 0);
  }

  int wait() {
    while (!status_) take_signal(1h);
    await_output();
    await_verdict();
    end_child(keeper_);
    await_output();
    const bool is_stream_open =
        std::any_of(relays_.begin(), relays_.end(), [](const Relay& relay) { return !relay.has_ended(); });
    if (!is_stream_open) end_child(standby_->pid());
    for (auto& relay : relays_) relay.freeze();
    return was_hung_ ? kExitHang : pass_status_on(*status_);
  }

 private:
  void start_keeper(const std::string& bundle) {
    auto sockets = make_socket_pair();
    const auto no_stream = make_pipe();
    // The command may crash before the agent is up.
    const auto listener = listen_unix("@" + inrank_socket_of(id_, 0));
    const auto& policy = arguments_.run.policy;
    const GuestBootstrap bootstrap{
        .id = id_,
        .front = ::getpid(),
        .own_processes = {standby_->pid()},
        .command = arguments_.run.command,
        .ends_hung_command = policy.on_hang == OnHang::kill,
        .grace = policy.grace,
        .head_timeout = std::clamp<Millis>(policy.hang_timeout, 10s, 1min),
        .front_socket = sockets.theirs.get(),
        .output = relays_.front().agents_end.get(),
        .errors = relays_.size() > 1 ? relays_.back().agents_end.get() : no_stream.read_end.get(),
        .rank_listener = listener.get(),
        .reads_variables = !policy.hides_variables};
    keeper_ = ::fork();
    if (keeper_ < 0) throw os_error("cannot start a process");
    if (keeper_ == 0) {
      become_helper("rankwatch-keep",
                    {STDERR_FILENO, bootstrap.front_socket, bootstrap.output, bootstrap.errors, listener.get()},
                    bootstrap.front);
      keep_guest(arguments_, bootstrap, bundle);
    }
    children_ = {keeper_, standby_->pid()};
    to_agent_ = std::move(sockets.ours);
    for (auto& relay : relays_) relay.agents_end.reset();
  }

  void pass_output(Relay& relay) {
    if (relay.pass_all() != Relay::Step::reader_gone) return;
    standby_->close_stream(relay.target());
    relay.close_source();
  }

  void tell_agent(FrontNotice::Kind kind, int value) const {
    const FrontNotice notice{kind, value};
    ::send(to_agent_.get(), &notice, sizeof notice, MSG_NOSIGNAL | MSG_DONTWAIT);
  }

  void end_child(pid_t pid) {
    if (pid <= 0 || (command_ > 0 && children_.erase(pid) == 0)) return;
    ::kill(pid, SIGKILL);
    // One that is stuck on a dead file system is not waited for.
    for (int tries = 0; tries < 100 && ::waitpid(pid, nullptr, WNOHANG) == 0; ++tries) std::this_thread::sleep_for(1ms);
  }

  void take_signal(Millis timeout) {
    sigset_t all;
    sigfillset(&all);
    const timespec limit{.tv_sec = timeout / 1s, .tv_nsec = std::chrono::nanoseconds{timeout % 1s}.count()};
    siginfo_t info{};
    const int signal = ::sigtimedwait(&all, &info, &limit);
    // A write of this process's own to a closed pipe raises no signal for the command.
    if (signal == SIGCHLD) {
      reap();
    } else if (signal > 0 && (signal != SIGPIPE || info.si_pid != ::getpid())) {
      pass_signal(signal);
    }
    // The shell must see its job stop. A command that alone is stopped, as by a debugger, is none of the shell's
    // business.
    if (is_command_stopped_ && std::exchange(is_told_to_stop_, false)) ::kill(::getpid(), SIGSTOP);
  }

  void reap() {
    int status = 0;
    for (pid_t pid = 0; (pid = ::waitpid(-1, &status, WNOHANG | WUNTRACED | WCONTINUED)) > 0;) {
      const bool has_ended = WIFEXITED(status) || WIFSIGNALED(status);
      if (pid == command_) is_command_stopped_ = WIFSTOPPED(status);
      if (pid == command_ && has_ended) status_ = status;
      if (has_ended && children_.erase(pid) > 0 && pid == keeper_ && WIFSIGNALED(status))
        say("rankwatch: warning: its keeper was killed, so the command is no longer watched\n");
    }
  }

  // A reader that is slow must not keep signals from being passed on.
  static void say(std::string_view text) {
    if (pollfd errors{.fd = STDERR_FILENO, .events = POLLOUT}; ::poll(&errors, 1, 0) > 0)
      static_cast<void>(write_all(STDERR_FILENO, text));
  }

  void pass_signal(int signal) {
    if (signal == SIGWINCH) {
      for (const auto& relay : relays_) relay.copy_window_size();
    } else if (signal != SIGCONT && !stops_process(signal)) {
      tell_agent(FrontNotice::Kind::signal, signal);
    }
    if (stops_process(signal) || signal == SIGCONT) is_told_to_stop_ = signal != SIGCONT;
    if (status_ && (signal == SIGTERM || signal == SIGINT || signal == SIGHUP || signal == SIGQUIT))
      give_up_at_ = std::min(give_up_at_, monotonic_now() + kAfterSignal);
    // The command may have read its window's size before ours had it.
    const bool has_it = standby_->has_got(signal) && ::getpgid(command_) == ::getpgrp() && signal != SIGWINCH;
    if (!status_ && !has_it) ::kill(command_, signal);
  }

  // The command's own last write would have waited for a slow reader too.
  void await_output() {
    const auto is_behind = [](Relay& relay) { return !relay.has_caught_up(); };
    while (std::any_of(relays_.begin(), relays_.end(), is_behind) && monotonic_now() < give_up_at_) take_signal(1ms);
  }

  void await_verdict() {
    std::size_t dropped = 0;
    for (const auto& relay : relays_) dropped += relay.dropped_bytes();
    if (dropped > 0)
      tell_agent(FrontNotice::Kind::dropped, static_cast<int>(std::min<std::size_t>(dropped / 1024 + 1, INT32_MAX)));
    tell_agent(FrontNotice::Kind::ended, *status_);
    const auto start = monotonic_now();
    for (auto limit = kAgentsAnswer;; take_signal(10ms)) {
      const auto answers = await_readable(to_agent_.get(), 0ms) ? read_some(to_agent_.get()).value_or("") : "";
      was_hung_ |= answers.find(kEndingHungCommand) != std::string::npos;
      if (!answers.empty()) limit = kLongestVerdict + (was_hung_ ? arguments_.run.policy.grace : 0ms);
      if (!children_.contains(keeper_) || monotonic_now() >= std::min(start + limit, give_up_at_)) return;
    }
  }

  // The first process of a container cannot die of its own signal.
  static int pass_status_on(int status) {
    if (!WIFSIGNALED(status)) return WEXITSTATUS(status);
    const int signal = WTERMSIG(status);
    ::prctl(PR_SET_DUMPABLE, 0);  // the command's core file must not be overwritten
    std::signal(signal, SIG_DFL);
    sigset_t one;
    sigemptyset(&one);
    sigaddset(&one, signal);
    ::pthread_sigmask(SIG_UNBLOCK, &one, nullptr);
    ::raise(signal);
    return kExitSignalBase + signal;
  }

  const WatchArguments& arguments_;
  SignalState signals_;
  std::string id_ = random_hex(16);
  std::list<Relay> relays_;
  std::optional<Standby> standby_;
  UniqueFd to_agent_;
  pid_t keeper_ = 0;
  pid_t command_ = 0;
  std::set<pid_t> children_;  // of our own, that have not been reaped
  std::optional<int> status_;
  Millis give_up_at_ = Millis::max();
  bool is_command_stopped_ = false;
  bool is_told_to_stop_ = false;
  bool was_hung_ = false;
};

}  // namespace

int watch_command(const WatchArguments& arguments) {
  const auto signals = SignalState::block_all();
  // Its threads use it until the process ends.
  static auto* const front = new Front{arguments, signals};
  try {
    front->start();
  } catch (const std::exception& error) {
    print_message(strf("warning: the command is not watched: {}", error.what()));
    front->end_helpers();
    become_command(arguments.run.command, signals);
  }
  return front->wait();
}

}  // namespace rankwatch
