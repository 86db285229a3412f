// A profile as text.
#pragma once

#include "diagnostics/profile/job_profile.h"
#include "diagnostics/reports/document.h"

namespace rankwatch {

Document document_of(const JobModel& model, const JobProfile& profile);

}  // namespace rankwatch
