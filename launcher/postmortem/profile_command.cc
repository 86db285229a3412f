#include "launcher/postmortem/profile_command.h"

#include "common/records/thinned_reading.h"
#include "diagnostics/reports/html/html_report.h"
#include "diagnostics/reports/json_report.h"
#include "diagnostics/reports/profile_report.h"
#include "diagnostics/reports/trace.h"
#include "launcher/cli/printing.h"

namespace rankwatch {

void profile_command(const std::string& directory, Format format) {
  JobModel model{read_manifest(directory)};
  Trace trace{model.manifest};
  read_thinned_records(directory, model.manifest, [&](const Record& record) {
    model.add(record);
    if (format == Format::perfetto) trace.add(record);
  });
  const auto profile = profile_of(model);
  if (format == Format::perfetto) return print_result(trace.text(model, profile));
  if (format == Format::json) return print_result(json_profile(model, profile));
  print_result(format == Format::html ? html_profile(model, profile) : as_text(document_of(model, profile)));
}

}  // namespace rankwatch
