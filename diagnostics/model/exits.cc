#include "diagnostics/model/exits.h"

#include <algorithm>
#include <array>
#include <csignal>

#include "diagnostics/knowledge/names.h"
#include "diagnostics/model/stacks/threads.h"
#include "diagnostics/model/survival.h"

namespace rankwatch {
namespace {

using Events = std::vector<const LogEvent*>;

constexpr std::int64_t kLastLines = 30;  // a caught error that is further from the end was survived
constexpr Millis kDyingTime = 30s;
constexpr Millis kPrefetchedWork = 1s;  // for which a rank goes on after its loader's worker has crashed
constexpr Millis kWrapperExit = 8s;  // from a crash, which is held for a snapshot, to the end of the script around it

bool is_fault_signal(int signal) {
  constexpr std::array kFaults{SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP, SIGSYS};
  return std::find(kFaults.begin(), kFaults.end(), signal) != kFaults.end();
}

// A shell that wraps the program passes its signal on as a status.
int signal_of(const RankEnded& end) {
  const bool is_passed_on = !end.aborted && end.code > kExitSignalBase && end.code <= kExitSignalBase + SIGSYS;
  return is_passed_on ? end.code - kExitSignalBase : end.signal;
}

template <typename Test>
const LogEvent* last_of(const Events& events, Test test) {
  const LogEvent* last = nullptr;
  for (const auto* event : events) {
    if (test(*event) && (last == nullptr || !is_before(event->last, last->last))) last = event;
  }
  return last;
}

// The event with the highest weight. On a tie the first one wins.
template <typename Test>
const LogEvent* best_of(const Events& events, Test test) {
  const LogEvent* best = nullptr;
  for (const auto* event : events) {
    if (test(*event) && (best == nullptr || event->weight > best->weight)) best = event;
  }
  return best;
}

// The events that can be what ended the rank.
Events last_words(const JobModel& model, const Seen<RankEnded>& end, Events events) {
  std::erase_if(events, [&](const LogEvent* event) {
    const auto* signature = event->signature;
    if (event->role() == MessageRole::clue || event->role() == MessageRole::aftermath ||
        event->weight < kWeightOfEnding || (signature != nullptr && (signature->lasts || signature->repeats > 0)))
      return true;
    // Python exits with 1 after an uncaught error, however long its teardown takes and whatever that prints.
    if (event->error_type.empty() || (event->is_uncaught && end.event.code <= 1)) return false;
    return model.output.end_of(event->last).plain_lines - event->last.plain_lines > kLastLines ||
           (event->last.time && end.time - *event->last.time > kDyingTime);
  });
  return events;
}

// An uncaught error of the rank's own is preferred to what its teardown then raised, and the main thread to any other.
const LogEvent* final_traceback(const Events& events) {
  const auto* found = last_of(events, [](const LogEvent& one) {
    return one.is_uncaught && one.has_traceback && one.role() == MessageRole::cause;
  });
  const auto* last = last_of(events, [](const LogEvent& one) { return one.has_traceback && !one.in_thread; });
  if (found != nullptr && (last == nullptr || !last->is_uncaught || found->place.file == last->place.file))
    return found;
  return last != nullptr ? last : last_of(events, [](const LogEvent& one) { return !one.error_type.empty(); });
}

// An error of the user's that was caught yields to another reason that the rank gave after it.
bool was_superseded(const LogEvent& traceback, const Events& events) {
  return !traceback.is_uncaught && !starts_with_listed(traceback.error_type, "error-types-of-libraries") &&
         std::any_of(events.begin(), events.end(), [&](const LogEvent* later) {
           return later->error_type.empty() && later->role() == MessageRole::cause &&
                  later->cause() != traceback.cause() && is_before(traceback.last, later->place);
         });
}

const LogEvent* most_telling(const Events& events, const LogEvent* traceback) {
  const auto is_cause = [](const LogEvent& one) { return role_in_watched_job(one) == MessageRole::cause; };
  if (const auto* reason =
          best_of(events, [&](const LogEvent& one) { return is_cause(one) && one.weight >= kWeightOfSystem; }))
    return reason;
  // After its time-out PyTorch's watchdog aborts the communicator, and the rank then fails in any of several ways.
  const auto* timeout = best_of(events, [&](const LogEvent& one) {
    const bool is_first = traceback == nullptr || !is_before(traceback->place, one.place);
    return role_in_watched_job(one) == MessageRole::timed_out && !one.has_traceback && is_first &&
           (traceback == nullptr || mentions_any(lower_case(one.text), "words-of-communication-libraries"));
  });
  const auto* message = best_of(events, [&](const LogEvent& one) {
    return is_cause(one) && !one.has_traceback && one.cause() != Cause::exception;
  });
  if (timeout != nullptr && (message == nullptr || !is_before(message->place, timeout->place))) return timeout;
  const auto* complaint = last_of(events, [](const LogEvent& one) { return is_complaint(role_in_watched_job(one)); });
  if (traceback == nullptr) {
    if (message != nullptr && (complaint == nullptr || !is_before(complaint->place, message->place))) return message;
    return complaint != nullptr ? complaint : last_of(events, is_cause);
  }
  // PyTorch's errors say "internal error" or "unhandled system error", and leave the reason to the next lines or to
  // NCCL's own warning.
  const bool is_vague =
      traceback->cause() == Cause::exception && starts_with_listed(traceback->error_type, "error-types-of-libraries");
  const auto adds_to_it = [&](const LogEvent* other) {
    return other != nullptr && is_vague &&
           (traceback->signature != nullptr || is_before(traceback->place, other->place)) && !other->has_traceback &&
           other->weight >= kWeightOfMention && !other->is_uncaught;
  };
  if (adds_to_it(message)) return message;
  return adds_to_it(complaint) && is_from_library(*traceback) ? complaint : traceback;
}

// The last process of the rank to get a fault's signal, unless the rank has worked on without it.
const Seen<Dying>* crash_of(const JobModel& model, const Exit& exit) {
  if (!model.run.dying.contains(exit.rank)) return nullptr;
  const bool is_reported = exit.error != nullptr && exit.error->cause() == Cause::crash;
  const Seen<Dying>* crash = nullptr;
  for (const auto& dying : model.run.dying.at(exit.rank)) {
    if (dying.event.signal == 0 || dying.time < exit.end->time - kDyingTime) continue;
    if (is_reported || dying.event.signal == exit.signal ||
        !worked_after(model, exit.rank, dying.time + kPrefetchedWork))
      crash = &dying;
  }
  return crash;
}

ShownStack stack_at(const JobModel& model, const Dying& crash) {
  for (const auto& [number, snapshot] : model.snapshots.all()) {
    if (snapshot.asked.occasion != Occasion::failure || !snapshot.ranks.contains(crash.rank)) continue;
    for (const auto& view : threads_of(snapshot.ranks.at(crash.rank))) {
      const auto handler = std::find_if(view.frames.rbegin(), view.frames.rend(), is_our_handler);
      if (view.thread->tid != crash.tid || handler == view.frames.rend()) continue;
      Frames frames{handler.base(), view.frames.end()};
      // What is left of the handler is libc's return from it.
      if (frames.size() > 1 && is_one_of(frames.front().function, {"", "__restore_rt"}) &&
          contains(frames.front().module, "libc"))
        frames.erase(frames.begin());
      return {.frames = std::move(frames), .rank = crash.rank, .pid = view.process->pid, .at_crash = true};
    }
  }
  return {};
}

Millis first_sign_of(const JobModel& model, const Exit& exit) {
  Millis time = exit.crash != nullptr ? exit.crash->time : exit.end->time;
  for (const auto* event : {exit.error, exit.traceback}) {
    if (event != nullptr && event->last.time && (event->is_uncaught || is_complaint(event->role())))
      time = std::min(time, *event->last.time);
  }
  if (!model.run.dying.contains(exit.rank)) return time;
  for (const auto& dying : model.run.dying.at(exit.rank)) {
    if (dying.event.signal == 0 && dying.time >= exit.end->time - kDyingTime &&
        !worked_after(model, exit.rank, dying.time))
      time = std::min(time, dying.time);
  }
  return time;
}

// Python's own status cannot be 0 after an uncaught error. That of a script around it can, as with `python x.py | tee`.
bool may_hide_status(const RankEnded& end) {
  const auto& name = end.process_name;
  return !name.empty() && !starts_with_listed(name, "names-of-python-processes") && !name.ends_with(".py");
}

Exit::How how_with_status_0(const JobModel& model, const Exit& exit) {
  if (!may_hide_status(exit.end->event)) return Exit::How::clean;
  const bool is_told = exit.error != nullptr && exit.error->cause() == Cause::crash;
  // The process that a script runs is its child. A helper that crashes at a healthy job's end is further down.
  const auto* snapshot =
      exit.crash != nullptr ? model.snapshots.first_since(exit.crash->time, Occasion::failure) : nullptr;
  if (snapshot != nullptr && snapshot->ranks.contains(exit.rank) && exit.end->time - exit.crash->time < kWrapperExit) {
    const auto& processes = snapshot->ranks.at(exit.rank).processes;
    const bool is_main_program = std::any_of(processes.begin(), processes.end(), [&](const ProcessStacks& one) {
      return one.pid == exit.crash->event.pid && one.parent == processes.front().pid &&
             processes.front().python_version.empty();
    });
    if (is_main_program || is_told) return Exit::How::crash;
  }
  const auto is_final = [](const LogEvent* event) { return event != nullptr && event->is_uncaught; };
  return is_final(exit.error) || is_final(exit.traceback) ? Exit::How::error : Exit::How::clean;
}

Exit::How how_with_crash(const Exit& exit) {
  if (exit.crash != nullptr && exit.crash->event.from_outside) return Exit::How::signal;
  if (exit.error == nullptr || exit.error->cause() == Cause::crash) return Exit::How::crash;
  // An abort is how C++ and PyTorch's watchdog end a process after an error. And Python's teardown may crash, outside
  // the user's code, after the error that ended the program.
  const bool is_teardown = exit.traceback != nullptr && own_frames(exit.stack.frames).empty();
  const bool follows_message = exit.signal == SIGABRT && !exit.error->has_traceback;
  return is_teardown || follows_message ? Exit::How::error : Exit::How::crash;
}

Exit::How how_it_ended(const JobModel& model, const Exit& exit) {
  const auto& end = exit.end->event;
  const auto cause = exit.error != nullptr ? exit.error->cause() : Cause::unknown;
  if (end.lacks_status) return exit.error != nullptr ? Exit::How::error : Exit::How::clean;
  if (end.status().ok()) return how_with_status_0(model, exit);
  // MPI's own errors end in an abort too, and may be about a peer.
  if (end.aborted && exit.traceback == nullptr)
    return exit.error == nullptr || cause == Cause::exception || cause == Cause::crash ? Exit::How::mpi_abort
                                                                                       : Exit::How::error;
  if (end.oom != OomSign::none && (exit.signal == SIGKILL || cause == Cause::killed)) return Exit::How::out_of_memory;
  if (is_fault_signal(exit.signal)) return how_with_crash(exit);
  if (exit.signal == SIGINT && exit.traceback != nullptr) return Exit::How::error;
  if (exit.signal != 0) return Exit::How::signal;
  if (exit.crash != nullptr && (exit.error == nullptr || cause == Cause::crash)) return how_with_crash(exit);
  return exit.error != nullptr ? Exit::How::error : Exit::How::status;
}

}  // namespace

MessageRole role_in_watched_job(const LogEvent& event) {
  return event.signature != nullptr && event.signature->waited ? MessageRole::timed_out : event.role();
}

Exit classify_exit(const JobModel& model, const Seen<RankEnded>& end, const Events& events) {
  Exit exit{.rank = end.event.rank, .end = &end, .signal = signal_of(end.event)};
  const auto words = last_words(model, end, events);
  exit.traceback = final_traceback(words);
  if (exit.traceback != nullptr && was_superseded(*exit.traceback, words)) exit.traceback = nullptr;
  exit.error = most_telling(words, exit.traceback);
  exit.crash = crash_of(model, exit);
  if (exit.crash != nullptr) exit.stack = stack_at(model, exit.crash->event);
  if (end.event.aborted) exit.stack = stack_of(model.snapshots.last(Occasion::failure), exit.rank, {});
  exit.how = how_it_ended(model, exit);

  if (exit.crash != nullptr && (exit.how == Exit::How::crash || exit.signal == 0))
    exit.signal = exit.crash->event.signal;
  if (exit.how == Exit::How::error && signal_of(end.event) == 0 && !end.event.aborted) {
    exit.crash = nullptr;
    exit.signal = 0;
    exit.stack = {};
  }
  exit.time = exit.how == Exit::How::clean ? end.time : first_sign_of(model, exit);
  return exit;
}

}  // namespace rankwatch
