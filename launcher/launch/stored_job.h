// What a run directory holds for commands that must reach the job's nodes after its coordinator has died.
//
// access.json says how the nodes are reached. job.state has the rest of a detached job, its variables' values included,
// so it is removed when the run ends. Bundles leave both out.
#pragma once

#include "launcher/launch/job.h"

namespace rankwatch {

// Throws Error.
void store_job(const Job& job);
// For a run that has ended.
void forget_job(const std::string& directory);

// Whether the run was detached, and has not ended.
bool has_stored_job(const std::string& directory);

// The job, as far as it takes to reach its nodes, with no SSH targets yet. Nothing for a copy of a run or another
// user's run: SSH options can name commands, and a copy says nothing about whether its coordinator lives.
std::optional<Job> read_access(const std::string& directory);
// Adds the rest of a detached job. Throws Error if another build of rankwatch has stored it.
void read_stored_job(Job& job);

}  // namespace rankwatch
