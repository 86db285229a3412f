// `run` and `attach`: starts the coordinator, shows what it sends, and hands it our signals.
#pragma once

#include "launcher/cli/arguments.h"
#include "launcher/output/feed.h"

namespace rankwatch {

// Returns the exit status. Throws Error if the job could not be planned.
int run_command(const RunArguments& arguments);

// Forks the job's coordinator, and shows what it sends until the run ends or, if `job.detach`, until its ranks run.
// `output` is as for Display. Returns the last item, or nothing if the coordinator has died.
std::optional<FeedItem> start_coordinator(Job& job, int output, const OutputRules& rules = {});

// What a command with --detach prints.
void print_run_directory(const Job& job, Format format);

}  // namespace rankwatch
