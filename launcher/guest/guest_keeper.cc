#include "launcher/guest/guest_keeper.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "common/base/children.h"
#include "common/base/framing.h"
#include "common/base/own_limits.h"
#include "common/base/packing.h"
#include "common/base/sockets.h"
#include "common/base/stream.h"
#include "common/base/strf.h"
#include "common/wire/bundle.h"
#include "diagnostics/reports/text_report.h"
#include "launcher/cli/printing.h"
#include "launcher/guest/guest_coordinator.h"
#include "launcher/guest/guest_run_directory.h"
#include "launcher/guest/helper_process.h"
#include "launcher/output/debug_log.h"
#include "launcher/output/feed.h"

namespace rankwatch {
namespace {

constexpr int kMostAgents = 4;
constexpr int kMostCoordinators = 8;
constexpr int kMostAncestors = 8;
constexpr Millis kLongestLookGap = 3s;
constexpr Millis kWorthAWarning = 2s;  // a shorter job may end before its copies have met

std::vector<Strings> ancestors_of(pid_t pid) {
  std::vector<Strings> lines;
  while (std::ssize(lines) < kMostAncestors) {
    const auto status = read_file(strf("/proc/{}/status", pid)).value_or("");
    const auto at = status.find("\nPPid:");
    pid = at == std::string::npos ? 0 : std::atoi(status.c_str() + at + 6);
    if (pid <= 1) break;
    lines.push_back(split(read_file(strf("/proc/{}/cmdline", pid), 8192).value_or(""), {"\0", 1}));
  }
  return lines;
}

// The options win over the platform. Where they give this copy's number, nothing else of the platform's is about it.
CopyPlace place_of(const WatchArguments& arguments, Pid front) {
  auto place = place_of_copy({own_environment(), arguments.run.command, own_host_name(), ancestors_of(front),
                              [](const std::string& path) { return read_file(path, 1 << 20).value_or(""); }});
  if (arguments.node_rank)
    place = {.node = *arguments.node_rank,
             .copies = std::nullopt,
             .head = place.head,
             .job = strf("given {}", arguments.port)};
  if (arguments.nodes && place.node < *arguments.nodes) place.copies = arguments.nodes;
  if (!arguments.head.empty()) place.head = arguments.head;
  return place;
}

class GuestKeeper {
 public:
  GuestKeeper(const WatchArguments& arguments, GuestBootstrap bootstrap, std::string bundle)
      : arguments_{arguments},
        bootstrap_{std::move(bootstrap)},
        bundle_{std::move(bundle)},
        place_{place_of(arguments, bootstrap_.front)},
        meeting_{place_, Bundle::installed_id(), arguments.port, folder_of_runs(arguments.run)} {
    bootstrap_.node = place_.node;
    bootstrap_.platform = scheduler_in(own_environment());
    bootstrap_.directory = read_link("/proc/self/cwd");
    debug("this is copy {} of {}; the head is {}", place_.node,
          place_.copies ? std::to_string(*place_.copies) : "an unknown number",
          place_.head.empty() ? "not named" : place_.head);
    start_agent();
    place_.node == 0 ? lead({}) : look_for_head();
  }

  [[noreturn]] void run() {
    loop_.run();
    if (place_.node == 0 && place_.copies != 1) meeting_.close();
    if (monotonic_now() - started_at_ > kWorthAWarning) warn_unless_met();
    ::_exit(0);
  }

