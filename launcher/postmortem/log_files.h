// Reads logs from files, folders, archives and the standard input, compressed or not.
#pragma once

#include "common/base/text.h"
#include "diagnostics/import/log_importer.h"

namespace rankwatch {

// With a progress bar on a terminal. Throws Error if there is nothing to read.
void import_logs(const Strings& paths, LogImporter& importer);

}  // namespace rankwatch
