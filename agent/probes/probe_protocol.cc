#include "agent/probes/probe_protocol.h"

#include "agent/probes/sampler.h"
#include "agent/probes/stack_probe.h"
#include "common/base/files.h"
#include "common/base/framing.h"
#include "common/base/json.h"

namespace rankwatch {
namespace {

template <typename Request, typename Serve>
void serve(Serve serve_one) {
  FrameReader frames;
  for (std::string bytes; !(bytes = read_some(STDIN_FILENO).value_or("")).empty();) {
    frames.add(bytes);
    while (const auto frame = frames.next()) serve_one(json::from_bytes<Request>(*frame));
  }
}

template <typename Answer>
void answer(const Answer& value) {
  if (!write_all(STDOUT_FILENO, framed(json::to_bytes(value)))) throw os_error("cannot answer the agent");
}

}  // namespace

std::string probe_request(const LocalJob& job) { return framed(json::to_bytes(job)); }
std::string probe_request(const Capture& capture) { return framed(json::to_bytes(capture)); }
Sample decode_sample(std::string_view frame) { return json::from_bytes<Sample>(frame); }
RankStacks decode_rank_stacks(std::string_view frame) { return json::from_bytes<RankStacks>(frame); }

void serve_samples() {
  Sampler sampler;
  serve<LocalJob>([&](const LocalJob& job) { answer(sampler.sample(job)); });
}

void serve_stacks() {
  serve<Capture>([](Capture capture) { probe_stacks(std::move(capture), answer<RankStacks>); });
}

}  // namespace rankwatch
