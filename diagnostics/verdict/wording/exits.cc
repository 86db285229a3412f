// Errors, exits, and the ways in which a job ends without either.
#include <algorithm>
#include <array>
#include <csignal>

#include "common/records/code_origin.h"
#include "diagnostics/import/parsers/nccl_tests.h"
#include "diagnostics/verdict/wording/gpu_memory.h"
#include "diagnostics/verdict/wording/log_lines.h"
#include "diagnostics/verdict/wording/lost_peers.h"
#include "diagnostics/verdict/wording/watchdogs.h"
#include "diagnostics/verdict/wording/wording.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostStartFailures = 8;

// For a rank that was seen to end with the error: "rank 2 on n2 raised ValueError in load (train.py:41): bad label".
std::string describe_last_error(const Subject& subject, const StandingError& error, const std::string& who) {
  const auto& event = *error.event;
  const auto line = std::string{trim(event.text)};
  if (!event.error_type.empty())
    return strf("{} raised {}{}{}", who, event.error_type, subject.where(), after_colon(message_of(event)));
  if (error.traceback != nullptr)
    return strf("{} raised {}{}{}", who, error.traceback->error_type, subject.where(), after_colon(line));
  if (error.exit == nullptr || error.exit->end->event.status().ok())
    return strf("{} printed{}", who, after_colon(line));
  const auto& end = error.exit->end->event;
  if (end.aborted)
    return strf("{} called MPI_Abort with code {}{}{}", who, end.code, subject.where(), after_colon(line));
  if (error.exit->signal != 0)
    return strf("{} crashed with {}{}{}", who, signal_name(error.exit->signal), subject.where(), after_colon(line));
  // Only a stack that the rank has printed is surely that of its error.
  return strf("{} {}{}{}", who, end.status().describe(), error.exit->stack.frames.empty() ? subject.where() : "",
              after_colon(line));
}

Wording word_last_error(const Subject& subject, const StandingError& error) {
  Wording wording{.summary = describe_last_error(subject, error, subject.who()), .summary_has_line = true};
  if (const auto remote = error.event->raised_on;
      remote && subject.finding.ranks.contains(*remote) && remote != error.rank())
    wording.evidence.push_back(strf("{} got the error back from its remote call", name_ranks({*error.rank()})));
  if (!error.event->reason.empty() && !contains(wording.summary, error.event->reason))
    wording.evidence.push_back("the reason given is" + after_colon(error.event->reason));
  for (const auto& later : error.event->later_errors)
    wording.evidence.push_back("that led to " + shortened(later, 160));
  if (subject.finding.cause == Cause::collective_mismatch)
    wording.evidence.emplace_back(
        "that rank noticed the mismatch; without the flight recorders nothing says who caused it");
  if (error.exit == nullptr && subject.situation.is_hung())
    wording.evidence.emplace_back("it then failed to exit, and the job stood still");
  if (error.exit != nullptr && error.exit->end->event.status().ok() && !error.exit->end->event.lacks_status)
    wording.evidence.push_back("its exit status was 0 all the same, so the script around it hides failures. " +
                               advice("keep-exit-status"));
  return wording;
}

// For an error that arose in an installed package. Empty for any other.
std::string advice_on_library(const Frames& frames) {
  const auto package = frames.empty() || is_own_code(frames.front()) ? "" : package_of(frames.front().file);
  if (package.empty()) return {};
  return own_frames(frames).empty() ? advice("check-options-of-library", package, describe(frames.front()))
                                    : advice("check-call-of-library", package, frames.front().function);
}

Wording word_crash(const Subject& subject, const Exit& exit) {
  Wording wording{.summary = strf("{} crashed with {}{}{}", subject.who(), signal_name(exit.signal), subject.where(),
                                  after_colon(subject.finding.line.text)),
                  .advice = exit.stack.frames.empty() ? advice("get-crash-stack") : advice("read-crash-stack"),
                  .summary_has_line = true};
  if (exit.crash != nullptr && exit.crash->event.address)
    wording.evidence.push_back(strf("it could not access address {:#x}", *exit.crash->event.address));
  if (exit.end->event.status().ok())
    wording.evidence.push_back("its exit status was 0 all the same, so the script around it hides failures. " +
                               advice("keep-exit-status"));
  return wording;
}

Wording word_signal(const Subject& subject, const Exit& exit) {
  Wording wording{.summary = strf("{} {} killed by {}", subject.who(), is_plural(subject.finding) ? "were" : "was",
                                  signal_name(exit.signal)),
                  .advice = advice("find-sender-of-signal")};
  if (exit.signal == SIGKILL)
    wording.evidence.emplace_back("the kernel counted no OOM kill, and rankwatch had sent no signal");
  if (subject.model().run.passed_signals.contains(exit.signal)) wording.advice = advice("handle-passed-signal");
  if (exit.signal == SIGPIPE) wording.advice = advice("find-lost-peer");
  if (exit.signal == SIGXFSZ) wording.advice = advice("raise-file-size-limit");
  return wording;
}