 private:
  void start_agent() {
    auto sockets = make_socket_pair();
    auto environment = own_environment();
    environment.erase("LD_PRELOAD");
    ++agents_;
    std::vector inherited{bootstrap_.front_socket, bootstrap_.output, bootstrap_.errors};
    // It is closed here, since a dying rank would wait at a socket that is open and that no agent reads.
    const UniqueFd listener{bootstrap_.rank_listener};
    if (listener) inherited.push_back(listener.get());
    children_.start({.command = agent_command(bundle_, "guest"),
                     .environment = environment,
                     .input = sockets.theirs.get(),
                     .errors = STDERR_FILENO,
                     .inherited = inherited},
                    [this](const ExitStatus& status) { on_agent_end(status); });
    agent_socket_ = std::move(sockets.ours);
    to_agent_.emplace(loop_, agent_socket_.get());
    to_agent_->write(framed(packed(bootstrap_)));
    bootstrap_.rank_listener = -1;
    from_agent_ = read_stream(loop_, agent_socket_.get(),
                              [this, frames = std::make_shared<FrameReader>()](std::string_view bytes) {
                                frames->add(bytes);
                                while (const auto frame = frames->next()) obey(unpacked<KeeperRequest>(*frame));
                              });
    *is_searching_ = true;
    send_leads();
  }

  void on_agent_end(const ExitStatus& status) {
    debug("the agent {}", status.describe());
    from_agent_.reset();
    to_agent_.reset();
    const bool starts_again =
        !status.ok() && agents_ < kMostAgents && file_exists(strf("/proc/{}", bootstrap_.command_pid));
    if (!status.ok())
      print_message(strf("warning: the agent {}; the command runs on{}", status.describe(),
                         starts_again ? "" : ", and is no longer watched"));
    if (starts_again) return start_agent();
    step_down();
    if (!from_coordinator_) loop_.stop();
  }

  void obey(const KeeperRequest& request) {
    using Kind = KeeperRequest::Kind;
    if (request.kind == Kind::search || request.kind == Kind::rest) *is_searching_ = request.kind == Kind::search;
    has_met_ |= request.kind == Kind::step_down;
    if (request.kind == Kind::step_down && !is_head_) step_down();
    if (request.kind != Kind::take_over || from_coordinator_ || coordinators_ >= kMostCoordinators) return;
    warn_unless_met();
    if (!request.recap.empty())
      print_message(strf("the coordinator on {} is gone, and {} takes over",
                         printable(std::get<Joined>(request.recap.front().event).host), own_host_name()));
    lead(request.recap);
  }

  void warn_unless_met() {
    if (place_.node == 0 || std::exchange(has_met_, true)) return;
    print_message(strf(
        "warning: copy {} has not found the head{}, so it sees only its own ranks: {}", place_.node,
        place_.head.empty() ? "" : " on " + printable(place_.head),
        !directions_.seed
            ? "there is no RANKWATCH_SECRET, and the head has left no key in the home or the run directory"
        : directions_.addresses.empty()
            ? "its address is not known; give --head HOST"
            : strf("nothing on port {} answers to this secret and this build of rankwatch", meeting_.ports().front())));
  }

  void look_for_head() {
    std::thread{[this, meeting = meeting_, is_searching = is_searching_, post = loop_.poster()] {
      for (const auto start = monotonic_now();;
           std::this_thread::sleep_for(std::clamp<Millis>((monotonic_now() - start) / 8, 30ms, kLongestLookGap))) {
        if (!*is_searching) continue;
        post([this, found = meeting.look()]() mutable {
          // A head that has left has taken its note with it, and its successor has the same keys.
          if (!found.seed) found.seed = directions_.seed;
          if (std::exchange(directions_, found) != found) send_leads();
        });
      }
    }}.detach();
  }

  [[nodiscard]] std::string local_endpoint() const {
    return strf("ipc://@rankwatch-{}-router-{}", bootstrap_.id, coordinators_);
  }

  void send_leads() {
    if (!directions_.seed || !to_agent_) return;
    const auto keys = keys_from(*directions_.seed);
    Leads leads{keys.coordinator.public_key, keys.agent.public_key, keys.agent.secret_key, {}, meeting_.ports()};
    if (from_coordinator_) leads.endpoints.push_back(local_endpoint());
    for (const auto& address : directions_.addresses) {
      for (const int port : meeting_.ports()) leads.endpoints.push_back(tcp_endpoint(address, port));
    }
    debug("the agent looks for its coordinator at: {}", join(leads.endpoints, " "));
    to_agent_->write(framed(packed(leads)));
  }

