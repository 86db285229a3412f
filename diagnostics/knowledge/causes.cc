#include "diagnostics/knowledge/causes.h"

#include "diagnostics/knowledge/table.h"

namespace rankwatch {

extern const char* const kCauses;

const std::vector<CausePair>& cause_pairs() {
  static const auto pairs = [] {
    std::vector<CausePair> found;
    read_table("causes.txt", kCauses, {"causes", "explains", "reach", "lag", "lead", "as"}, [&](const Row& row) {
      found.push_back(
          {.causes = row.words("causes"),
           .effects = row.words("explains"),
           .reach = row.choice<CausePair::Reach>("reach", Words{"job", "moved-on", "gpu", "any-gpu", "unnamed"}),
           .lag = row.text("lag") == "any" ? std::nullopt : std::optional<Millis>{row.number("lag") * 1s},
           .lead = row.text("lead").empty() ? std::nullopt : std::optional<Millis>{row.number("lead") * 1s},
           .leaves_context = row.choice<int>("as", Words{"symptom", "context"}) == 1});
    });
    return found;
  }();
  return pairs;
}

}  // namespace rankwatch