Wording word_out_of_memory(const Subject& subject, const Exit& exit) {
  constexpr std::array kSigns{"", "the node's count of OOM kills rose as it died; that count names no victim",
                              "its control group's count of OOM kills rose as it died",
                              "the kernel's log names it as the OOM killer's victim"};
  Wording wording{.summary = strf("{} {} killed by the kernel for lack of memory", subject.who(),
                                  is_plural(subject.finding) ? "were" : "was"),
                  .evidence = {kSigns.at(static_cast<std::size_t>(exit.end->event.oom))},
                  .advice = advice("use-less-memory")};
  Strings points;
  for (const auto& point : subject.model().memory.of(exit.rank))
    points.push_back(strf("{} MiB at {}", point.mib, format_duration(point.time)));
  if (!points.empty()) wording.evidence.push_back("its memory: " + join(points, ", "));
  return wording;
}

std::string describe_watched_job(const JobModel& model) {
  const auto& run = model.run;
  const auto& roles = model.manifest.roles;
  if (!run.launched) return "no rank has started";
  if (model.manifest.is_attached())
    return strf("no sign of trouble in {} of watching {}", format_duration(run.now - launch_time(run)),
                counted(run.running.size(), "rank"));
  if (!run.was_stopped_for(StopCause::finished)) return "no sign of trouble so far";
  if (model.layout.has_found_ranks() || !model.unseen_ranks().empty()) {
    const auto commands = model.commands.ends.size();
    return strf(
        "{} exited with status 0, and {} failed", commands == 1 ? "the command" : strf("all {} commands", commands),
        model.layout.pids.size() == 1 ? "its rank had not" : strf("none of {} ranks had", model.layout.pids.size()));
  }
  if (std::any_of(roles.begin(), roles.end(), [](const Role& role) { return role.serves; }))
    return "all ranks that must finish exited with status 0";
  const int world_size = model.layout.world_size();
  return world_size == 1 ? "the rank exited with status 0" : strf("all {} ranks exited with status 0", world_size);
}

const LogEvent* last_printed_error(const OutputModel& output) {
  const LogEvent* last = nullptr;
  for (const auto& [key, event] : output.events) {
    const bool is_error =
        event.role() == MessageRole::cause && (event.weight >= kWeightOfLogged || event.text.ends_with(" not found"));
    if (is_error && (last == nullptr || is_before(last->place, event.place))) last = &event;
  }
  return last;
}

}  // namespace

Wording word(const Subject& subject, const details::Error& values) {
  const auto& error = *values.error;
  const auto* signature = error.event->signature;
  if (subject.finding.cause != error.event->cause() && error.event->cause() == Cause::unknown && !values.leads_outside)
    return word_unknown_error(subject, *error.event);
  auto wording = error.time ? word_last_error(subject, error) : word_error_in_log(subject, *error.event);
  wording.advice = error.time ? advice("fix-error-see-logs") : advice("fix-error");
  const auto name = "raised-" + error.event->error_type;
  if (has_advice(name)) wording.advice = advice(name);
  // Libraries raise ValueError for any argument that they refuse, so their name says more than the type.
  // The frames of a chain of errors may be those of a later error.
  const bool is_general =
      (!has_advice(name) || error.event->error_type == "ValueError") && error.event->later_errors.empty();
  if (auto on_library = advice_on_library(subject.finding.stack.frames); is_general && !on_library.empty())
    wording.advice = std::move(on_library);
  if (auto by_words = advice_by_words(error.event->text); !by_words.empty()) wording.advice = std::move(by_words);
  if (signature != nullptr) wording.advice = signature->advice;
  if (subject.finding.cause == Cause::gpu_oom) add_reason_for_full_gpu(wording, error.event->text);
  if (values.leads_outside)
    wording.advice =
        is_from_data_loader(*error.event) ? advice("find-why-loader-died") : advice("check-outside-connection");
  return wording;
}

Wording word(const Subject& subject, const details::RanksStopped& values) {
  return {.summary = "the job's ranks were told to stop, and no line shows a failure before that",
          .evidence = place_in_log(subject, *values.notice),
          .advice = advice("find-who-stopped-the-job")};
}

