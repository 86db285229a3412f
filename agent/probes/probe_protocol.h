// What the agent and its probe processes say to each other, in frames on standard input and output.
//
//   sampler       LocalJob  ->  Sample, again and again
//   stack probe   Capture   ->  RankStacks for each rank
#pragma once

#include "agent/probes/capture.h"
#include "common/evidence/records.h"

namespace rankwatch {

std::string probe_request(const LocalJob& job);
std::string probe_request(const Capture& capture);
// These throw Error.
Sample decode_sample(std::string_view frame);
RankStacks decode_rank_stacks(std::string_view frame);

// The probes' main functions.
void serve_samples();
void serve_stacks();

}  // namespace rankwatch
