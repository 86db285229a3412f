// What the agent and its probe processes say to each other, in frames on a socket: the probe's standard input.
//
//   sampler       LocalJob  ->  Counters, again and again
//   rank finder   RankSearch ->  a list of FoundRank, again and again
//   stack probe   Capture   ->  RankStacks for each rank
//   GPU probe     LocalJob  ->  GpuReading, again and again
//   check probe   CheckOrder ->  CheckAnswer
#pragma once

#include "agent/probes/capture.h"
#include "agent/probes/gpu/nvml.h"
#include "agent/probes/proc/rank_finder.h"
#include "common/records/check.h"
#include "common/records/records.h"

namespace rankwatch {

std::string probe_request(const LocalJob& job);
std::string probe_request(const Capture& capture);
std::string probe_request(const CheckOrder& check);
std::string probe_request(const RankSearch& search);
// These throw Error.
std::vector<FoundRank> decode_found_ranks(std::string_view frame);
Counters decode_sample(std::string_view frame);
GpuReading decode_gpu_reading(std::string_view frame);
CheckAnswer decode_check_answer(std::string_view frame);
RankStacks decode_rank_stacks(std::string_view frame);

// The probes' main functions.
void serve_samples();
void serve_searches();
void serve_stacks();
void serve_gpus();
void serve_checks();

}  // namespace rankwatch
