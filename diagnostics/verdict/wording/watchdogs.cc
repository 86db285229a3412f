#include "diagnostics/verdict/wording/watchdogs.h"

#include <algorithm>

#include "diagnostics/knowledge/names.h"
#include "diagnostics/rules/hang/waiting.h"
#include "diagnostics/verdict/wording/log_lines.h"

namespace rankwatch {
namespace {

constexpr std::int64_t kCallsOfStart = 10;  // DDP compares and broadcasts its parameters in about so many
constexpr std::size_t kMostCalls = 4;

struct TimedOutCall {
  [[nodiscard]] std::string name() const { return strf("{} #{}", call.call, call.sequence); }

  Collective call;
  RankSet ranks;
};

// In the order of their numbers.
std::vector<TimedOutCall> timed_out_calls(const OutputModel& output) {
  std::map<std::tuple<std::int64_t, std::string, std::string>, TimedOutCall> found;
  for (const auto& [rank, line] : output.timed_out_calls) {
    const auto call = line.call.value_or(Collective{});
    found.try_emplace({call.sequence, call.call, call.sizes}, TimedOutCall{call}).first->second.ranks.insert(rank);
  }
  std::vector<TimedOutCall> calls;
  calls.reserve(found.size());
  for (auto& [key, call] : found) calls.push_back(std::move(call));
  return calls;
}

std::string list_calls(const std::vector<TimedOutCall>& calls) {
  Strings parts;
  for (const auto& one : calls) {
    if (parts.size() < kMostCalls)
      parts.push_back(strf("{}{} in {}", name_ranks(one.ranks), parts.empty() ? " timed out" : "", one.name()));
  }
  if (calls.size() > kMostCalls) parts.emplace_back("others in further calls");
  return join(parts, "; ");
}

// For a verdict without a culprit.
void add_other_ranks(const Subject& subject, Wording& wording) {
  const auto waiters = subject.situation.waiting_ranks();
  if (waiters.empty()) return;
  const auto failed = subject.situation.failed_without_complaint();
  RankSet unseen;
  RankSet others;
  for (const Rank rank : subject.layout().all_but(waiters)) (failed.contains(rank) ? unseen : others).insert(rank);
  if (!others.empty())
    wording.evidence.push_back(strf("the log has no time-out of {}, so look there first", name_ranks(others)));
  if (unseen.empty()) return;
  wording.evidence.push_back(strf("torchrun saw {} fail too, and the log has no error from there", name_ranks(unseen)));
  wording.advice = advice("show-hidden-ranks") + " " + wording.advice;
}

bool is_between_two(const TimedOutCall& one) { return mentions_any(one.call.call, "watchdog-calls-between-two-ranks"); }

// Ranks that make the same calls wait in the same one. Only a pipeline's sends and receives differ by design.
bool are_out_of_step(const Subject& subject, const std::vector<TimedOutCall>& calls) {
  return calls.size() > 1 && std::none_of(calls.begin(), calls.end(), is_between_two) &&
         std::ssize(subject.model().output.timed_out_calls) >= subject.layout().world_size();
}

// Returns whether the log shows what a process did during the wait.
bool add_work_during_wait(const Subject& subject, Wording& wording) {
  const auto* first = first_timeout(subject.situation);
  if (first == nullptr) return false;
  const auto& timeout = *first->event;
  const auto& files = subject.model().output.files;
  const auto file = files.find(timeout.place.file);
  if (file != files.end() && file->second.moving_bar && is_before(timeout.place, file->second.moving_bar->place)) {
    const auto& [place, text] = *file->second.moving_bar;
    wording.evidence.push_back(strf("a process was slow and not stuck, since its progress bar still moved in line {}{}",
                                    place.line, after_colon(text)));
    wording.advice = advice("shorten-lone-work");
    return true;
  }
  // The process that waits for the others to join has done no other work meanwhile.
  if (mentions_any(timeout.text, "words-of-a-waiting-store")) return false;
  if (!timeout.ordinary_line || !mentions_any(lower_case(timeout.ordinary_line->text), "words-of-long-work"))
    return false;
  const auto& [place, text] = *timeout.ordinary_line;
  wording.evidence.push_back(
      strf("the last message before the time-out, in line {}, is{}", place.line, after_colon(text)));
  wording.advice = advice("check-announced-work") + " " + wording.advice;
  return true;
}

}  // namespace

void add_account_of_timeout(const Subject& subject, Wording& wording) {
  if (subject.model().coverage.exits) return;
  const auto& output = subject.model().output;
  const auto calls = timed_out_calls(output);
  const bool has_culprit = !subject.finding.ranks.empty();
  const bool is_one_collective = calls.size() == 1 && !is_between_two(calls.front());
  // A rank that is stuck prints nothing, so a log that does not state the job's size may never mention it.
  const bool are_all = output.logs.states_world_size && output.timed_out_calls.size() > 1 &&
                       std::ssize(output.timed_out_calls) == subject.layout().world_size();
  if (is_one_collective && are_all && !has_culprit) {
    wording.summary = strf("{} timed out in the same call, {}", subject.who(), calls.front().name());
    wording.advice =
        calls.front().call.sequence <= kCallsOfStart ? advice("find-unusable-path") : advice("find-stuck-gpu-or-link");
    return;
  }
  // A report has room for few lines of evidence, and these say more than the lines around the time-out.
  const Strings lines_around{wording.evidence.begin() + 1, wording.evidence.end()};
  wording.evidence.resize(1);
  if (!calls.empty()) wording.evidence.push_back(list_calls(calls));
  const bool shows_work = add_work_during_wait(subject, wording);
  if (!has_culprit) add_other_ranks(subject, wording);
  if (!has_culprit && !shows_work && are_out_of_step(subject, calls))
    wording.advice = advice("compare-order-of-calls") + " " + wording.advice;
  wording.evidence.insert(wording.evidence.end(), lines_around.begin(), lines_around.end());
  if (!shows_work && is_one_collective && calls.front().call.call == "ALLREDUCE" && calls.front().call.sizes == "1")
    wording.advice += " " + advice("find-work-before-barrier");
}

}  // namespace rankwatch