Wording word(const Subject& subject, const details::Complaint& values) {
  const auto& first = *values.first;
  const auto& signature = *first.event->signature;
  const auto& ranks = subject.finding.witnesses;
  if (first.role == MessageRole::aftermath) {
    if (subject.finding.cause != Cause::unknown) return word_unknown_error(subject, *first.event);
    Wording wording{.summary = "the launcher says that the job failed, and no line says why",
                    .evidence = place_in_log(subject, *first.event),
                    .advice = advice("collect-logs")};
    if (first.reports_failed_worker()) {
      wording.summary = strf("{} raised {}, which says only that another process has failed, and no line says why",
                             subject.who().empty() ? "the job" : subject.who(), first.event->error_type);
    }
    add_last_words(subject, wording);
    return wording;
  }
  const bool timed_out = first.role == MessageRole::timed_out;
  if (!subject.is_verdict())
    return {.summary = strf("{} {}", ranks.empty() ? "ranks" : name_ranks(ranks),
                            timed_out ? "gave up waiting" : "lost a peer")};
  if (subject.model().coverage.exits) {
    return {.summary = describe_last_error(subject, first, name_ranks({*first.rank()})),
            .evidence = {strf("every error ({}) is a complaint about another rank, and no rank failed on its own",
                              name_ranks(ranks))},
            .advice = timed_out ? signature.advice : advice("find-lost-peer"),
            .summary_has_line = true};
  }
  if (!subject.finding.ranks.empty()) {
    Wording wording{.summary = strf("{} has gone, and no error says why: all other ranks lost a peer", subject.who()),
                    .evidence = place_in_log(subject, *first.event),
                    .advice = advice("find-why-rank-has-gone")};
    add_last_words(subject, wording);
    return wording;
  }
  Wording wording{.summary = strf("the log shows only victims{}: {}, and no line says which or why{}",
                                  ranks.empty() ? "" : strf(" ({})", name_ranks(ranks)),
                                  with_subject(ranks.size() > 1 && signature.meaning.starts_with("it ") ? "each" : "",
                                               false, signature.meaning),
                                  reason_or_error(*first.event)),
                  .evidence = place_in_log(subject, *first.event),
                  .advice = timed_out && signature.cause != Cause::hang
                                ? signature.advice + " " + advice("collect-logs")
                                : advice("collect-logs")};
  if (timed_out) add_account_of_timeout(subject, wording);
  if (!timed_out) add_last_words(subject, wording);
  add_lost_peers(subject, wording);
  return wording;
}

Wording word(const Subject& subject, const details::RankEnd& values) {
  const auto& exit = *values.exit;
  const auto& end = exit.end->event;
  const auto quoted = after_colon(subject.finding.line.text);
  switch (exit.how) {
    case Exit::How::crash:
      return word_crash(subject, exit);
    case Exit::How::signal:
      return word_signal(subject, exit);
    case Exit::How::out_of_memory:
      return word_out_of_memory(subject, exit);
    case Exit::How::mpi_abort:
      return {.summary = strf("{} called MPI_Abort with code {}{}{}", subject.who(), end.code, subject.where(), quoted),
              .advice = advice("read-output-before-abort"),
              .summary_has_line = true};
    default:
      return {.summary = strf("{} {}{}", subject.who(), end.status().describe(), quoted),
              .advice = advice("read-output"),
              .summary_has_line = true};
  }
}

Wording word(const Subject& subject, const details::EarlyExit& values) {
  using Sign = details::EarlyExit::Sign;
  const auto* it = is_plural(subject.finding) ? "them" : "it";
  if (values.sign == Sign::launcher_saw_no_failure) {
    Wording wording{
        .summary = strf("{} left without an error while the others still needed {}", subject.who(), it),
        .evidence = {strf("all other ranks {}, and the launcher saw no failure of this one",
                          subject.situation.has_error(MessageRole::timed_out) ? "gave up waiting" : "lost a peer")},
        .advice = advice("leave-together")};
    add_last_words(subject, wording);
    return wording;
  }
  const auto consequence = values.sign == Sign::others_wait ? describe_waiting(subject.situation)
                                                            : name_ranks(values.others) + " then failed";
  const auto& ranks = subject.finding.ranks;
  const bool lacks_status = std::any_of(
      ranks.begin(), ranks.end(), [&](Rank rank) { return subject.model().run.ends.at(rank).event.lacks_status; });
  return {.summary = strf("{} {} while the others still needed {}: {}", subject.who(),
                          lacks_status ? "ended in an unknown way" : "exited with status 0", it, consequence),
          .evidence = {"no rank failed for a reason of its own"},
          .advice = advice("leave-together")};
}

Wording word(const Subject& subject, const details::StartFailure& /*values*/) {
  const auto& model = subject.model();
  const auto& first = model.run.start_failures.front().event;
  Wording wording{.advice = first.hint};
  std::set<Node> alike;
  for (const auto& [time, node, failure] : model.run.start_failures) {
    if (failure.what == first.what) alike.insert(node);
    if ((failure.what != first.what || failure.hint != first.hint) && wording.evidence.size() < kMostStartFailures)
      wording.evidence.push_back(
          strf("{}: {}{}", model.layout.host_of(node), failure.what, failure.hint.empty() ? "" : "; " + failure.hint));
  }
  wording.summary = strf("cannot {} on {}: {}", model.manifest.is_attached() ? "attach" : "start",
                         name_hosts(model.layout, alike), first.what);
  if (!model.run.launched) wording.evidence.emplace_back("no rank was started on any node");
  return wording;
}

