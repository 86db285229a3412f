// Reports for people. Each ends in a line end.
#pragma once

#include "diagnostics/model/job_model.h"
#include "diagnostics/reports/document.h"
#include "diagnostics/reports/stack_choice.h"
#include "diagnostics/verdict/verdict.h"

namespace rankwatch {

// The verdict, its evidence and the next step come first, and are short however large the job.
Document document_of(const JobModel& model, const Verdict& verdict);
inline std::string text_report(const JobModel& model, const Verdict& verdict) {
  return as_text(document_of(model, verdict));
}

// The main threads come first.
std::string text_stacks(const JobModel& model, const Snapshot& snapshot, const StackChoice& choice);

}  // namespace rankwatch
