// From the arguments of `run` to a job, without contacting any node.
#pragma once

#include "launcher/cli/arguments.h"
#include "launcher/launch/job.h"

namespace rankwatch {

// `followers` are the other nodes of a joined run. Throws Error.
Job plan_job(const RunArguments& arguments, std::vector<Follower> followers = {});

// What a joined run will be, as far as one node can tell before it has met the others.
Job plan_joined_job(const RunArguments& arguments, const MeetingPlace& place);

// For the commands that run agents on the nodes without a job.
Job plan_session(const RunArguments& arguments);

// For the job of read_access: looks up how this machine reaches its nodes and spares. Throws Error.
void find_targets_again(Job& job);

std::string text_plan(const Job& job);

}  // namespace rankwatch
