#include "diagnostics/reports/html/html_report.h"

#include <algorithm>
#include <utility>

#include "common/records/code_origin.h"
#include "diagnostics/model/collectives.h"
#include "diagnostics/model/stacks/frames.h"
#include "diagnostics/model/stacks/rank_state.h"
#include "diagnostics/model/stacks/threads.h"
#include "diagnostics/reports/html/markup.h"
#include "diagnostics/reports/html/profile_pictures.h"
#include "diagnostics/reports/profile_report.h"
#include "diagnostics/reports/run_state.h"
#include "diagnostics/reports/stack_tree.h"
#include "diagnostics/reports/text_report.h"
#include "diagnostics/verdict/wording/names.h"
#include "diagnostics/verdict/wording/profile.h"

namespace rankwatch {
namespace {

constexpr int kMostLabelledRanks = 128;
constexpr std::size_t kMostBranches = 50;
constexpr std::size_t kMostRows = 40;
constexpr std::size_t kMostLogLines = 3000;
constexpr char kLibraryMark = '~';

void add_section(Html& page, const std::string& title, const Html& content) {
  if (!content.empty()) page.add("<section><h2>{}</h2>\n{}</section>\n", title, content);
}

Html lines_of(const Section& section) {
  Strings lines;
  for (const auto& line : section.lines) lines.push_back(one_line(line));
  return lines.empty() ? Html{} : Html{}.add("<pre>{}</pre>\n", join(lines, "\n"));
}

Html map_of(const JobModel& model, const Verdict& verdict) {
  if (model.layout.world_size() == 0) return {};
  const auto* snapshot = model.snapshots.find(verdict.snapshot);
  std::vector<Html> cells(model.manifest.nodes.size());
  for (const auto& [rank, state, description, status, cpu, memory, calls] : rank_statuses(model)) {
    const auto polled = snapshot != nullptr && snapshot->ranks.contains(rank)
                            ? state_of_rank(snapshot->processes_of(rank))
                            : RankState{};
    const auto* kind = verdict.ranks.contains(rank)                       ? "culprit"
                       : polled.wait != Wait::none                        ? "waiting"
                       : state == "running" || !polled.own_frames.empty() ? "running"
                                                                          : "ended";
    cells[model.layout.node_of(rank)].add("<i class={} title='rank {}: {}'>{}</i>", kind, rank,
                                          polled.wait != Wait::none  ? "in " + polled.call
                                          : !model.coverage.progress ? kind
                                                                     : description,
                                          rank);
  }
  Html nodes;
  for (Node node = 0; node < std::ssize(cells); ++node) {
    if (!cells[node].empty() || verdict.nodes.contains(node))
      nodes.add("<div class='{0}' title='{1}'>{1} {2}</div>", verdict.nodes.contains(node) ? "blamed" : "",
                model.layout.host_of(node), cells[node]);
  }
  return Html{}.add(
      "<div class='map {}'>{}</div>\n<small class=key><i class=culprit></i>culprit<i class=waiting></i>waiting<i "
      "class=running></i>running<i class=ended></i>{}</small>\n",
      model.layout.world_size() > kMostLabelledRanks ? "dense" : "", nodes,
      !model.coverage.progress ? "other" : "ended or silent");
}

Html timeline_of(const JobModel& model, const Verdict& verdict, std::vector<History::Moment> moments) {
  if (moments.empty()) return {};
  if (verdict.cause == Cause::hang || verdict.cause == Cause::collective_mismatch)
    moments.push_back({model.timelines.last_moved(), "the job is last seen to move"});
  const auto& cites = verdict.findings.front().cites;
  if (verdict.cause == Cause::straggler && !cites.empty()) moments.push_back({cites.back().time, verdict.summary});
  std::stable_sort(moments.begin(), moments.end(), [](const auto& a, const auto& b) { return a.time < b.time; });
  Html rows;
  for (const auto& [time, text, repeats] : moments)
    rows.add("<tr><td>{}<td>{}{}\n", format_duration(time), text,
             repeats > 0 ? strf(", and {} more alike", repeats) : "");
  return Html{}.add("<table>{}</table>\n", rows);
}

// The chain is the graph's paths, each of ranks and the calls between them.
Html graph_of(const Verdict& verdict) {
  constexpr std::string_view kArrow = " → ";
  Html paths;
  for (const auto& path : split(verdict.chain, ";")) {
    Html steps;
    for (std::string_view rest = trim(path); !rest.empty();) {
      const auto step = rest.substr(0, rest.find(kArrow));
      rest.remove_prefix(std::min(rest.size(), step.size() + kArrow.size()));
      if (!step.empty() && step.find_first_not_of("0123456789,-") > std::min(step.find(" and "), step.size() - 1)) {
        steps.add("<b class='{}'>{}</b>", step == format_ranks(verdict.ranks) ? "culprit" : "", step);
      } else {
        steps.add("<span class='{}'>{}</span>",
                  !rest.empty() && std::isdigit(static_cast<unsigned char>(rest[0])) != 0 ? "on" : "", step);
      }
    }
    paths.add("<div class=graph>{}</div>\n", steps);
  }
  return paths;
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the stacks have forks
Html branches_of(const StackTree& tree, const RankSet& culprits) {
  Html html;
  std::size_t count = 0;
  for (const auto& branch : tree.branches()) {
    if (++count > kMostBranches)
      return html.add("<p class=folded>and {} more</p>", tree.branches().size() - kMostBranches);
    Html frames;
    const auto* end = &branch;
    for (;; end = &end->branches().front()) {
      const auto& label = end->label();
      const auto folded = split(label.substr(1), "\n");
      Html inner;
      for (const auto& frame : folded) inner.add("<p>{}</p>", frame);
      label[0] == kLibraryMark ? frames.add("<details class=folded><summary>{} to {}</summary>{}</details>",
                                            counted(folded.size(), "library frame"), folded.back(), inner)
                               : frames.add("<p>{}</p>", label.substr(1));
      if (end->branches().size() != 1 || end->branches().front().ranks() != end->ranks()) break;
    }
    const bool is_culprits =
        std::includes(culprits.begin(), culprits.end(), branch.ranks().begin(), branch.ranks().end());
    html.add("<details open class='{}'><summary>{}</summary>{}{}</details>\n", is_culprits ? "culprit" : "",
             name_ranks(branch.ranks()), frames, branches_of(*end, culprits));
  }
  return html;
}

Html tree_of(const Snapshot* snapshot, const RankSet& culprits) {
  if (snapshot == nullptr) return {};
  StackTree tree;
  for (const bool is_culprit : {true, false}) {
    for (const auto& [rank, stacks] : snapshot->ranks) {
      if (culprits.contains(rank) != is_culprit) continue;
      Strings path;
      for (const auto& view : chain_to_blocking_thread(snapshot->processes_of(rank))) {
        for (auto frame = view.frames.rbegin(); frame != view.frames.rend(); ++frame) {
          const bool is_own = is_own_code(*frame);
          if (is_own || path.empty() || path.back()[0] != kLibraryMark)
            path.emplace_back(1, is_own ? ' ' : kLibraryMark);
          path.back() += one_line(describe(*frame)) + (is_own ? "" : "\n");
        }
      }
      tree.add(rank, path);
    }
  }
  return tree.empty() ? Html{} : Html{}.add("<div class=tree>{}</div>\n", branches_of(tree, culprits));
}

Html collectives_of(const JobModel& model, const Snapshot* snapshot, const RankSet& culprits) {
  std::map<Strings, RankSet> rows;
  const auto add = [&](Rank rank, const std::vector<Collective>& calls) {
    std::map<std::string, Collective> latest;
    for (const auto& call : calls) latest[call.group] = call;
    for (const auto& [group, call] : latest)
      rows[{group, std::to_string(call.sequence), call.call, call.types + " " + call.sizes,
            call.finished ? "ended" : "begun"}]
          .insert(rank);
  };
  for (const auto& [rank, calls] : model.calls.dumps) add(rank, calls);
  const Snapshot none;
  for (const auto& [rank, stacks] : (snapshot != nullptr ? *snapshot : none).ranks) {
    add(rank, snapshot->collectives_of(rank));
    for (const auto& calls : stacks.communicators) {
      if (calls.recent.empty() || static_cast<std::size_t>(calls.recent.back()) >= calls.kinds.size()) continue;
      const auto& call = calls.kinds[calls.recent.back()];
      rows[{"NCCL " + calls.id.substr(0, 8), std::to_string(calls.launched), call.call,
            strf("{} [{}]", call.type, call.count), "launched"}]
          .insert(rank);
    }
  }
  Html table;
  std::size_t count = 0;
  for (const auto& [cells, ranks] : rows) {
    const bool is_culprits = culprits.contains(*ranks.begin()) && culprits.contains(*ranks.rbegin());
    if (++count <= kMostRows || is_culprits)
      table.add("<tr class='{}'><td>{}<td>{}<td>{}<td>{}<td>{}<td>{}\n", is_culprits ? "culprit" : "",
                format_ranks(ranks), cells[0], cells[1], cells[2], cells[3], cells[4]);
  }
  return table.empty() ? table
                       : Html{}.add(
                             "<div class=scroll><table><tr><th>Ranks<th>Group<th>Number<th>Latest "
                             "call<th>Data<th>State\n{}</table></div>\n",
                             table);
}

Html plots_of(const History& history, Millis length) {
  Html plots;
  for (const auto& [title, curve] : history.curves) {
    double top = 1;
    for (const auto& span : curve.spans) top = std::max(top, span.most);
    std::string mean;
    std::string upper;
    std::string lower;
    for (std::size_t index = 0; index < curve.spans.size(); ++index) {
      const auto& span = curve.spans[index];
      const double x = 44 + 270 * static_cast<double>(curve.width.count() * index) /
                                static_cast<double>(std::max(length, 1ms).count());
      const auto point = [&](double value) { return strf("{:.1f},{:.1f} ", x, 100 - 90 * value / top); };
      if (span.count == 0) continue;
      mean += point(span.sum / span.count);
      upper += point(span.most);
      lower.insert(0, point(span.least));
    }
    plots.add(
        "<figure><figcaption>{}</figcaption><svg viewBox='0 0 320 118' role=img><path class=axis d='M44 "
        "8V100H316'/><polygon class=band points='{}{}'/><polyline class=mean points='{}'/>"
        "<text x=40 y=14 text-anchor=end>{:.0f}</text><text x=40 y=102 text-anchor=end>0</text><text x=316 y=114 "
        "text-anchor=end>{}</text></svg></figure>\n",
        title, upper, lower, mean, top, format_duration(length));
  }
  return plots.empty() ? plots
                       : Html{}.add(
                             "<div class=plots>{}</div><small>The line is the mean, and the band goes from the least "
                             "to the most.</small>\n",
                             plots);
}

Html logs_of(const std::vector<Excerpt>& logs, const Verdict& verdict) {
  const auto deciding = verdict.log_line.substr(0, std::min<std::size_t>(verdict.log_line.find("..."), 100));
  Html html;
  bool is_marked = deciding.empty();
  for (const auto& log : logs) {
    const auto lines = split(printable(log.text), "\r\n");
    const auto found = is_marked ? lines.end() : std::find_if(lines.begin(), lines.end(), [&](const std::string& line) {
      return contains(line, deciding);
    });
    is_marked |= found != lines.end();
    Html content;
    bool is_in_gap = false;
    for (auto line = lines.begin(); line != lines.end(); ++line) {
      const bool is_kept = std::min({line - lines.begin(), lines.end() - line, std::abs(found - line)}) <
                           static_cast<std::ptrdiff_t>(kMostLogLines / 4);
      if (is_kept) content.add("<div class='{}'>{}</div>", line == found ? "deciding" : "", shortened(*line, 2000));
      if (!std::exchange(is_in_gap, !is_kept) && !is_kept) content.add("<div>[...]</div>");
    }
    html.add("<details {}><summary>{}</summary><div class=log>{}</div></details>\n",
             found != lines.end() || (deciding.empty() && html.empty()) ? "open" : "", log.name, content);
  }
  if (!is_marked && !html.empty())
    html = Html{}.add(
        "<details open><summary>The deciding line</summary><div class=log><div "
        "class=deciding>{}</div></div></details>\n{}",
        verdict.log_line, html);
  return html.empty() ? html
                      : Html{}.add(
                            "<input id=search type=search placeholder='Search the logs' aria-label='Search the logs'> "
                            "<small id=found></small><div class=logs>{}</div>\n",
                            html);
}

Html header_of(const Document& document, const char* kind, const Html& more) {
  Html lead;
  for (const auto& line : document.lead) lead.add("<p class=lead>{}</p>", line);
  return Html{}.add("<header class='{}'><h1>{}</h1>{}{}</header>\n", kind, document.title, lead, more);
}

Html pictures_of(const JobModel& model, const JobProfile& profile) {
  return Html{}.add("{}{}{}", step_plot_of(profile), heat_map_of(profile), flame_graph_of(profile, model.time.places));
}

Html speed_of(const JobModel& model) {
  const auto profile = profile_of(model);
  if (!profile.steps && profile.bottlenecks.empty()) return {};
  const auto document = document_of(model, profile);
  Html html;
  html.add("<p>{}</p>{}", document.title, lines_of({.lines = document.lead}));
  if (profile.slowdown) html.add("<p>{}</p>", describe_slowdown(model, *profile.slowdown));
  return html.add("{}", pictures_of(model, profile));
}

}  // namespace

std::string html_profile(const JobModel& model, const JobProfile& profile) {
  auto document = document_of(model, profile);
  const auto causes = lines_of({.lines = std::exchange(document.lead, {})});
  auto page = header_of(document, profile.bottlenecks.empty() ? "none" : "", causes);
  page.add("{}", pictures_of(model, profile));
  for (const auto& section : document.sections) add_section(page, section.title, lines_of(section));
  return page_of("rankwatch: profile", page);
}

std::string html_report(const JobModel& model, const Verdict& verdict, const History& history,
                        const std::vector<Excerpt>& logs) {
  auto document = document_of(model, verdict);
  document.lead.resize(1);
  Html findings;
  Html program;
  Html rest;
  using Kind = Section::Kind;
  for (const auto& section : document.sections) {
    Html items;
    for (const auto& line : section.lines)
      section.kind == Kind::prose ? items.add("<p>{}</p>", line) : items.add("<ul><li>{}</ul>", line);
    if (section.kind == Kind::evidence || section.kind == Kind::prose) {
      if (!items.empty()) findings.add("<h2>{}</h2>{}", section.title, items);
    } else if (section.kind == Kind::program) {
      add_section(program, section.title, lines_of(section));
    } else if (section.kind == Kind::other) {
      add_section(rest, section.title, lines_of(section));
    }
  }
  const auto* snapshot = verdict.snapshot != 0 ? model.snapshots.find(verdict.snapshot) : model.snapshots.last();
  auto page = header_of(document, verdict.cause == Cause::none ? "none" : "", findings);
  if (model.coverage.progress)
    page.add("<p><small>{}, started {}</small></p>\n", shell_line(model.manifest.command), model.manifest.started_at);
  page.add("{}", program);
  add_section(page, "Speed", speed_of(model));
  add_section(page, "Nodes and ranks", map_of(model, verdict));
  add_section(page, "Timeline", timeline_of(model, verdict, history.moments));
  add_section(page, "Who waits for whom", graph_of(verdict));
  // A snapshot that the verdict does not rest on may be from any time, such as the job's start.
  if (snapshot != nullptr) {
    const auto title =
        verdict.snapshot != 0 ? "Where the ranks are" : "Where the ranks were at " + name_moment(model, snapshot->time);
    add_section(page, title + " (outermost first)", tree_of(snapshot, verdict.ranks));
  }
  add_section(page, "Collectives", collectives_of(model, snapshot, verdict.ranks));
  add_section(page, "Over time", plots_of(history, model.run.latest));
  page.add("{}", rest);
  add_section(page, "Logs", logs_of(logs, verdict));
  return page_of("rankwatch: " + std::string{name_of(verdict.cause)}, page);
}

std::string as_html(const Document& document) {
  auto page = header_of(document, "none", {});
  for (const auto& section : document.sections) add_section(page, section.title, lines_of(section));
  return page_of("rankwatch: " + document.title, page);
}

}  // namespace rankwatch
