// Reports as one HTML file that works offline.
#pragma once

#include <string>
#include <vector>

#include "diagnostics/import/log_importer.h"
#include "diagnostics/profile/job_profile.h"
#include "diagnostics/reports/document.h"
#include "diagnostics/reports/html/history.h"
#include "diagnostics/verdict/verdict.h"

namespace rankwatch {

std::string html_report(const JobModel& model, const Verdict& verdict, const History& history,
                        const std::vector<Excerpt>& logs);

std::string html_profile(const JobModel& model, const JobProfile& profile);

std::string as_html(const Document& document);

}  // namespace rankwatch
