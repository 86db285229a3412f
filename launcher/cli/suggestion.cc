#include "launcher/cli/suggestion.h"

#include <algorithm>

#include "common/base/strf.h"

namespace rankwatch {
namespace {

constexpr std::size_t kLongestWord = 64;

// The number of letters to add, drop, change or swap with their neighbour.
std::size_t edits_between(const std::string& a, const std::string& b) {
  std::vector edits(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  for (std::size_t i = 0; i <= a.size(); ++i) {
    for (std::size_t j = 0; j <= b.size(); ++j) {
      auto& best = edits[i][j] = std::max(i, j);
      if (i == 0 || j == 0) continue;
      best = std::min({edits[i - 1][j] + 1, edits[i][j - 1] + 1, edits[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        best = std::min(best, edits[i - 2][j - 2] + 1);
    }
  }
  return edits.back().back();
}

}  // namespace

std::string did_you_mean(const std::string& typed, const Strings& choices) {
  const auto word = lower_case(typed.substr(0, std::min(typed.find('='), kLongestWord)));
  const auto letters = word.size() - std::min(word.find_first_not_of('-'), word.size());
  auto fewest = std::min<std::size_t>((letters + 1) / 4 + 1, 4);
  std::string nearest;
  for (const auto& choice : choices) {
    if (const auto edits = edits_between(word, choice); edits < fewest) {
      fewest = edits;
      nearest = choice;
    }
  }
  return nearest.empty() ? "" : strf("; did you mean {}?", nearest);
}

}  // namespace rankwatch
