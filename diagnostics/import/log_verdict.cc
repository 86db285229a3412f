#include "diagnostics/import/log_verdict.h"

#include <algorithm>

#include "common/base/strf.h"
#include "diagnostics/import/log_findings.h"
#include "diagnostics/import/log_waits.h"
#include "diagnostics/import/parsers/nccl_tests.h"
#include "diagnostics/model/gpu_problems.h"
#include "diagnostics/model/stacks/frames.h"

namespace rankwatch {
namespace {

constexpr int kOwnDoing = 12;  // below this weight, a line says only that something has ended
constexpr std::int64_t kStepsToSurvive = 3;
constexpr std::int64_t kStepsToForget = 50;
constexpr std::int64_t kLinesToSurvive = 300;
constexpr auto kCollect =
    "Collect the output of every rank and node, with `dmesg` of each. Next time, start the job with `rankwatch run`: "
    "it keeps them all, and takes stacks.";

using Sightings = std::vector<const LogEvent*>;

bool is_victims(const LogEvent& one) {
  return one.part() == MessageRole::peer_gone || one.part() == MessageRole::timed_out;
}
bool is_before(const LogEvent& a, const LogEvent& b) {
  return a.place.file == b.place.file && a.place.line < b.place.line;
}

RankSet ranks_of(const LogEvent& one) {
  if (one.meaning != nullptr && one.meaning->blames != Signature::Blames::source) return {};
  return !one.named_ranks.empty() || !one.source.rank ? one.named_ranks : RankSet{*one.source.rank};
}

class LogJudge {
 public:
  explicit LogJudge(const JobModel& model) : model_{model}, logs_{*model.logs} {
    for (const auto& one : logs_.sightings) {
      if (one.part() == MessageRole::success &&
          (success_ == nullptr || one.last.file != success_->last.file || one.last.line > success_->last.line))
        success_ = &one;
    }
    for (const auto& one : logs_.sightings) {
      if (one.part() == MessageRole::success || was_survived(one)) continue;
      live_.push_back(&one);
      if (is_victims(one)) victims_.push_back(&one);
      if (is_victims(one) && one.source.rank) first_complaints_.emplace(*one.source.rank, &one);
    }
  }

  Verdict verdict() {
    const auto* cause = best_cause();
    const auto timeout = std::find_if(victims_.begin(), victims_.end(),
                                      [](const LogEvent* one) { return one->part() == MessageRole::timed_out; });
    // What ends a job that has long been waiting is not why it waited.
    const bool only_ended_it = cause == nullptr || cause->weight < kOwnDoing || cause->cause() == Cause::preempted;
    if (timeout != victims_.end() && only_ended_it &&
        (cause == nullptr || is_before(**timeout, *cause) || cause->weight <= 5))
      return explain_timeouts(model_, from_victims(**timeout));
    if (only_ended_it) {
      if (auto still = explain_stillness(model_);
          still && still->cause != Cause::straggler && (cause == nullptr || is_stillness_first(*cause)))
        return *still;
    }
    if (!victims_.empty() && (cause == nullptr || cause->weight <= 5)) return from_victims(*victims_.front());
    if (cause != nullptr) return blame(*cause);
    if (auto verdict = from_gpus()) return *verdict;
    if (auto verdict = explain_stillness(model_)) return *verdict;
    const auto aftermath = std::find_if(live_.begin(), live_.end(),
                                        [](const LogEvent* one) { return one->part() == MessageRole::aftermath; });
    if (aftermath != live_.end())
      return {.cause = Cause::unknown,
              .summary = "the launcher says that the job failed, and no line says why",
              .log_line = (*aftermath)->text,
              .evidence = {cite(**aftermath)},
              .advice = kCollect};
    if (success_ != nullptr)
      return {.summary = "the job finished, and nothing before that went wrong for good", .log_line = success_->text};
    return {.confidence = Confidence::possible,
            .summary = "no line shows a failure",
            .evidence = {
                "a job that hangs or is killed may print nothing; `rankwatch attach` looks at one that still runs"}};
  }

