#include "diagnostics/verdict/wording/gpu_memory.h"

#include "diagnostics/import/parsers/allocator_error.h"

namespace rankwatch {
namespace {

constexpr double kLargeShare = 0.25;
constexpr double kShareOfFragments = 0.1;
constexpr double kGibOfContext = 3;  // CUDA's context and NCCL's buffers stay below this

}  // namespace

void add_reason_for_full_gpu(Wording& wording, const std::string& line) {
  const auto error = parse_allocator_error(line);
  // If enough was free, the job has set itself a limit.
  if (!error || error->free > error->requested) return;
  const auto say = [&](std::string evidence, std::string what_to_do) {
    wording.evidence.push_back(std::move(evidence));
    wording.advice = std::move(what_to_do);
  };
  const auto would_have_made_room = [&](double size, double least) {
    return size > least && size + error->free >= error->requested;
  };
  const auto share = [&](double size) { return strf("{:.1f} of the GPU's {:.1f} GiB", size, error->capacity); };
  const double large = std::max(kLargeShare * error->capacity, kGibOfContext);
  if (error->requested > error->capacity) {
    say(strf("that one request, of {:.1f} GiB, is larger than the whole GPU", error->requested),
        advice("check-shape-of-request"));
  } else if (would_have_made_room(error->held_by_others, large)) {
    say(strf("other processes held at least {}", share(error->held_by_others)), advice("find-other-users-of-gpu"));
  } else if (const auto outside = error->outside_of_cache; outside && would_have_made_room(*outside, large)) {
    say(strf("other processes, or libraries other than PyTorch, held {}", share(*outside)),
        advice("find-other-users-of-gpu") + " " + advice("limit-other-frameworks"));
  } else if (const auto unused = error->unused_in_cache;
             unused > std::max(kShareOfFragments * error->capacity, error->requested)) {
    say(strf("PyTorch had reserved {} without using them, and could not serve the request from them", share(*unused)),
        advice("avoid-fragments"));
  }
}

}  // namespace rankwatch
