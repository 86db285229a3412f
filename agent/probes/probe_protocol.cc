#include "agent/probes/probe_protocol.h"

#include "agent/probes/check/gpu_checks.h"
#include "agent/probes/check/node_check.h"
#include "agent/probes/check/tcp_check.h"
#include "agent/probes/gpu/rdma_ports.h"
#include "agent/probes/proc/sampler.h"
#include "agent/probes/stack_probe.h"
#include "common/base/files.h"
#include "common/base/framing.h"
#include "common/base/packing.h"

namespace rankwatch {
namespace {

template <typename Request, typename Serve>
void serve(Serve serve_one) {
  silence(STDOUT_FILENO);  // libraries print there
  FrameReader frames;
  for (std::string bytes; !(bytes = read_some(STDIN_FILENO).value_or("")).empty();) {
    frames.add(bytes);
    while (const auto frame = frames.next()) serve_one(unpacked<Request>(*frame));
  }
}

template <typename Answer>
void answer(const Answer& value) {
  if (!write_all(STDIN_FILENO, framed(packed(value)))) throw os_error("cannot answer the agent");
}

}  // namespace

std::string probe_request(const LocalJob& job) { return framed(packed(job)); }
std::string probe_request(const Capture& capture) { return framed(packed(capture)); }
Counters decode_sample(std::string_view frame) { return unpacked<Counters>(frame); }
RankStacks decode_rank_stacks(std::string_view frame) { return unpacked<RankStacks>(frame); }

std::string probe_request(const CheckOrder& check) { return framed(packed(check)); }
GpuReading decode_gpu_reading(std::string_view frame) { return unpacked<GpuReading>(frame); }
CheckAnswer decode_check_answer(std::string_view frame) { return unpacked<CheckAnswer>(frame); }

std::string probe_request(const RankSearch& search) { return framed(packed(search)); }
std::vector<FoundRank> decode_found_ranks(std::string_view frame) { return unpacked<std::vector<FoundRank>>(frame); }

void serve_searches() {
  RankFinder finder;
  serve<RankSearch>([&](const RankSearch& search) { answer(finder.find(search)); });
}

void serve_gpus() {
  Nvml nvml;
  serve<LocalJob>([&](const LocalJob& job) {
    auto reading = nvml.read(job);
    reading.health.ports = rdma_ports();
    answer(reading);
  });
}

void serve_checks() {
  serve<CheckOrder>([](const CheckOrder& check) {
    try {
      answer(check.subject == CheckSubject::gpus         ? check_gpus()
             : check.subject == CheckSubject::all_reduce ? check_all_reduce(check)
             : check.subject == CheckSubject::tcp        ? check_tcp(check)
                                                         : check_node(check));
    } catch (const Error& error) {
      answer(CheckAnswer{.failure = error.what()});
    }
  });
}

void serve_samples() {
  Sampler sampler;
  serve<LocalJob>([&](const LocalJob& job) { answer(sampler.sample(job)); });
}

void serve_stacks() {
  serve<Capture>([](Capture capture) { probe_stacks(std::move(capture), answer<RankStacks>); });
}

}  // namespace rankwatch
