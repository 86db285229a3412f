#include "diagnostics/model/program/variable_comparison.h"

#include <algorithm>

#include "common/records/code_origin.h"
#include "diagnostics/knowledge/names.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostSampledRanks = 96;  // a large job's other ranks are looked at only for the best variables
constexpr std::size_t kMostComparedVariables = 24;

// A variable's score orders it within its group: those that set the culprits apart, or the rest.
constexpr int kOthersAgree = 100;
constexpr int kOddKindOfValue = 90;  // None, NaN or nothing, beside ordinary values
constexpr int kOnlyOneOther = 70;
constexpr int kOthersNearlyAgree = 65;
constexpr int kLeastTelling = 50;
constexpr std::array kConditionScores{25, 30, 45, 55};  // by Condition::Kind
constexpr int kIsFlag = 10;
constexpr int kDiffersAnyway = -60;
constexpr int kLagsOneStep = -80;
constexpr int kPerLevel = -7;
constexpr int kPerFrame = -2;
constexpr int kSampleIndex = 70;
constexpr int kInnermostFrame = 15;
constexpr int kSameEverywhere = -20;

using RankValues = std::vector<std::pair<Rank, std::string>>;

struct Candidate {
  const FrameVariables* frame = nullptr;
  int depth = 0;  // of its frame among the user's
  std::string name;
  int condition_score = 0;
  RankValues values;  // the shown rank's first
  int score = 0;
  bool sets_apart = false;
};

// Each rank has its own GPU, so a device's number is no difference.
std::string comparable(const std::string& value) {
  const auto device = value.starts_with('\'') ? value.rfind("'cuda:", 0) : value.find(" cuda:");
  return device == std::string::npos ? value : value.substr(0, device) + " cuda";
}

// The number of a tensor that has only one.
std::string_view number_of(std::string_view value) {
  const auto at = value.starts_with('\'') ? std::string_view::npos : value.rfind(" = ");
  return at == std::string_view::npos ? value : value.substr(at + 3);
}

bool is_fraction(std::string_view value) {
  const auto number = number_of(value);
  return contains(number, ".") && number.find_first_not_of("0123456789.e+-") == std::string_view::npos;
}

std::string_view kind_of_value(std::string_view value) {
  const auto number = number_of(value);
  if (is_one_of(number, {"nan", "inf", "-inf"})) return "not finite";
  if (is_one_of(number, {"0", "''"}) || contains_any(value, {"[0]", "[0,"})) return "nothing";
  return number == "None" ? "None" : "ordinary";
}

// As the rank itself is, or the name of its shard.
bool follows_rank(const RankValues& values) {
  std::set<std::string> patterns;
  for (const auto& [rank, value] : values) {
    const auto number = std::to_string(rank);
    const auto at = value.rfind(number);
    if (at == std::string::npos) return false;
    patterns.insert(value.substr(0, at) + "#" + value.substr(at + number.size()));
  }
  return values.size() > 1 && patterns.size() == 1 && (patterns.contains("#") || patterns.begin()->starts_with('\''));
}

bool differs_anyway(const std::string& name) {
  const auto words = split(lower_case(name), "_.[]()'");
  return std::any_of(words.begin(), words.end(),
                     [](const std::string& word) { return is_listed(word, "words-of-what-differs-anyway"); });
}

// The others go on until they need the culprit, so their loop is often one pass further. That is a consequence.
bool lags_one_step(const Candidate& candidate) {
  const auto own = parse_number<std::int64_t>(candidate.values.front().second);
  const auto other = parse_number<std::int64_t>(candidate.values.back().second);
  const auto words = split(lower_case(candidate.name), "_.");
  const auto counts_passes = [](const std::string& word) { return is_listed(word, "words-of-a-loop-counter"); };
  return own && other && *own != *other && std::max(*own, *other) - 1 == std::min(*own, *other) &&
         !candidate.name.starts_with("len(") && std::any_of(words.begin(), words.end(), counts_passes);
}