 private:
  // Output is buffered and files are joined, so an error that surely ended its process stands whatever follows it,
  // short of a whole new run that succeeded.
  [[nodiscard]] bool was_survived(const LogEvent& one) const {
    const auto& end = logs_.files[one.last.file].end;
    const auto steps = end.steps - one.last.steps;
    const bool succeeded =
        success_ != nullptr && success_->last.file == one.last.file && success_->last.line > one.last.line;
    if (one.meaning != nullptr && one.meaning->lasts)
      return one.error_type == "Xid" && success_ != nullptr && !has_ending();
    if (one.meaning != nullptr && one.meaning->repeats) return steps > 0 || one.count < 2;
    if (one.is_uncaught || one.part() == MessageRole::aftermath || one.weight > 20 || one.cause() == Cause::preempted)
      return succeeded ? (steps >= kStepsToSurvive && !has_ending_after(*success_)) || steps >= kStepsToForget
                       : steps >= 20 * kStepsToForget;
    if (succeeded && !has_ending_after(one)) return true;
    if (one.frames.empty() && one.weight < 18 && end.line - one.last.line > kLinesToSurvive && !has_ending())
      return true;
    return steps >=
           (one.weight >= 18 && !has_later_trouble(one) && has_ending_after(one) ? kStepsToForget : kStepsToSurvive);
  }

  [[nodiscard]] static bool is_ending(const LogEvent& one) {
    return one.is_uncaught || one.part() == MessageRole::aftermath;
  }

  [[nodiscard]] const std::map<int, std::int64_t>& last_lines(bool (*test)(const LogEvent&)) const {
    const auto [entry, is_new] = last_lines_.try_emplace(test);
    for (auto one = logs_.sightings.begin(); is_new && one != logs_.sightings.end(); ++one) {
      if (test(*one)) entry->second[one->last.file] = std::max(entry->second[one->last.file], one->last.line);
    }
    return entry->second;
  }

  [[nodiscard]] bool comes_after(const LogEvent& one, bool (*test)(const LogEvent&)) const {
    const auto& lines = last_lines(test);
    return lines.contains(one.last.file) && lines.at(one.last.file) > one.last.line;
  }

  [[nodiscard]] bool has_ending() const { return !last_lines(is_ending).empty(); }
  [[nodiscard]] bool has_ending_after(const LogEvent& one) const { return comes_after(one, is_ending); }

  [[nodiscard]] bool has_later_trouble(const LogEvent& one) const {
    return comes_after(one, [](const LogEvent& other) {
      return other.part() == MessageRole::timed_out || (other.part() == MessageRole::cause && other.weight >= 9);
    });
  }

  [[nodiscard]] bool is_stillness_first(const LogEvent& cause) const {
    return cause.cause() == Cause::preempted || (cause.cause() == Cause::killed && ranks_of(cause).empty()) ||
           (cause.weight <= 5 && cause.cause() != Cause::crash);
  }

  [[nodiscard]] bool is_candidate(const LogEvent& one) const {
    if (one.part() != MessageRole::cause && one.part() != MessageRole::clue) return false;
    // What a rank says after it has lost its peers follows from that.
    const auto complaint =
        one.source.rank && one.named_ranks.empty() ? first_complaints_.find(*one.source.rank) : first_complaints_.end();
    if (complaint != first_complaints_.end() &&
        (one.part() == MessageRole::clue || is_before(*complaint->second, one)) && one.weight <= 20)
      return false;
    if (one.part() != MessageRole::clue) return true;
    return one.source.rank && !victims_.empty() && std::none_of(live_.begin(), live_.end(), [&](const LogEvent* other) {
             return other->part() == MessageRole::cause &&
                    (other->weight >= kOwnDoing || ranks_of(*other).contains(*one.source.rank));
           });
  }

  // The weightiest, and of those the first.
  [[nodiscard]] const LogEvent* best_cause() const {
    const LogEvent* best = nullptr;
    const LogEvent* xid = nullptr;
    for (const auto* one : live_) {
      auto& rival = one->error_type == "Xid" && one->cause() == Cause::gpu_fault ? xid : best;
      if ((rival == nullptr || one->weight > rival->weight ||
           (one->weight == rival->weight && is_before(*one, *rival))) &&
          is_candidate(*one))
        rival = one;
    }
    // A kernel's log goes back to the boot, so its Xid explains only what a GPU can cause.
    const auto kind = best != nullptr ? best->cause() : Cause::unknown;
    const bool fits = best == nullptr || best->weight < kOwnDoing || kind == Cause::cuda_error ||
                      kind == Cause::gpu_fault || kind == Cause::crash || kind == Cause::network;
    return xid != nullptr && fits ? xid : best;
  }

  [[nodiscard]] std::string cite(const LogEvent& one) const {
    return strf("line {} of {}", one.place.line, logs_.files[one.place.file].name);
  }

  void add_host(Verdict& verdict, const std::string& host) const {
    const auto& nodes = model_.manifest.nodes;
    const auto node = std::find_if(nodes.begin(), nodes.end(), [&](const Host& one) { return one.host == host; });
    if (!host.empty() && node != nodes.end()) verdict.nodes.insert(static_cast<Node>(node - nodes.begin()));
  }

