#include "diagnostics/reports/text_report.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "common/base/strf.h"
#include "common/records/code_origin.h"
#include "diagnostics/knowledge/library_calls.h"
#include "diagnostics/model/differences.h"
#include "diagnostics/model/stacks/rank_state.h"
#include "diagnostics/model/stacks/threads.h"
#include "diagnostics/reports/program_sections.h"
#include "diagnostics/reports/stack_tree.h"
#include "diagnostics/verdict/restart.h"
#include "diagnostics/verdict/wording/names.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostLines = 8;  // in one section
constexpr std::ptrdiff_t kLibraryFrames = 3;

Strings stack_lines(Frames stack) {
  // Nameless system code and decorators only take room here.
  std::erase_if(stack, [](const Frame& frame) {
    return !is_own_code(frame) &&
           (frame.function.empty() ? contains(frame.module, "/libc.") : frame.function == "wrapper");
  });
  const auto own = std::find_if(stack.begin(), stack.end(), is_own_code);
  Strings lines;
  for (auto frame = stack.begin(); frame != stack.end(); ++frame) {
    const bool is_near_an_end = frame - stack.begin() < kLibraryFrames - 1 || own - frame == 1 || own == stack.end();
    if (frame == own) {
      lines.push_back(frame->file.empty() ? "> " + describe(*frame)
                                          : strf("> {} ({}:{})", frame->function, printable(frame->file), frame->line));
    } else if (is_own_code(*frame) || (frame < own && (is_near_an_end || own - stack.begin() <= kLibraryFrames + 1))) {
      lines.push_back("  " + describe(*frame));
    } else if (lines.back() != "  ..." && std::any_of(frame, stack.end(), is_own_code)) {
      lines.emplace_back("  ...");
    }
  }
  return lines;
}

// The user's frames from the outside in, and what the rank does there. `how` is for where nothing else says that.
Strings short_path(const RankState& state, const std::string& how) {
  Strings path;
  std::transform(state.own_frames.rbegin(), state.own_frames.rend(), std::back_inserter(path),
                 [](const Frame& frame) { return describe(frame); });
  const bool is_named = !state.call.empty() && state.wait != Wait::napping;
  if (state.stopped) {
    path.emplace_back("stopped");
  } else if (is_named || state.sleep) {
    path.push_back("in " + (is_named ? state.call : state.sleep->name));
  } else {
    path.push_back(how);
  }
  return path;
}

Strings short_path(const RankStacks& rank, bool is_dying) {
  const auto state = state_of_rank(rank);
  if (is_dying && state.own_frames.empty()) return {"exiting"};
  if (state.unreadable)
    return {"no stack: " + (rank.processes.empty() ? rank.unreadable : rank.processes.front().unreadable)};
  const auto blocking = chain_to_blocking_thread(rank).back();
  auto path = short_path(state, "running");
  if (std::any_of(blocking.thread->native.begin(), blocking.thread->native.end(), is_our_handler))
    path.back() = "crashed";
  if (state.own_frames.empty()) path.insert(path.begin(), printable(blocking.process->name));
  return path;
}

// Ranks that are in the same place, and that place.
using Paths = std::vector<std::pair<RankSet, Strings>>;

Paths paths_in(const JobModel& model, const Snapshot& snapshot) {
  const auto& run = model.run;
  Paths paths;
  for (const auto& [shown, ranks] : snapshot.kinds()) {
    const bool is_dying =
        run.dying.contains(shown) || (run.ends.contains(shown) && !run.ends.at(shown).event.after_our_signal);
    paths.emplace_back(ranks, short_path(snapshot.ranks.at(shown), is_dying));
  }
  return paths;
}

Paths paths_of(const JobModel& model, const Verdict& verdict) {
  if (const auto* snapshot = model.snapshots.find(verdict.snapshot)) return paths_in(model, *snapshot);
  Paths paths;
  for (const auto& [rank, state] : verdict.polled)
    paths.emplace_back(RankSet{rank}, short_path(*state, state->unreadable ? "no stack" : "running"));
  for (const auto& [key, dump] : model.output.stacks) {
    const bool is_hang = verdict.cause == Cause::hang || verdict.cause == Cause::collective_mismatch;
    if (model.coverage.progress || !is_hang || !dump.source.rank) continue;
    // A dump in a log does not say whether its thread ran.
    auto path = short_path(state_of_rank({.processes = {dump.process}}), "");
    if (path.back().empty()) path.pop_back();
    paths.emplace_back(RankSet{*dump.source.rank}, path);
  }
  return paths;
}

// The culprits' branches come first.
Strings tree_lines(const JobModel& model, const Verdict& verdict) {
  StackTree tree;
  const auto paths = paths_of(model, verdict);
  for (const bool is_culprit : {true, false}) {
    for (const auto& [ranks, path] : paths) {
      for (const Rank rank : ranks) {
        if (verdict.ranks.contains(rank) == is_culprit) tree.add(rank, path);
      }
    }
  }
  return tree.compact_lines();
}

