// Shrinks a long run's records, and leaves all that its verdict and its next verdict can rest on.
#pragma once

#include <cstdint>
#include <string>

namespace rankwatch {

// What events.jsonl and the blobs take.
std::uint64_t size_of_records(const std::string& directory);

// The newest `whole_bytes` of events.jsonl stay as they are. Throws Error.
void compact_records(const std::string& directory, std::uint64_t whole_bytes);

}  // namespace rankwatch
