// The upkeep of a node's cache of bundles, which launcher/members/bundle_upload.cc fills.
#pragma once

#include <string>

namespace rankwatch {

// Keeps cleaners of /tmp, and `remove_unused_bundles`, away from a bundle in use. Call it every hour.
void touch_bundle(const std::string& bundle);

// Removes the other builds' bundles beside it that no job has used for months.
void remove_unused_bundles(const std::string& bundle);

}  // namespace rankwatch