  void lead(const std::vector<Record>& recap) {
    is_head_ = place_.node == 0 && coordinators_ == 0;
    ++coordinators_;
    GuestRun run{.job = make_guest_run(arguments_.run, place_, is_head_),
                 .node = place_.node,
                 .recap = recap,
                 .comments_in_slurm = arguments_.comments_in_slurm};
    if (!directions_.seed) directions_.seed = is_head_ && place_.copies != 1 ? meeting_.open() : random_seed();
    run.address = {keys_from(*directions_.seed), local_endpoint(),
                   place_.copies != 1 ? meeting_.ports() : std::vector<int>{}, is_head_ ? 0 : place_.node + 1};
    auto sockets = make_socket_pair();
    const pid_t keeper = ::getpid();
    const pid_t coordinator = ::fork();
    if (coordinator < 0) throw os_error("cannot start the coordinator");
    if (coordinator == 0) become_coordinator(std::move(run), std::move(sockets.theirs), keeper);
    feed_ = std::move(sockets.ours);
    from_coordinator_ = read_stream(
        loop_, feed_.get(),
        [this, frames = std::make_shared<FrameReader>()](std::string_view bytes) { on_feed(*frames, bytes); });
    send_leads();
  }

  [[noreturn]] static void become_coordinator(GuestRun run, UniqueFd feed, pid_t keeper) {
    become_helper("rankwatch-coord", {STDERR_FILENO, feed.get()}, keeper);
    try {
      coordinate_guests(std::move(run), std::move(feed));
    } catch (const std::exception& error) {
      print_message(strf("warning: the coordinator cannot start: {}", error.what()));
    }
    ::_exit(kExitOurFailure);
  }

  void on_feed(FrameReader& frames, std::string_view bytes) {
    frames.add(bytes);
    while (const auto frame = frames.next()) {
      const auto item = decode_feed_item(*frame);
      has_concluded_ = item.kind == FeedItem::Kind::exit;
      const bool is_coloured = item.bytes.starts_with("\nVerdict: ") && wants_colour(STDERR_FILENO);
      static_cast<void>(write_all(STDERR_FILENO, is_coloured ? coloured(item.bytes) : printable(item.bytes)));
    }
    if (!bytes.empty()) return;
    if (!std::exchange(has_concluded_, false)) print_message("warning: the coordinator has died; the command runs on");
    from_coordinator_.reset();
    to_agent_ ? send_leads() : loop_.stop();
  }

  void step_down() const {
    constexpr char kSignal = SIGHUP;
    if (from_coordinator_) static_cast<void>(write_all(feed_.get(), {&kSignal, 1}));
  }

  const WatchArguments& arguments_;
  GuestBootstrap bootstrap_;
  std::string bundle_;
  CopyPlace place_;
  MeetingPoint meeting_;
  MeetingPoint::Directions directions_;
  std::shared_ptr<std::atomic<bool>> is_searching_ = std::make_shared<std::atomic<bool>>(true);
  Millis started_at_ = monotonic_now();
  int agents_ = 0;
  int coordinators_ = 0;
  bool is_head_ = false;  // the present coordinator is the head's first
  bool has_met_ = false;
  bool has_concluded_ = false;

  EventLoop loop_;
  Children children_{loop_};
  UniqueFd agent_socket_;
  std::optional<StreamWriter> to_agent_;
  Subscription from_agent_;
  UniqueFd feed_;
  Subscription from_coordinator_;
};

}  // namespace

void keep_guest(const WatchArguments& arguments, GuestBootstrap bootstrap, const std::string& bundle) {
  try {
    loosen_own_limits();
    FrontNotice started;
    if (::read(bootstrap.front_socket, &started, sizeof started) != sizeof started) ::_exit(0);
    bootstrap.command_pid = started.value;
    bootstrap.own_processes.emplace_back(::getpid());
    GuestKeeper{arguments, std::move(bootstrap), bundle}.run();
  } catch (const std::exception& error) {
    print_message(strf("warning: the command runs on, but is not watched: {}", error.what()));
  }
  ::_exit(0);
}

}  // namespace rankwatch
