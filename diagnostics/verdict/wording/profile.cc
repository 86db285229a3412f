#include "diagnostics/verdict/wording/profile.h"

#include "diagnostics/verdict/wording/wording.h"

namespace rankwatch {
namespace {

std::string describe_links(const JobLayout& layout, const std::vector<Backlog>& links) {
  const auto& link = links.front();
  return strf("the link from {} to {} {}{}", layout.host_of(link.from), layout.host_of(link.to),
              link.bytes_per_second > 0 ? "carries only " + format_bit_rate(static_cast<double>(link.bytes_per_second))
                                        : "is slow",
              links.size() > 1 ? strf(", and data also queues up on {}", counted(links.size() - 1, "other link")) : "");
}

std::string advice_on_input(const Bottleneck& bottleneck) {
  if (bottleneck.workers == 0) return bottleneck.is_in_helper ? advice("load-faster") : advice("load-in-workers");
  const bool has_room = bottleneck.idle_processors > 0;
  return has_room ? advice("add-workers", bottleneck.idle_processors, bottleneck.processors,
                           bottleneck.idle_processors == 1 ? "is" : "are")
                  : advice("load-faster");
}

std::string advice_on(const Bottleneck& bottleneck) {
  switch (bottleneck.kind) {
    case BottleneckKind::input:
      return advice_on_input(bottleneck);
    case BottleneckKind::storage:
      return advice("store-less-often");
    case BottleneckKind::gc:
      return advice("collect-together");
    case BottleneckKind::gpu:
      return advice_on_slowdown(bottleneck.gpu);
    case BottleneckKind::host:
      return advice("unload-host");
    case BottleneckKind::link:
      return advice("check-slow-link");
    case BottleneckKind::communication:
      return advice("use-rdma");
    case BottleneckKind::compute:
      break;
  }
  return bottleneck.is_in_turn ? advice("balance-batches") : advice("compare-slow-code");
}

const char* name_remedy(const Bottleneck& bottleneck) {
  switch (bottleneck.kind) {
    case BottleneckKind::input:
      return "Without that wait";
    case BottleneckKind::storage:
    case BottleneckKind::gc:
      return "Without that";
    case BottleneckKind::link:
      return "With a fast link";
    case BottleneckKind::communication:
      return "With RDMA, as a guess,";
    default:
      return bottleneck.is_in_turn ? "With even work" : "At the others' speed";
  }
}

}  // namespace

std::string format_step(double seconds) {
  if (seconds < 0.01) return strf("{:.2g} ms", 1000 * seconds);
  return seconds < 0.1 ? strf("{:.0f} ms", 1000 * seconds) : strf("{:.{}f} s", seconds, seconds < 10 ? 2 : 1);
}

std::string format_bit_rate(double bytes_per_second) {
  const double megabits = bytes_per_second * 8 / 1e6;
  return megabits < 1000 ? strf("{:.{}f} Mbit/s", megabits, megabits < 10 ? 1 : 0)
                         : strf("{:.1f} Gbit/s", megabits / 1000);
}

std::string describe_bottleneck(const JobModel& model, const Bottleneck& bottleneck) {
  const bool is_one = bottleneck.ranks.size() == 1;
  const bool are_all = std::ssize(bottleneck.ranks) == model.layout.world_size();
  const auto who = are_all ? name_ranks(bottleneck.ranks) : name_ranks_and_hosts(model.layout, bottleneck.ranks);
  const auto does = [&](const char* verb, const char* rest) {
    return strf("{} {}{} {}{}{}", who, verb, is_one ? "s" : "", rest, bottleneck.is_in_turn ? " in turn" : "",
                bottleneck.place ? ": " + describe(*bottleneck.place) : "");
  };
  switch (bottleneck.kind) {
    case BottleneckKind::input:
      if (!bottleneck.is_in_helper) return does("wait", "for input");
      return does("wait", "for input") +
             (bottleneck.workers == 0
                  ? ", in another thread"
                  : strf(", in {}{}", counted(bottleneck.workers, "loader worker"), is_one ? "" : " each"));
    case BottleneckKind::storage:
      return does("write", "to storage");
    case BottleneckKind::gc:
      return does("collect", "garbage");
    case BottleneckKind::gpu:
      return strf("{} {} a slow GPU: {}", who, is_one ? "has" : "have", describe_slowdown(bottleneck.gpu));
    case BottleneckKind::host:
      return strf("{} {} on a crowded host, without a processor for {:.0f}% of the time", who, is_one ? "is" : "are",
                  100 * bottleneck.without_processor);
    case BottleneckKind::link:
      return describe_links(model.layout, bottleneck.links);
    case BottleneckKind::communication:
      return strf("NCCL {} TCP sockets for {}, though the RDMA port {} is up",
                  bottleneck.is_inferred ? "seems to use" : "uses", who, bottleneck.port);
    case BottleneckKind::compute:
      break;
  }
  return does("compute", bottleneck.is_in_turn ? "for longest" : "for longer than the rest");
}

std::string describe_remedy(const JobProfile& profile, const Bottleneck& bottleneck) {
  const auto without = profile.step_seconds_without(bottleneck);
  return strf("{} {}. {}", name_remedy(bottleneck),
              without ? "a step would take " + format_step(*without)
                      : strf("the job would take {:.0f}% less time", 100 * bottleneck.gain),
              advice_on(bottleneck));
}

std::string describe_slowdown(const JobModel& model, const Slowdown& slowdown) {
  auto text = strf("Since {}, steps take {} and not {}.", name_moment(model, slowdown.since),
                   format_step(slowdown.step_after), format_step(slowdown.step_before));
  if (!slowdown.grown.empty())
    text += strf(" Their {} has grown most", slowdown.grown == "other" ? "garbage collection" : slowdown.grown);
  if (slowdown.cause) text += ", and " + describe_bottleneck(model, *slowdown.cause);
  return slowdown.grown.empty() ? text : text + ".";
}

std::string short_profile(const JobModel& model, const JobProfile& profile) {
  Strings parts;
  if (profile.step_seconds) parts.push_back("a step takes " + format_step(*profile.step_seconds));
  if (profile.slowdown)
    parts.back() += strf(", and {} since {} into the run", format_step(profile.slowdown->step_after),
                         format_duration(profile.slowdown->since));
  if (!profile.bottlenecks.empty()) {
    const auto& first = profile.bottlenecks.front();
    parts.push_back(
        strf("{:.0f}% of the time is lost because {}", 100 * first.gain, describe_bottleneck(model, first)));
  }
  return join(parts, "; ");
}

}  // namespace rankwatch
