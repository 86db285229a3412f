#include "diagnostics/model/program/program.h"

#include "common/records/run_directory.h"
#include "diagnostics/knowledge/names.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostRaised = 256;

std::optional<Rank> printer_of(const RareLines::Line& line, const JobLayout& layout, const JobLayout& commands) {
  if (!layout.has_found_ranks()) return line.stream;
  if (line.tagged_rank) return line.tagged_rank;
  if (line.stream >= kFirstOwnFile)
    return line.stream < kFirstSharedFile ? std::optional<Rank>{line.stream - kFirstOwnFile} : std::nullopt;
  // A wrapper has one rank below it.
  const auto below = layout.ranks_on(commands.node_of(line.stream));
  if (below.size() == 1) return *below.begin();
  return below.contains(line.stream) && layout.world_size() == commands.world_size() ? std::optional{line.stream}
                                                                                     : std::nullopt;
}

}  // namespace

void ProgramModel::fold(Origin origin, const Raised& event) {
  if (raised_.size() >= kMostRaised) return;
  raised_[{origin.node, event.pid}] = event;
  raisers_.try_emplace(event.rank, origin.node, event.pid);
}

void ProgramModel::fold(Origin /*origin*/, const RanksFound& event) {
  raisers_.clear();
  if (event.ended_attempt) raised_.clear();
}

const std::vector<FrameVariables>* ProgramModel::raised_by(const JobLayout& layout, Rank rank) const {
  auto found = layout.pids.contains(rank) ? raised_.find({layout.node_of(rank), layout.pids.at(rank)}) : raised_.end();
  if (found == raised_.end() && raisers_.contains(rank)) found = raised_.find(raisers_.at(rank));
  return found != raised_.end() ? &found->second.frames : nullptr;
}

std::vector<const RareLines::Line*> ProgramModel::printed_only_by(const JobLayout& layout, const JobLayout& commands,
                                                                  Rank rank) const {
  std::vector<const RareLines::Line*> lines;
  for (const auto& line : rare_lines) {
    // In most jobs rank 0 prints the whole log, so its lines say something only by their words.
    const bool is_telling = rank != 0 || mentions_any(lower_case(line.text), "words-of-a-detour");
    if (is_telling && printer_of(line, layout, commands) == rank) lines.push_back(&line);
  }
  std::stable_sort(lines.begin(), lines.end(), [](const auto* a, const auto* b) {
    const auto order = [](const auto* line) {
      return std::pair{mentions_any(lower_case(line->text), "words-of-a-detour"), line->time};
    };
    return order(a) > order(b);
  });
  return lines;
}

}  // namespace rankwatch
