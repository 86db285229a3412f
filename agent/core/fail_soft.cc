#include "agent/core/fail_soft.h"

#include <system_error>
#include <thread>

#include "common/base/strf.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostWarnings = 32;  // a reason that holds a pid or a size would be new each time

}  // namespace

void FailSoft::in_background(const std::string& task, std::function<Callback()> work, const OnFailure& on_failure) {
  const auto post = loop_.poster();
  const auto fail = [this, post, task, on_failure](const std::string& why) {
    post([this, task, on_failure, why] {
      warn(task, why);
      if (on_failure) on_failure(why);
    });
  };
  try {
    std::thread{[post, fail, work = std::move(work)] {
      try {
        post(work());
      } catch (const std::exception& error) {
        fail(error.what());
      }
    }}.detach();
  } catch (const std::system_error& error) {
    fail(strf("the agent cannot start a thread ({}); see `ulimit -u` and pids.max", error.code().message()));
  }
}

void FailSoft::warn(const std::string& task, const std::string& why) {
  const auto text = strf("{} failed, which does not affect the job: {}", task, why);
  if (warnings_.size() < kMostWarnings && warnings_.insert(text).second) on_event_(Warning{text});
}

}  // namespace rankwatch