std::string range_among(const std::vector<Gpu>& gpus, std::optional<int> Gpu::*member) {
  std::set<int> values;
  for (const auto& gpu : gpus) {
    if (const auto value = gpu.*member) values.insert(*value);
  }
  if (values.empty()) return "?";
  return values.size() == 1 ? std::to_string(*values.begin()) : strf("{}-{}", *values.begin(), *values.rbegin());
}

std::string describe_gpus(const NodeGpus& node) {
  const auto& gpus = node.state.gpus;
  if (gpus.empty()) return node.problem;
  Strings names;
  std::string problems;
  for (std::size_t index = 0; index < gpus.size(); ++index) {
    if (std::find(names.begin(), names.end(), gpus[index].name) == names.end()) names.push_back(gpus[index].name);
    if (const auto found = problems_of(gpus[index]); !found.empty())
      problems += strf("; GPU {}: {}", index, join(found, ", "));
  }
  const auto& driver = node.state.driver_version;
  const auto power = range_among(gpus, &Gpu::power_watts);
  return strf("{} x {}, {}% busy, {} of {} MiB, {} C{}{}{}{}", gpus.size(), join(names, " and "),
              range_among(gpus, &Gpu::utilization_percent), range_among(gpus, &Gpu::memory_used_mib),
              range_among(gpus, &Gpu::memory_total_mib), range_among(gpus, &Gpu::temperature_celsius),
              power == "?" ? "" : strf(", {} W", power), driver.empty() ? "" : ", driver " + driver, problems,
              node.problem.empty() ? "" : "; " + node.problem);
}

Strings gpu_lines(const JobModel& model, const Snapshot* snapshot, const std::set<Node>& first) {
  std::map<std::string, std::set<Node>> alike;
  auto nodes_asked = snapshot != nullptr ? snapshot->asked.nodes : std::vector<Node>{};
  for (const auto& [node, health] : model.devices.nodes) {
    if (!model.coverage.progress) nodes_asked.push_back(node);
  }
  for (const Node node : nodes_asked) {
    const auto state = describe_gpus(model.devices.gpus_on(node, snapshot));
    // That a node has no driver is no news in a job that uses no GPU.
    const auto ranks = model.layout.ranks_on(node);
    if (state == "nvidia-smi was not found" &&
        std::none_of(ranks.begin(), ranks.end(), [&](Rank rank) { return model.timelines.of(rank).has_cuda; }))
      continue;
    alike[state.empty() ? "no answer in time" : state].insert(node);
  }
  Strings lines;
  for (const auto& [state, nodes] : alike) {
    const bool leads = contains(state, "; ") ||
                       std::any_of(nodes.begin(), nodes.end(), [&](Node node) { return first.contains(node); });
    lines.insert(leads ? lines.begin() : lines.end(),
                 !model.coverage.progress ? state : strf("{}: {}", name_hosts(model.layout, nodes), state));
  }
  return lines;
}

Strings difference_lines(const JobModel& model) {
  Strings lines;
  for (const auto& [name, values] : differences_in(model)) {
    Strings sides;
    for (const auto& [value, nodes] : values)
      sides.push_back(strf("{} on {}", value.empty() ? "absent" : printable(value), name_hosts(model.layout, nodes)));
    lines.push_back(shortened(strf("{}: {}", printable(name), join(sides, "; ")), 240));
  }
  return lines;
}

Strings limit_lines(const JobModel& model) {
  std::map<std::pair<Millis, std::string>, std::set<Node>> alike;
  for (const auto& [time, node, event] : model.setup.limits) {
    Strings settings;
    for (const auto& limit : event.limits)
      settings.push_back(strf("{} {} {}", limit.setting(), limit.inbound ? "in from" : "out to",
                              limit.peer.empty() ? "the other hosts" : limit.peer));
    if (settings.empty() && (event.ended.empty() || time >= model.run.now)) continue;
    alike[{std::chrono::floor<std::chrono::seconds>(std::max(time - launch_time(model.run), 0ms)),
           settings.empty() ? "no limit" : join(settings, "; ")}]
        .insert(node);
  }
  Strings lines;
  for (const auto& [key, nodes] : alike)
    lines.push_back(strf("{}{}: {}", name_hosts(model.layout, nodes),
                         key.first == 0s ? "" : " from " + format_duration(key.first), key.second));
  return lines;
}

// A library's own threads wait for work in the kernel, and say nothing about the program.
bool is_idle_library_thread(const ThreadView& view) {
  const auto& thread = *view.thread;
  return thread.tid != view.process->pid && thread.state == "S" && thread.python.empty() && !view.frames.empty() &&
         own_frames(view.frames).empty() && library_wait(view.frames, true).wait == Wait::none;
}