  // An error without a tag is that of the one rank which the launcher saw fail.
  [[nodiscard]] RankSet lone_failure(const LogEvent& cause) const {
    RankSet ranks;
    for (const auto* one : live_) {
      if (one->place.file != cause.place.file) continue;
      if (is_victims(*one) && !one->source.rank) return {};
      if (one->meaning != nullptr && one->meaning->ends && !is_before(*one, cause)) ranks.merge(ranks_of(*one));
    }
    std::erase_if(ranks, [&](Rank rank) { return first_complaints_.contains(rank); });
    return ranks.size() == 1 && cause.count == 1 ? ranks : RankSet{};
  }

  void add_stack(Verdict& verdict, const LogEvent& cause, const Sightings& alike) const {
    const auto with_frames =
        std::find_if(alike.begin(), alike.end(), [](const LogEvent* one) { return !one->frames.empty(); });
    auto frames = !cause.frames.empty() || with_frames == alike.end() ? cause.frames : (*with_frames)->frames;
    for (const auto& dump : logs_.stacks) {
      const bool is_its =
          dump.source.rank ? verdict.ranks.contains(*dump.source.rank)
                           : dump.place.file == cause.place.file && std::abs(dump.place.line - cause.place.line) < 50;
      if (frames.empty() && is_its && !dump.process.threads.empty())
        frames = merged_frames(dump.process.threads.front());
    }
    if (!frames.empty())
      verdict.set_stack(frames,
                        verdict.ranks.empty() ? "the error" : model_.name_ranks_and_hosts({*verdict.ranks.begin()}));
  }

  [[nodiscard]] Verdict blame(const LogEvent& cause) const {
    Verdict verdict{.cause = cause.cause(),
                    .confidence = cause.weight >= 18 ? Confidence::likely : Confidence::possible,
                    .log_line = cause.text,
                    .evidence = {cite(cause)},
                    .advice = cause.meaning != nullptr ? cause.meaning->advice : "Fix the error at that line."};
    const auto blames = cause.meaning != nullptr ? cause.meaning->blames : Signature::Blames::source;
    Sightings alike;
    for (const auto* one : live_) {
      const bool is_same_error = cause.cause() != Cause::exception || one->error_type == cause.error_type;
      const bool is_as_telling = one->weight >= std::min(cause.weight, kOwnDoing) &&
                                 (cause.weight >= kOwnDoing || one == &cause || one->place.line < cause.place.line + 2);
      if (one->cause() != cause.cause() || !is_same_error || !is_as_telling || !is_candidate(*one) ||
          blames == Signature::Blames::none)
        continue;
      // Of a node's trouble, the ranks that felt it are only witnesses.
      if (blames == Signature::Blames::source || one->weight >= cause.weight) verdict.ranks.merge(ranks_of(*one));
      if (one->weight >= cause.weight || blames == Signature::Blames::source) {
        if (one->meaning == nullptr || one->meaning->blames != Signature::Blames::none)
          add_host(verdict, one->source.host);
      }
      alike.push_back(one);
    }
    if (verdict.ranks.empty() && blames == Signature::Blames::source && cause.weight >= kOwnDoing - 1)
      verdict.ranks = lone_failure(cause);
    add_stack(verdict, cause, alike);
    const bool is_everyone = verdict.ranks.size() > 1 && std::ssize(verdict.ranks) >= model_.world_size();
    const auto who = is_everyone              ? strf("all {} ranks", verdict.ranks.size())
                     : !verdict.ranks.empty() ? model_.name_ranks_and_hosts(verdict.ranks)
                                              : model_.name_hosts(verdict.nodes);
    const auto place = verdict.location ? " in " + describe(*verdict.location) : "";
    verdict.summary = cause.meaning == nullptr
                          ? strf("{} raised {}{}", who.empty() ? "the job" : who, cause.error_type, place)
                          : strf("{}{}{}", who.empty() ? "" : who + ": ", cause.meaning->meaning, place);
    if (is_everyone) verdict.ranks.clear();
    if (is_everyone && verdict.nodes.size() != 1) verdict.nodes.clear();
    RankSet followers;
    for (const auto& [rank, complaint] : first_complaints_) {
      if (!verdict.ranks.contains(rank)) followers.insert(rank);
    }
    if (!followers.empty())
      verdict.evidence.push_back(strf("the errors of {} only follow from this", name_ranks(followers)));
    return verdict;
  }

