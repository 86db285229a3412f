#include "diagnostics/import/log_lines.h"

#include <re2/re2.h>

#include <algorithm>

#include "common/base/strf.h"
#include "diagnostics/import/parsers/nccl_log.h"
#include "diagnostics/import/stack_dumps.h"
#include "diagnostics/knowledge/xids.h"
#include "diagnostics/model/stacks/frames.h"

namespace rankwatch {
namespace {

constexpr std::int64_t kAttentionSpan = 40;  // lines after one that matters, which may go on from it
constexpr std::int64_t kFirstLines = 20000;  // where ranks introduce themselves, in lines of one shape
constexpr std::size_t kMostKept = 4096;
constexpr std::size_t kMostFramesInAll = 100000;
constexpr std::size_t kMostFrames = 1 << 9;  // of one dump

Signature make_meaning(Cause cause, int weight, std::string_view meaning, std::string_view advice) {
  return {.cause = cause,
          .blames = Signature::Blames::host,
          .weight = weight,
          .lasts = true,
          .meaning = std::string{meaning},
          .advice = std::string{advice}};
}

}  // namespace

void LogLines::begin_file(const std::string& name) {
  place_ = {.file = static_cast<int>(findings.files.size())};
  findings.files.push_back({.name = name});
  owner_ = source_of_file(name);
  rank_map.note(owner_, findings);
  attentive_until_ = place_.file < 64 ? kFirstLines : kAttentionSpan;
}

void LogLines::end_file() {
  findings.files.back().end = place_;
  errors_.end_file();
  dumps_.clear();
}

void LogLines::add(std::string_view line, bool redraws) {
  if (!redraws) ++place_.line;
  const bool is_attentive = place_.line <= attentive_until_ || listener_;
  auto kind = is_attentive ? Kind::matters : filter_.guess(line);
  if (kind == Kind::matters) {
    if (redraws && !before_redraw_.empty()) last_source_ = strip_tags(printable(before_redraw_), rank_map.hosts).source;
    before_redraw_.clear();
    kind = read(line, redraws);
    if (kind == Kind::matters) attentive_until_ = std::max(attentive_until_, place_.line + kAttentionSpan);
    if (!is_attentive) filter_.learn(line, kind);
  } else if (!redraws) {
    before_redraw_.assign(line.substr(0, 96));
  }
  if (kind == Kind::step && !redraws) ++place_.steps;
}

LogLines::Kind LogLines::read(std::string_view raw, bool redraws) {
  const auto clean = printable(raw);
  auto line = strip_tags(std::string_view{clean}.substr(0, clean.find_last_not_of(' ') + 1), rank_map.hosts);
  own_output_.correct_tag(clean, line.source);
  line.source.complete_from(redraws ? last_source_ : owner_);
  auto kind = Kind::plain;
  std::string joined;
  for (int pieces = 0; pieces < 64; ++pieces) {
    const auto at = find_inner_tag(line.text);
    if (at == std::string_view::npos) break;
    auto next = strip_tags(line.text.substr(at), rank_map.hosts);
    // mpirun tags each write, so one rank's line may come in pieces.
    if (contains(line.text.substr(at, 24), "]<std") && next.source.rank == line.source.rank) {
      joined = std::string{line.text.substr(0, at)}.append(next.text);
      line.text = joined;
      continue;
    }
    next.source.complete_from({.task = line.source.task, .local = line.source.local, .host = line.source.host});
    if (line.text.substr(at).starts_with("Traceback")) next = {line.source, next.text, line.is_logged};
    line.text = line.text.substr(0, at);
    if (read_piece(line) == Kind::matters) kind = Kind::matters;
    line = next;
  }
  last_source_ = line.source;
  const auto last = read_piece(line);
  return kind == Kind::matters ? kind : last;
}

LogLines::Kind LogLines::read_piece(TaggedLine line) {
  if (trim(line.text).empty()) return Kind::plain;
  if (listener_) listener_(line.source.key(), line.text);
  // A job may run rankwatch itself, and what a rank prints is not our word on the job.
  const bool is_ours = !line.source.rank && own_output_.read(line.text, place_, rank_map, findings);
  if (is_ours && findings.own_report) return Kind::matters;
  if (benchmark.add(line.text) || read_xid(line) || read_dump(line)) return Kind::matters;
  const bool is_nccls = read_nccl(line);
  const bool has_told = rank_map.read(line, place_.file, findings);
  if (read_stall(line.text) || errors_.read(line, place_) || is_nccls || has_told || is_ours) return Kind::matters;
  return shows_work(line.text) ? Kind::step : Kind::plain;
}

bool LogLines::read_xid(const TaggedLine& line) {
  static std::map<std::string, Signature> meanings;
  const auto xid = contains(line.text, "NVRM: Xid") ? parse_xid(line.text) : std::nullopt;
  if (!xid) return false;
  const auto is_same = [&](const HostXid& one) {
    return one.host == line.source.host && one.xid.pci == xid->pci && one.xid.xid == xid->xid;
  };
  if (xids.size() < kMostKept && std::none_of(xids.begin(), xids.end(), is_same))
    xids.push_back({line.source.host, *xid});
  const auto [blame, text, action] = meaning_of(*xid);
  if (blame != Blame::hardware && blame != Blame::application) return true;
  const auto what = "a GPU reported " + describe(*xid);
  const auto& meaning =
      meanings
          .try_emplace(what, blame == Blame::hardware ? make_meaning(Cause::gpu_fault, 30, what, action)
                                                      : make_meaning(Cause::cuda_error, 13, what, action))
          .first->second;
  errors_.add({.place = place_,
               .source = {.host = line.source.host},
               .meaning = &meaning,
               .weight = meaning.weight,
               .text = xid->line,
               .error_type = "Xid"});
  return true;
}

bool LogLines::read_dump(const TaggedLine& line) {
  const auto key = line.source.key();
  const auto open = dumps_.find(key);
  const bool goes_on = open != dumps_.end() && place_.line - open->second.second < kAttentionSpan;
  const auto part = parse_dump_line(line.text, goes_on);
  if (!part) return false;
  if (part->kind == DumpLine::Kind::process || !goes_on) {
    if (findings.stacks.size() >= kMostKept) return true;
    auto source = line.source;
    source.complete_from({.local = part->local_rank, .pid = part->pid});
    findings.stacks.push_back({.place = place_, .source = source, .process = {.pid = source.pid}});
    dumps_[key].first = findings.stacks.size() - 1;
  }
  dumps_[key].second = place_.line;
  auto& threads = findings.stacks[dumps_[key].first].process.threads;
  if (part->kind == DumpLine::Kind::process || threads.size() > kMostFrames / 8) return true;
  if (part->kind == DumpLine::Kind::thread || threads.empty() || (part->number == 0 && !threads.back().native.empty()))
    threads.push_back({.name = part->is_first ? "first" : ""});
  auto& frames = part->frame.module.empty() ? threads.back().python : threads.back().native;
  if (part->kind != DumpLine::Kind::frame || frames.size() >= kMostFrames / 8 || ++frames_kept_ > kMostFramesInAll)
    return true;
  frames.push_back(part->frame);
  findings.stacks[dumps_[key].first].lines.emplace(place_of({part->frame}), shortened(trim(line.text), 200));
  return true;
}

bool LogLines::read_nccl(TaggedLine& line) {
  static const RE2 timeout{
      R"(Rank (\d{1,6})\] Watchdog caught collective operation timeout: WorkNCCL\(SeqNum=(\d{1,18}), OpType=(\w+)(?:, NumelIn=(\d+))?)",
      RE2::Latin1};
  static const RE2 counts{
      R"((?i)Rank (\d{1,6})\].*last enqueued (?:NCCL )?work: (\d{1,18}), last completed (?:NCCL )?work: (\d{1,18}))",
      RE2::Latin1};
  if (!contains(line.text, "NCCL")) return false;
  const re2::StringPiece text{line.text.data(), line.text.size()};
  Rank rank = 0;
  // The watchdog's own number is the rank within a group, so the tag in front is the better one.
  if (Collective call{.group = "0"}; RE2::PartialMatch(text, timeout, &rank, &call.sequence, &call.call, &call.sizes)) {
    if (!line.source.rank) line.source.rank = rank;
    if (!contains(line.text, "what():") || findings.timeouts.empty())
      findings.timeouts.emplace(
          *line.source.rank, TimedOutCall{call, shortened(line.text.substr(line.text.find("Watchdog caught")), 300)});
    return true;
  }
  if (std::pair<std::int64_t, std::int64_t> work; RE2::PartialMatch(text, counts, &rank, &work.first, &work.second)) {
    findings.watchdog_counts.emplace(line.source.rank.value_or(rank), work);
    return true;
  }
  const auto said = parse_nccl_line(line.text);
  if (!said) return false;
  line.source.host = said->host;
  line.source.pid = said->pid;
  if (!said->transport.empty() && transports.size() < kMostKept) transports[said->host].insert(said->transport);
  if (said->init == NcclLine::Init::none) return !said->warning.empty();
  const auto key = strf("{} {} {}", said->host, said->pid, said->communicator);
  if (said->init == NcclLine::Init::complete) findings.unfinished_inits.erase(key);
  if (said->init == NcclLine::Init::started && findings.unfinished_inits.size() < kMostKept)
    findings.unfinished_inits[key] = shortened(line.text, 300);
  if (!line.source.rank && said->size >= findings.world_size && said->rank < (1 << 20)) line.source.rank = said->rank;
  return true;
}

bool LogLines::read_stall(std::string_view text) {
  static const RE2 listed{R"(\[(missing|ready) ranks: ([\d, ]+)\])", RE2::Latin1};
  static const RE2 by_rank{R"(^(\d{1,6})!?: \[)", RE2::Latin1};
  if (text.starts_with("Missing ranks:") || text.starts_with("Stalled ranks:")) missing_ranks_at_ = place_.line;
  const auto add = [&](const RankSet& ranks, bool lists_ready) {
    if (findings.stalls.size() >= kMostKept)
      findings.stalls.erase(findings.stalls.begin(), findings.stalls.begin() + kMostKept / 2);
    findings.stalls.push_back(
        {place_, ranks, lists_ready,
         shortened(text.substr(contains(text, "Stalled ops") ? text.find("Stalled ops") : 0), 300)});
  };
  re2::StringPiece rest{text.data(), text.size()};
  // Without another tag, the rank in front of Horovod's list looks like srun's.
  const bool continues = place_.line == missing_ranks_at_ + 1;
  if (Rank rank = last_source_.task.value_or(0);
      continues && (RE2::PartialMatch(rest, by_rank, &rank) || (text.starts_with('[') && last_source_.task))) {
    add({rank}, false);
    missing_ranks_at_ = place_.line;
  }
  std::string kind;
  for (std::string ranks; contains(text, " ranks: ") && RE2::FindAndConsume(&rest, listed, &kind, &ranks);)
    add(ranks_in(ranks), kind == "ready");
  return !kind.empty() || missing_ranks_at_ == place_.line;
}

}  // namespace rankwatch