// 0 if the values do not tell the culprits from the others.
int separation_of(const Candidate& candidate, const RankSet& culprits) {
  std::set<std::string> ours;
  std::set<std::string> theirs;
  std::set<std::string_view> our_kinds;
  std::set<std::string_view> their_kinds;
  std::size_t others = 0;
  for (const auto& [rank, value] : candidate.values) {
    (culprits.contains(rank) ? ours : theirs).insert(comparable(value));
    (culprits.contains(rank) ? our_kinds : their_kinds).insert(kind_of_value(value));
    others += culprits.contains(rank) ? 0 : 1;
  }
  const bool overlap =
      std::any_of(ours.begin(), ours.end(), [&](const std::string& value) { return theirs.contains(value); });
  if (others == 0 || overlap || follows_rank(candidate.values)) return 0;
  if (others > 1 && theirs.size() == 1) return kOthersAgree;
  if (our_kinds.size() == 1 && their_kinds.size() == 1 && our_kinds != their_kinds) return kOddKindOfValue;
  // With one other rank, a loss, a time or a random name differs as surely as what matters does.
  const auto& own = candidate.values.front().second;
  const bool may_be_chance =
      (is_fraction(own) || contains(own, "/tmp")) && candidate.condition_score < kConditionScores[2];
  if (others == 1) return may_be_chance ? 0 : kOnlyOneOther;
  return 4 * theirs.size() <= others ? kOthersNearlyAgree : 0;
}

bool names_sample(const Candidate& candidate) {
  const auto& function = candidate.frame->function;
  const auto& value = candidate.values.front().second;
  return is_one_of(function, {"__getitem__", "__getitems__", "fetch"}) && !contains(candidate.name, ".") &&
         (contains_any(candidate.name, {"index", "idx"}) || is_one_of(candidate.name, {"i", "item", "key"}) ||
          contains(value, "/"));
}

void score(Candidate& candidate, const RankSet& culprits) {
  const auto& own = candidate.values.front().second;
  const auto levels = static_cast<int>(
      std::count_if(candidate.name.begin(), candidate.name.end(), [](char one) { return one == '.' || one == '['; }));
  const int common = candidate.condition_score + kPerLevel * levels + kPerFrame * candidate.depth +
                     (is_one_of(number_of(own), {"True", "False"}) ? kIsFlag : 0);
  const int separation = separation_of(candidate, culprits);
  // A condition on the rank does decide a branch, so there `is_main_process` is telling.
  const bool is_noise = differs_anyway(candidate.name) && candidate.condition_score < kConditionScores[2];
  candidate.score = common + separation + (is_noise ? kDiffersAnyway : 0);
  if (candidate.condition_score < kConditionScores[2] && lags_one_step(candidate)) candidate.score += kLagsOneStep;
  candidate.sets_apart = separation > 0 && candidate.score >= kLeastTelling;
  if (candidate.sets_apart) return;
  const auto is_same = [&](const auto& entry) { return comparable(entry.second) == comparable(own); };
  const bool is_same_everywhere =
      candidate.values.size() > 1 && std::all_of(candidate.values.begin(), candidate.values.end(), is_same);
  candidate.score = common + (names_sample(candidate) ? kSampleIndex : 0) +
                    (candidate.depth == 0 ? kInnermostFrame : 0) + (is_same_everywhere ? kSameEverywhere : 0) +
                    (follows_rank(candidate.values) || is_noise ? kDiffersAnyway / 2 : 0);
}

