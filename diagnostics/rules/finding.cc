#include "diagnostics/rules/finding.h"

namespace rankwatch {

QuotedLine quote(const LogEvent& event) { return {shortened(trim(event.text), 400), event.place}; }

}  // namespace rankwatch