Strings full_path(const ThreadView& view, bool is_first_process) {
  const bool is_main = view.thread->tid == view.process->pid;
  const auto name = printable(view.thread->name);
  Strings path{is_first_process ? (is_main ? "main thread" : "thread " + name)
               : is_main        ? "child process " + name
                                : strf("thread {} of a child process", name)};
  std::transform(view.frames.rbegin(), view.frames.rend(), std::back_inserter(path),
                 [](const Frame& frame) { return describe(frame); });
  if (const auto& problem = view.process->unreadable; view.frames.empty()) {
    path.push_back("no stack: " + problem);
  } else if (is_main && !problem.empty()) {
    path.push_back(strf("({})", problem));
  }
  if (view.thread->state == "T") path.emplace_back("(stopped)");
  if (view.thread->state == "D") path.push_back(strf("(in the kernel: {})", view.thread->wchan));
  return path;
}

}  // namespace

Document document_of(const JobModel& model, const Verdict& verdict) {
  Document document{.title = strf("Verdict: {} ({})", name_of(verdict.cause), name_of(verdict.confidence)),
                    .lead = {verdict.summary}};
  const auto add = [&](const std::string& title, const Strings& lines, std::size_t most, Section::Kind kind = {}) {
    document.sections.push_back({title, lines, most, kind});
  };
  if (!verdict.chain.empty()) document.lead.push_back("  " + verdict.chain);
  auto lines = verdict.evidence;
  if (!verdict.log_line.empty() && !verdict.summary_has_line)
    lines.insert(lines.begin(), !model.coverage.progress ? verdict.log_line : "output: " + verdict.log_line);
  add("Evidence", lines, kMostLines - 2, Section::Kind::evidence);
  if (!verdict.advice.empty())
    document.sections.push_back({.title = "What to do", .lines = {verdict.advice}, .kind = Section::Kind::prose});
  for (const auto& section : program_sections(verdict)) document.sections.push_back(section);
  add(strf("Stack of {} (innermost first)", verdict.stack_owner), stack_lines(verdict.stack), kMostLines + 2);
  add("Stack of " + verdict.holder, stack_lines(verdict.holder_stack), kMostLines);
  const auto* snapshot = model.snapshots.find(verdict.snapshot);
  add("Where the ranks are (outermost first)", tree_lines(model, verdict), kMostLines, Section::Kind::places);
  add("GPUs", gpu_lines(model, snapshot, verdict.nodes), kMostLines / 2 + 1);
  add("What differs between the nodes", difference_lines(model), kMostLines / 2 + 1);
  add("Limits on bandwidth, as asked for", limit_lines(model), kMostLines / 2 + 1);
  Strings attempts;
  for (const auto& attempt : model.past_attempts())
    attempts.push_back(strf("{}: {} after {}: {}", attempts.size() + 1, attempt.cause, format_duration(attempt.length),
                            shortened(attempt.summary, 160)));
  add(strf("Earlier attempts ({} lost, plus any work since the last checkpoint)", format_duration(time_lost(model))),
      attempts, kMostLines / 2);
  add("Warnings", model.warnings, kMostLines / 2);
  return document;
}

std::string text_stacks(const JobModel& model, const Snapshot& snapshot, const StackChoice& choice) {
  const auto& ranks = choice.ranks;
  StackTree main_threads;
  StackTree other_threads;
  std::size_t left_out = 0;
  for (const auto& [shown, alike] : snapshot.kinds()) {
    const auto& stacks = snapshot.ranks.at(shown);
    std::vector<std::pair<StackTree*, Strings>> paths;
    std::size_t idle = 0;
    if (stacks.processes.empty()) paths.push_back({&main_threads, {"no stack: " + stacks.unreadable}});
    for (const auto& view : chosen_threads(stacks, choice)) {
      const bool is_idle = !choice.with_idle_threads && is_idle_library_thread(view);
      idle += is_idle ? 1 : 0;
      if (!is_idle)
        paths.emplace_back(view.thread->tid == view.process->pid ? &main_threads : &other_threads,
                           full_path(view, view.process == &stacks.processes.front()));
    }
    for (const Rank rank : alike) {
      if (!ranks.empty() && !ranks.contains(rank)) continue;
      left_out += idle;
      for (const auto& [tree, path] : paths) tree->add(rank, path);
    }
  }
  auto text = strf("Stacks at {}, outermost first; ranks in brackets\n\n", name_moment(model, snapshot.time));
  for (const auto* tree : {&main_threads, &other_threads})
    text += tree->empty() ? "" : join(tree->full_lines(), "\n") + "\n";
  if (main_threads.empty() && other_threads.empty())
    text += choice.only_python ? "No rank was running Python.\n" : "No rank was running.\n";
  if (left_out > 0)
    text += strf("\nLeft out: {} of libraries that sleep. --all shows them.\n", counted(left_out, "thread"));
  std::set<Node> missing;
  for (Node node = 0; node < std::ssize(model.manifest.nodes); ++node) {
    if (!snapshot.with_stacks.contains(node)) missing.insert(node);
  }
  if (!missing.empty()) text += strf("\nNo answer from {}.\n", name_hosts(model.layout, missing));
  const auto gpus = gpu_lines(model, &snapshot, {});
  return printable(gpus.empty() ? text : text + strf("\nGPUs\n  {}\n", join(gpus, "\n  ")));
}

}  // namespace rankwatch
