#include "diagnostics/model/exits.h"

#include <algorithm>
#include <csignal>

#include "common/base/strf.h"
#include "diagnostics/import/parsers/traceback.h"
#include "diagnostics/knowledge/library_calls.h"
#include "diagnostics/model/blocker.h"
#include "diagnostics/model/stacks/frames.h"
#include "diagnostics/model/stacks/threads.h"

namespace rankwatch {
namespace {

constexpr std::size_t kLastLines = 30;  // an error further back was survived
constexpr std::size_t kLongestLine = 300;
constexpr Millis kDyingTime = 30s;

bool is_fault_signal(int signal) {
  constexpr std::array kFaults{SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP, SIGSYS};
  return std::find(kFaults.begin(), kFaults.end(), signal) != kFaults.end();
}

bool is_torch_type(const std::string& type) { return starts_with_any(type, {"torch.", "RuntimeError"}); }

class Inquest {
 public:
  Inquest(const JobModel& model, const Seen<RankEnded>& end)
      : model_{model},
        end_{end.event},
        lines_{plain_lines(end.event.last_errors)},
        traceback_{last_traceback(lines_)},
        death_{.rank = end.event.rank, .time = end.time, .verdict = {.ranks = {end.event.rank}}} {
    for (const auto& dying : model.dying) {
      if (dying.event.rank != end_.rank || dying.time < end.time - kDyingTime) continue;
      death_.time = std::min(death_.time, dying.time);
      if (dying.event.signal != 0) crash_ = &dying;
    }
    if (traceback_ && traceback_->lines_after > kLastLines) traceback_.reset();
    signal_ = end_.after_our_signal ? 0 : end_.signal;
    // A shell that wraps the program passes its signal on as a status.
    if (end_.failed() && !end_.aborted && end_.code > kExitSignalBase && end_.code <= kExitSignalBase + SIGSYS)
      signal_ = end_.code - kExitSignalBase;
  }

  std::optional<Death> hold() {
    if (!end_.failed()) {
      if (!end_.after_our_signal || !traceback_ || !says_rank_ends()) return std::nullopt;
      raised();
    } else if (end_.aborted && !traceback_) {
      aborted();
    } else if (end_.oom != OomSign::none && (signal_ == SIGKILL || contains(end_.last_errors, "Killed"))) {
      ran_out_of_memory();
    } else if (is_fault_signal(signal_) ||
               (crash_ != nullptr && signal_ == 0 && (!traceback_ || contains(end_.last_errors, "killed by signal")))) {
      crashed();
    } else if (signal_ != 0) {
      was_killed();
    } else if (traceback_) {
      raised();
    } else {
      exited();
    }
    auto& verdict = death_.verdict;
    verdict.log_line = shortened(verdict.log_line, kLongestLine);
    death_.kind =
        fingerprint(strf("{} {} {}", name_of(verdict.cause), signal_, traceback_ ? traceback_->chain.front().type : ""),
                    verdict.location ? place_of({*verdict.location}) : 0);
    return death_;
  }

 private:
  // A traceback that reaches out to the script's top level was not caught.
  [[nodiscard]] bool says_rank_ends() const {
    const auto& frames = traceback_->chain.back().frames;
    return !traceback_->in_thread && traceback_->lines_after <= 3 && !frames.empty() &&
           is_one_of(frames.back().function, {"<module>", "_run_module_as_main"});
  }

  void conclude(Cause cause, Confidence confidence, std::string summary, std::string_view advice) {
    death_.verdict.cause = cause;
    death_.verdict.confidence = confidence;
    death_.verdict.summary = std::move(summary);
    death_.verdict.advice = advice;
  }

  bool adopt_meaning_of(const std::string& message) {
    const auto meaning = meaning_of(message);
    if (!meaning) return false;
    death_.verdict.cause = meaning->cause;
    death_.verdict.advice = meaning->advice;
    death_.part = meaning->part;
    return true;
  }

  bool adopt_last_known_line() {
    for (std::size_t back = 1; back <= std::min(kLastLines, lines_.size()); ++back) {
      const auto& line = lines_[lines_.size() - back];
      if (contains_any(lower_case(line), {"warn", "retry"}) || line.starts_with("[W") || !adopt_meaning_of(line))
        continue;
      death_.verdict.log_line = trim(line);
      return true;
    }
    return false;
  }

  [[nodiscard]] std::string place() const {
    return death_.verdict.location ? " in " + describe(*death_.verdict.location) : "";
  }

