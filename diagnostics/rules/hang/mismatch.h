// What the rules about ranks that disagree on a collective share.
#pragma once

#include "diagnostics/rules/finding.h"

namespace rankwatch {

// The smaller sides are the culprits. Where the largest sides tie, it names all ranks if `names_ties`, else none.
Finding mismatch_finding(const Situation& situation, details::Mismatch mismatch, Confidence confidence,
                         bool names_ties);

// Where a rank is, or was when it failed.
ShownStack present_stack(const Situation& situation, Rank rank);

}  // namespace rankwatch