Wording word(const Subject& subject, const details::Report& values) {
  const auto& report = *values.report;
  return {.summary = report.summary.empty() ? "the log holds only the start of a report" : report.summary,
          .evidence = {"rankwatch watched the job, and says so at " + subject.name_line(report.place)},
          .advice = report.run.empty() ? advice("read-printed-report")
                                       : advice("read-stored-report", shell_quoted(report.run))};
}

Wording word(const Subject& subject, const details::NoFailure& values) {
  const auto& model = subject.model();
  if (values.success != nullptr || !model.coverage.progress) {
    Wording wording{.summary = "the job finished, and nothing before that went wrong for good"};
    if (const auto* error = last_printed_error(model.output)) {
      const bool went_on = error->last.time || model.output.end_of(error->last).line > error->last.line;
      wording.evidence.push_back(strf("{} the error at {}: {}",
                                      went_on ? "the job went on after" : "the job does not seem to have ended of",
                                      subject.name_line(error->place), shortened(error->text, 120)));
    }
    const auto& launches = model.output.earlier_launches;
    const bool has_failed_before = !launches.empty() && !launches.front().last_error.empty();
    if (has_failed_before) wording.summary = "the last launch finished, and an earlier one had failed";
    if (values.success != nullptr) return wording;
    wording.summary = has_failed_before ? "no line of the last launch shows a failure, but an earlier launch failed"
                                        : "no line shows a failure";
    wording.evidence.emplace_back(
        "a job that hangs or is killed may print nothing; `rankwatch attach` looks at one that still runs");
    return wording;
  }
  const auto& benchmark = model.setup.nccl_benchmark;
  return {.summary = describe_watched_job(model) +
                     (benchmark && model.run.stopping ? "; nccl-tests: " + describe(benchmark->event) : "")};
}

Wording word(const Subject& subject, const details::OtherLaunches& values) {
  const auto& earlier = *values.earlier;
  auto summary = strf("the launch that starts at {} is judged, not the {} before it", subject.name_line(earlier.place),
                      earlier.count == 1 ? "one" : std::to_string(earlier.count));
  if (!earlier.last_error.empty()) summary += "; the last failure there was " + shortened(earlier.last_error, 120);
  return {.summary = summary};
}

Wording word(const Subject& subject, const details::HarmlessLine& values) {
  const auto& meaning = values.event->signature->meaning;
  const auto& line = subject.finding.line.text;
  return {.summary = line == subject.verdict.line.text ? "the quoted line is harmless, since " + meaning
                                                       : strf("harmless, since {}: {}", meaning, shortened(line, 100)),
          .is_worth_a_line = subject.verdict.cause == Cause::none};
}

std::string describe_stop(const Stopping& stopping) {
  if (stopping.cause == StopCause::signal)
    return strf("the job was stopped on request ({})", signal_name(stopping.signal));
  return stopping.cause == StopCause::our_failure ? "the job was stopped after an error in rankwatch"
                                                  : "the job was stopped because its launcher ended";
}

Wording word(const Subject& subject, const details::StopRequest& /*values*/) {
  const auto stop = describe_stop(subject.model().run.stopping->event);
  if (subject.is_verdict()) return {.summary = stop + "; no rank had failed"};
  return {.summary = stop, .is_worth_a_line = subject.verdict.cause != Cause::none};
}

Wording word(const Subject& subject, const details::Eviction& values) {
  using Reason = details::Eviction::Reason;
  const auto& stall = subject.situation.stall;
  const auto& run = subject.model().run;
  const auto& platform = run.evicted->event.platform;
  const bool is_on_some = !platform.empty() && run.evicted_nodes.size() < subject.model().commands.layout.pids.size();
  Wording wording{.summary = strf("{} ended the job{}: it was preempted, cancelled or out of time",
                                  platform.empty() ? "Slurm" : printable(platform),
                                  is_on_some ? " on " + name_hosts(subject.layout(), run.evicted_nodes) : ""),
                  .evidence = {"no rank had failed before"},
                  .advice = advice("requeue")};
  if (values.reason == Reason::preemption) wording.summary = "Slurm ended the job to make room for another";
  if (values.reason == Reason::time_limit) {
    wording.summary = "Slurm ended the job at its time limit";
    wording.advice = advice("ask-for-more-time");
  }
  if (stall && !stall->waiters.empty() && stall->activity <= Activity::blocked)
    wording.advice = advice("check-standstill-first");
  return wording;
}

}  // namespace rankwatch
