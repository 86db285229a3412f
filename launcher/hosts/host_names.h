// Slurm's notation for many names at once, such as "rack[1-2]-n[01-04,07],login". These throw Error.
#pragma once

#include "common/base/text.h"

namespace rankwatch {

constexpr std::size_t kMostHosts = 100000;
// A host may be named once for each of its ranks.
constexpr std::size_t kMostMentions = 1 << 20;

// At the commas outside brackets.
Strings split_host_patterns(std::string_view list);

// The names that one pattern stands for, checked and in lower case.
Strings expand_host_pattern(std::string_view pattern);

// Throws unless `name` is safe as a host or user on ssh's command line.
void check_name(std::string_view name, std::string_view kind);

}  // namespace rankwatch
