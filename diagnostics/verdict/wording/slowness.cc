// Jobs that move, but slower than they should.
#include <variant>

#include "diagnostics/import/parsers/nccl_tests.h"
#include "diagnostics/verdict/wording/profile.h"
#include "diagnostics/verdict/wording/wording.h"

namespace rankwatch {

std::string describe_slowdown(const details::GpuSlowdown& slowdown) {
  using Reason = details::GpuSlowdown::Reason;
  const auto& [own, usual] = std::tie(*slowdown.own, slowdown.usual);
  auto text = strf("GPU {}", own.index);
  if (slowdown.reason == Reason::throttled) {
    auto reasons = own.clock_reasons;
    std::erase_if(reasons, [](const std::string& one) { return !one.ends_with("_slowdown"); });
    text += reasons.empty() ? " was throttled for " + format_duration(slowdown.throttled)
                            : strf(" is throttled ({})", join(reasons, ", "));
    if (own.temperature_celsius) text += strf(" at {} C", *own.temperature_celsius);
  }
  if (slowdown.reason == Reason::power_limit)
    text +=
        strf(" is limited to {} W, not {} W,", own.power_limit_watts.value_or(0), usual.power_limit_watts.value_or(0));
  if (own.clock_mhz && own.clock_mhz < usual.clock_mhz) {
    text += strf("{} runs at {} MHz, where its like run at {}", slowdown.reason == Reason::clock ? "" : " and",
                 *own.clock_mhz, usual.clock_mhz.value_or(0));
  }
  return text;
}

std::string advice_on_slowdown(const details::GpuSlowdown& slowdown) {
  if (slowdown.own == nullptr) return advice("compare-slow-gpu");
  return slowdown.reason == details::GpuSlowdown::Reason::throttled ? advice("cool-slow-gpu")
                                                                    : advice("reset-gpu-limits");
}

namespace {

void add_step_times(Wording& wording, const Subject& subject) {
  if (!subject.is_verdict()) return;
  const auto profile = profile_of(subject.model());
  const auto& ranks = subject.finding.ranks;
  for (const auto& bottleneck : profile.step_seconds ? profile.bottlenecks : std::vector<Bottleneck>{}) {
    const bool is_link = bottleneck.kind == BottleneckKind::link;
    if (is_link != std::holds_alternative<details::SlowLink>(subject.finding.details) ||
        (!is_link && bottleneck.ranks != ranks))
      continue;
    wording.evidence.insert(wording.evidence.begin(),
                            strf("steps take {}; {} they would take {}", format_step(*profile.step_seconds),
                                 is_link ? "with a fast link" : strf("with {} as fast as the rest", name_ranks(ranks)),
                                 format_step(*profile.step_seconds_without(bottleneck))));
    return;
  }
}

}  // namespace

Wording word(const Subject& subject, const details::LateRank& values) {
  const auto& ranks = subject.finding.ranks;
  const auto first = name_ranks({*ranks.begin()});
  auto reason = subject.where().empty() ? "" : ", and it spends the extra time" + subject.where();
  if (values.is_gpu)
    reason = values.slowdown.own != nullptr ? ", because its " + describe_slowdown(values.slowdown)
                                            : ", because its GPU takes longer over its kernels";
  Wording wording{.summary = strf("{} slow{} the job: the others wait for {} {:.0f}% of the time{}", subject.who(),
                                  ranks.size() == 1 ? "s" : "", ranks.size() == 1 ? "it" : "them",
                                  100 * (values.others_share - values.own_share), reason),
                  .advice = values.is_gpu ? advice_on_slowdown(values.slowdown) : advice("compare-slow-code")};
  wording.evidence = {strf("the GPU of {} was {} {:.0f}% of the time, and each of the others {:.0f}% or more", first,
                           values.is_by_kernels ? "in NCCL's kernels" : "busy", 100 * values.own_share,
                           100 * values.others_share)};
  if (values.is_gpu && values.slowdown.own == nullptr)
    wording.evidence.emplace_back("NVML gives no reason, and the rank's host is no slower than the others'");
  add_step_times(wording, subject);
  return wording;
}

Wording word(const Subject& subject, const details::ThrottledGpu& values) {
  const auto& ranks = subject.finding.ranks;
  const auto what = describe_slowdown(values.slowdown);
  return {.summary = subject.is_verdict()
                         ? strf("{} probably slow{} the job: {}", subject.who(), ranks.size() == 1 ? "s" : "", what)
                         : strf("under {}, {}", name_ranks({*ranks.begin()}), what),
          .advice = advice_on_slowdown(values.slowdown),
          .is_worth_a_line = subject.verdict.cause != Cause::straggler || subject.verdict.ranks != ranks};
}

Wording word(const Subject& subject, const details::SlowRank& values) {
  const auto& ranks = subject.finding.ranks;
  auto reason = subject.where().empty() ? "" : ", and it spends the extra time" + subject.where();
  if (values.is_crowded) reason = ", because its host is crowded";
  Wording wording{
      .summary = strf("{} slow{} the job: the others wait {:.0f}% of the time or more{}", subject.who(),
                      ranks.size() == 1 ? "s" : "", 100 * values.others_waiting, reason),
      .evidence = {strf("{} itself waits {:.0f}% of the time", name_ranks({*ranks.begin()}), 100 * values.own_waiting),
                   values.is_crowded ? strf("it was ready to run but had no processor {:.0f}% of the time",
                                            100 * values.without_processor)
                                     : "it did not wait for a processor much more than the others"},
      .advice = values.is_crowded ? advice("unload-host") : advice("compare-slow-code")};
  add_step_times(wording, subject);
  return wording;
}

Wording word(const Subject& subject, const details::SlowLink& values) {
  const auto& nodes = subject.finding.nodes;
  Wording wording{.summary = strf("the link {} {} slows the job: data queues up there{}",
                                  nodes.size() == 1 ? "of" : "between", name_hosts(subject.layout(), nodes),
                                  subject.model().manifest.nodes.size() > 2 ? ", and nowhere else" : ""),
                  .advice = advice("check-slow-link")};
  for (const auto& link : values.links) {
    wording.evidence.push_back(strf(
        "data from {} to {} queued up in each of {} rounds of samples{}", subject.layout().host_of(link.from),
        subject.layout().host_of(link.to), values.rounds,
        link.bytes_per_second > 0 ? ", and passed at " + format_bit_rate(static_cast<double>(link.bytes_per_second))
                                  : ""));
  }
  add_step_times(wording, subject);
  return wording;
}

Wording word(const Subject& /*subject*/, const details::Decay& values) {
  return {.summary = strf("the job's pace has decayed since {} into the run: its ranks exchange {:.0f}% of the bytes a "
                          "second that they did at first",
                          format_duration(values.since), 100 * values.share)};
}

Wording word(const Subject& subject, const details::Benchmark& /*values*/) {
  const auto& model = subject.model();
  // The last line of a job that has finished holds the result already.
  return {
      .summary = "nccl-tests: " + describe(model.setup.nccl_benchmark->event),
      .is_worth_a_line = !model.run.stopping || !std::holds_alternative<details::NoFailure>(subject.verdict.details)};
}

}  // namespace rankwatch