  void raised() {
    auto& verdict = death_.verdict;
    const auto& chain = traceback_->chain;
    const auto& original = chain.front();
    const auto with_own = std::find_if(chain.begin(), chain.end(),
                                       [](const PythonError& error) { return !own_frames(error.frames).empty(); });
    if (traceback_->raised_on && *traceback_->raised_on < model_.world_size()) {
      verdict.ranks = {*traceback_->raised_on};
      verdict.evidence.push_back(strf("{} got the error back from its remote call", name_ranks({end_.rank})));
    }
    verdict.set_stack((with_own != chain.end() ? *with_own : original).frames,
                      model_.name_ranks_and_hosts(verdict.ranks));
    verdict.log_line = original.line();
    conclude(Cause::exception, Confidence::certain,
             strf("raised {}{}{}", original.type, place(),
                  original.message.empty() ? "" : ": " + shortened(original.message, 200)),
             "Fix the error at that line; `rankwatch logs` has the whole traceback.");
    for (auto later = chain.begin() + 1; later != chain.end(); ++later) {
      verdict.evidence.push_back("that led to " + shortened(later->line(), 160));
    }
    if (!adopt_meaning_of(original.line()) && !adopt_meaning_of(chain.back().line()) && is_torch_type(original.type)) {
      adopt_meaning_of(original.details.substr(0, original.details.find("[W")));
    }
    // PyTorch reports a lost peer with types of its own, so any other type is about something outside the job.
    if (death_.part != MessageRole::cause && model_.timelines.of(end_.rank).has_torch &&
        !is_torch_type(original.type)) {
      death_.part = MessageRole::cause;
      conclude(Cause::exception, Confidence::likely, verdict.summary,
               "A connection or wait failed at that line. Check what it talks to.");
    }
    // An unknown message from within a communication call may be a victim's.
    if (verdict.cause == Cause::exception && library_wait(original.frames, true).wait != Wait::none)
      verdict.confidence = Confidence::likely;
    if (original.type == "KeyboardInterrupt") verdict.cause = Cause::killed;
  }

  void add_crash_stack() {
    if (crash_ == nullptr) return;
    for (const auto& [number, snapshot] : model_.snapshots) {
      if (snapshot.asked.occasion != Occasion::failure || !snapshot.ranks.contains(end_.rank)) continue;
      for (auto& view : threads_of(snapshot.ranks.at(end_.rank))) {
        const auto handler = std::find_if(view.frames.rbegin(), view.frames.rend(),
                                          [](const Frame& frame) { return contains(frame.module, "librankwatch"); });
        if (view.thread->tid != crash_->event.tid || handler == view.frames.rend()) continue;
        Frames frames{handler.base(), view.frames.end()};
        // What is left of the handler is libc's return from it.
        if (frames.size() > 1 && is_one_of(frames.front().function, {"", "__restore_rt"}) &&
            contains(frames.front().module, "libc"))
          frames.erase(frames.begin());
        death_.verdict.set_stack(std::move(frames), strf("{}, process {}, at the crash",
                                                         model_.name_ranks_and_hosts({end_.rank}), view.process->pid));
        return;
      }
    }
  }

  void crashed() {
    auto& verdict = death_.verdict;
    add_crash_stack();
    // Python's own teardown may crash after the error that ended it.
    if (traceback_ && !verdict.location) {
      raised();
      return;
    }
    const int signal = crash_ != nullptr ? crash_->event.signal : signal_;
    if (crash_ != nullptr && crash_->event.from_outside) {
      was_killed();
      return;
    }
    conclude(
        Cause::crash, Confidence::certain, strf("crashed with {}{}", signal_name(signal), place()),
        verdict.stack.empty()
            ? "There is no stack of the crash. Run without --no-preload, or with `ulimit -c unlimited` for a core file."
            : "Look at the innermost frames: native code failed there, or was given a bad pointer or size by that "
              "line.");
    if (crash_ != nullptr && crash_->event.address)
      verdict.evidence.push_back(strf("it could not access address {:#x}", *crash_->event.address));
    if (signal != SIGABRT) return;
    const auto what = std::find_if(lines_.rbegin(), lines_.rend(), [](const std::string& line) {
      return contains_any(line, {"what():", "Assertion"});
    });
    if (what != lines_.rend()) {
      verdict.log_line = trim(*what);
      if (contains(*what, "what():")) verdict.cause = Cause::exception;
      adopt_meaning_of(*what);
    } else {
      adopt_last_known_line();
    }
    if (!verdict.log_line.empty()) verdict.summary += ": " + shortened(verdict.log_line, 200);
  }

