// A run directory as one file, a gzipped tar, for someone else to open.
#pragma once

#include <memory>
#include <string>

namespace rankwatch {

// Throws Error, also if the file exists.
void write_bundle(const std::string& directory, const std::string& file, bool redact);

// The runs of `selftest` with what they printed. `tar` unpacks it into run directories. Throws Error.
void write_bundle_of_runs(const std::string& folder, const std::string& file);

// A run directory; for a bundle, a temporary one that goes with the last copy of this. Throws Error.
std::shared_ptr<const std::string> open_run(const std::string& path);

// A redacted copy, as temporary as that.
std::shared_ptr<const std::string> redacted_run(const std::string& directory);

}  // namespace rankwatch
