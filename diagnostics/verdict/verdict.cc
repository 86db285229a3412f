#include "diagnostics/verdict/verdict.h"

#include <algorithm>

namespace rankwatch {

const WordedFinding* Verdict::finding_of(std::string_view rule) const {
  const auto found =
      std::find_if(findings.begin(), findings.end(), [&](const WordedFinding& one) { return one.rule == rule; });
  return found != findings.end() ? &*found : nullptr;
}

}  // namespace rankwatch