  [[nodiscard]] Verdict from_victims(const LogEvent& first) const {
    const auto is_of_job = [](const Frame& frame) {
      return contains_any(frame.file, {"distributed", "horovod", "multiprocessing", "mpi"});
    };
    // A connection that failed outside any communication library led outside the job.
    if (first.is_uncaught && !contains(first.error_type, "RuntimeError") && !first.error_type.starts_with("torch.") &&
        !contains(first.error_type, "orovod") && !first.frames.empty() &&
        std::none_of(first.frames.begin(), first.frames.end(), is_of_job)) {
      Verdict verdict{.cause = Cause::exception,
                      .ranks = ranks_of(first),
                      .summary = "a connection or wait failed: " + first.error_type,
                      .log_line = first.text,
                      .evidence = {cite(first)},
                      .advice = "Check what that line talks to."};
      verdict.set_stack(first.frames, "the error");
      return verdict;
    }
    RankSet ranks;
    for (const auto& [rank, complaint] : first_complaints_) ranks.insert(rank);
    const bool timed_out = first.part() == MessageRole::timed_out;
    RankSet silent = logs_.unblamed;
    std::erase_if(silent, [&](Rank rank) { return ranks.contains(rank); });
    if (!timed_out && silent.size() == 1 && ranks.size() > 1 && std::ssize(ranks) + 1 == model_.world_size()) {
      return {
          .cause = Cause::early_exit,
          .ranks = silent,
          .confidence = Confidence::possible,
          .summary =
              strf("{} left without an error while the others still needed it", model_.name_ranks_and_hosts(silent)),
          .log_line = first.text,
          .evidence = {cite(first), "all other ranks lost a peer, and the launcher saw no failure of this one"},
          .advice = "Look for a return, break or exit that only some ranks take, such as at the end of uneven data."};
    }
    return {.cause = timed_out ? first.cause() : Cause::unknown,
            .confidence = Confidence::possible,
            .summary = strf("the log shows only victims{}: {}, and no line says which or why",
                            ranks.empty() ? "" : strf(" ({})", name_ranks(ranks)), first.meaning->meaning),
            .log_line = first.text,
            .evidence = {cite(first)},
            .advice = first.cause() == Cause::hang || !timed_out ? kCollect : first.meaning->advice + " " + kCollect};
  }

  [[nodiscard]] std::optional<Verdict> from_gpus() const {
    Verdict verdict{.cause = Cause::gpu_fault,
                    .confidence = Confidence::possible,
                    .advice = "Drain the node, and reset the GPU. For a slowdown, check its cooling and power supply."};
    for (const auto& [node, health] : model_.health) {
      const auto& gpus = health.latest.state.gpus;
      for (std::size_t index = 0; index < gpus.size(); ++index) {
        auto problems = problems_of(gpus[index]);
        std::erase_if(problems, [](const std::string& one) { return contains_any(one, {"ERR!", "PCIe", "sw_"}); });
        if (!problems.empty()) verdict.evidence.push_back(strf("GPU {}: {}", index, join(problems, ", ")));
      }
    }
    if (verdict.evidence.empty()) return std::nullopt;
    verdict.summary = strf("nvidia-smi shows problems in {}", counted(verdict.evidence.size(), "GPU"));
    return verdict;
  }

  const JobModel& model_;
  const LogFindings& logs_;
  const LogEvent* success_ = nullptr;
  Sightings live_;
  Sightings victims_;
  std::map<Rank, const LogEvent*> first_complaints_;
  mutable std::map<bool (*)(const LogEvent&), std::map<int, std::int64_t>> last_lines_;
};

Verdict as_printed(const LogFindings& logs, const OwnReport& report) {
  auto verdict = report.verdict;
  verdict.evidence = {strf("rankwatch watched the job, and says so at line {} of {}", report.place.line,
                           logs.files[report.place.file].name)};
  verdict.advice = logs.own_run.empty()
                       ? "Read the report there."
                       : strf("Read the report there, or run `rankwatch report {}`.", shell_quoted(logs.own_run));
  return verdict;
}

}  // namespace

Verdict log_verdict(const JobModel& model) {
  const auto& report = model.logs->own_report;
  auto verdict = report ? as_printed(*model.logs, *report) : LogJudge{model}.verdict();
  for (const Rank rank : verdict.ranks) {
    if (rank < model.world_size()) verdict.nodes.insert(model.node_of(rank));
  }
  std::erase_if(verdict.nodes, [&](Node node) { return model.host_of(node).empty(); });
  for (const auto& [meaning, line] : model.logs->harmless) {
    if (verdict.cause != Cause::none) break;
    if (verdict.log_line.empty()) verdict.log_line = line;
    verdict.evidence.push_back(
        strf("harmless, since {}{}", meaning, verdict.log_line == line ? "" : ": " + shortened(line, 100)));
  }
  if (model.nccl_benchmark) verdict.evidence.push_back("nccl-tests: " + describe(*model.nccl_benchmark));
  return verdict;
}

}  // namespace rankwatch