std::vector<Candidate> candidates_in(const std::vector<FrameVariables>& frames, const SourceCode& source, Rank shown) {
  std::vector<Candidate> candidates;
  int depth = 0;
  for (const auto& frame : frames) {
    const auto conditions = source.conditions_at(frame.file, frame.line);
    for (const auto& [name, value] : frame.variables) {
      if (starts_with_any(value, {"<lock", "<RLock"}) || (contains(frame.file, "fsdp/") && is_library_path(frame.file)))
        continue;
      auto& added =
          candidates.emplace_back(Candidate{.frame = &frame, .depth = depth, .name = name, .values = {{shown, value}}});
      const auto words = identifiers_in(name);
      for (const auto& [kind, names] : conditions) {
        if (names_variable(names, words))
          added.condition_score = std::max(added.condition_score, kConditionScores.at(static_cast<std::size_t>(kind)));
      }
    }
    depth += conditions.empty() && is_library_path(frame.file) ? 0 : 1;
  }
  return candidates;
}

// A global, or an argument that is handed on, is the same in several frames and is listed once.
void keep_best(std::vector<Candidate>& candidates, const RankSet& culprits, std::size_t most) {
  for (auto& candidate : candidates) score(candidate, culprits);
  std::stable_sort(candidates.begin(), candidates.end(), [](const Candidate& a, const Candidate& b) {
    return std::pair{a.sets_apart, a.score} > std::pair{b.sets_apart, b.score};
  });
  std::set<std::pair<std::string, std::string>> seen;
  std::erase_if(candidates,
                [&](const Candidate& one) { return !seen.emplace(one.name, one.values.front().second).second; });
  candidates.resize(std::min(candidates.size(), most));
}

ComparedVariable compared(const Candidate& candidate) {
  const auto& frame = *candidate.frame;
  ComparedVariable variable{
      .place = {frame.function, frame.file, frame.line}, .name = candidate.name, .sets_apart = candidate.sets_apart};
  std::map<std::string, std::size_t> places;
  for (const auto& [rank, text] : candidate.values) {
    const auto [place, is_new] = places.try_emplace(text, variable.values.size());
    if (is_new) variable.values.push_back({text});
    variable.values[place->second].ranks.insert(rank);
  }
  std::stable_sort(variable.values.begin() + 1, variable.values.end(),
                   [](const auto& a, const auto& b) { return a.ranks.size() > b.ranks.size(); });
  return variable;
}

}  // namespace

std::vector<ComparedVariable> compare_variables(const JobModel& model, const Snapshot* snapshot, Rank shown,
                                                RankSet culprits) {
  // Where all ranks are named, or none, the shown one is set against the rest.
  if (std::ssize(culprits) >= model.layout.world_size() || !culprits.contains(shown)) culprits = {shown};
  const auto frames = RankVariables{model, snapshot, shown}.on_blocking_path();
  auto candidates = candidates_in(frames, model.program.source, shown);
  const auto others = candidates.empty() ? RankSet{} : model.layout.all_but({shown});
  const auto stride = others.size() / kMostSampledRanks + 1;
  for (const bool is_sample : {true, false}) {
    std::size_t index = 0;
    for (const Rank rank : others) {
      if ((index++ % stride == 0) != is_sample) continue;
      const RankVariables variables{model, snapshot, rank};
      for (auto& candidate : candidates) {
        if (const auto* value = variables.value_of(*candidate.frame, candidate.name))
          candidate.values.emplace_back(rank, *value);
      }
    }
    keep_best(candidates, culprits, kMostComparedVariables);
  }
  // The attributes of a parser or a model say nothing, unless they differ or the code nearby names them.
  std::erase_if(candidates, [](const Candidate& one) {
    return !one.sets_apart && one.condition_score == 0 && contains(one.name, ".") && !contains(one.name, "self.");
  });
  std::vector<ComparedVariable> variables;
  std::transform(candidates.begin(), candidates.end(), std::back_inserter(variables), compared);
  return variables;
}

std::map<std::string, RankSet> fsdp_modules_in(const JobModel& model, const Snapshot& snapshot) {
  std::map<std::string, RankSet> modules;
  for (const auto& [rank, stacks] : snapshot.ranks) {
    const RankVariables variables{model, &snapshot, rank};
    if (const auto* module = variables.first_named({"self._module_fqn", "self._fully_sharded_module"}))
      modules[module->value].insert(rank);
  }
  return modules;
}

}  // namespace rankwatch