  // MPI's own errors end in an abort too, and may be about a peer.
  void aborted() {
    auto& verdict = death_.verdict;
    death_.aborted = true;
    show_rank(verdict, model_, model_.last_snapshot(Occasion::failure), end_.rank);
    conclude(Cause::crash, Confidence::certain, strf("called MPI_Abort with code {}{}", end_.code, place()),
             "The program, or MPI for an error in that call, gave up there. Its last output should say why.");
    if (adopt_last_known_line()) verdict.summary += ": " + shortened(verdict.log_line, 200);
  }

  void ran_out_of_memory() {
    constexpr std::array kGrades{Confidence::possible, Confidence::possible, Confidence::likely, Confidence::certain};
    constexpr std::array kSigns{"", "the node's count of OOM kills rose as it died; that count names no victim",
                                "its control group's count of OOM kills rose as it died",
                                "the kernel's log names it as the OOM killer's victim"};
    conclude(Cause::host_oom, kGrades.at(static_cast<std::size_t>(end_.oom)),
             "was killed by the kernel for lack of memory",
             "Use less host memory (fewer loader workers or ranks on a node, smaller caches), or raise the job's "
             "memory limit.");
    death_.verdict.evidence.emplace_back(kSigns.at(static_cast<std::size_t>(end_.oom)));
    if (const auto curve = model_.memory.describe(end_.rank); !curve.empty()) death_.verdict.evidence.push_back(curve);
  }

  void was_killed() {
    const auto& passed = model_.passed_signals;
    const int signal = signal_ != 0 || crash_ == nullptr ? signal_ : crash_->event.signal;
    conclude(Cause::killed, Confidence::likely, "was killed by " + signal_name(signal),
             "Something outside the job sent the signal: a person, the scheduler, or a watchdog such as systemd-oomd. "
             "The node's system log may say which.");
    if (signal == SIGKILL)
      death_.verdict.evidence.emplace_back("the kernel counted no OOM kill, and rankwatch had sent no signal");
    if (std::find(passed.begin(), passed.end(), signal) != passed.end())
      death_.verdict.advice = "rankwatch passed that signal on, and the rank has no handler for it.";
    if (signal == SIGPIPE) adopt_meaning_of("Broken pipe");
    if (signal == SIGXFSZ) adopt_meaning_of("File too large");
  }

  void exited() {
    auto& verdict = death_.verdict;
    conclude(Cause::unknown, Confidence::likely, end_.status().describe(),
             "Its output is all that there is to go on: see `rankwatch logs`.");
    // NCCL writes its log to the standard output.
    if (const auto found = model_.nccl_warnings.find(end_.rank); found != model_.nccl_warnings.end())
      lines_.insert(lines_.begin(), found->second.begin(), found->second.end());
    if (!adopt_last_known_line() && !lines_.empty()) verdict.log_line = trim(lines_.back());
    if (!verdict.log_line.empty()) verdict.summary += ": " + shortened(verdict.log_line, 200);
  }

  const JobModel& model_;
  const RankEnded& end_;
  Strings lines_;
  std::optional<Traceback> traceback_;
  const Seen<Dying>* crash_ = nullptr;
  int signal_ = 0;
  Death death_;
};

}  // namespace

std::optional<Verdict> last_uncaught_error(const JobModel& model, const RankStacks& rank, bool in_thread) {
  const auto traceback = last_traceback(plain_lines(rank.last_errors));
  if (!traceback || traceback->in_thread != in_thread || traceback->lines_after > kLastLines) return std::nullopt;
  const Seen<RankEnded> as_if_ended{.event = {.rank = rank.rank, .code = 1, .last_errors = rank.last_errors}};
  const auto death = Inquest{model, as_if_ended}.hold();
  return death && death->part == MessageRole::cause ? std::optional{death->verdict} : std::nullopt;
}

std::vector<Death> deaths_in(const JobModel& model) {
  std::vector<Death> deaths;
  for (const auto& end : model.ends) {
    if (auto death = Inquest{model, end}.hold()) deaths.push_back(std::move(*death));
  }
  std::stable_sort(deaths.begin(), deaths.end(), [](const Death& a, const Death& b) { return a.time < b.time; });
  return deaths;
}

}  // namespace rankwatch
