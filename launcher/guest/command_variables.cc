#include "launcher/guest/command_variables.h"

#include <future>
#include <thread>

#include "common/base/strf.h"
#include "common/job_setup/observing.h"
#include "launcher/cli/printing.h"

namespace rankwatch {
namespace {

constexpr Millis kLookupDeadline = 2s;

// Unlike that of std::async, this future does not wait for its thread when it is destroyed.
template <typename Work>
auto in_own_thread(Work work) {
  std::packaged_task<decltype(work())()> task{std::move(work)};
  auto result = task.get_future();
  std::thread{std::move(task)}.detach();
  return result;
}

}  // namespace

Environment command_variables(const Strings& command, const std::string& bundle, const std::string& socket,
                              pid_t reader) {
  const auto own = own_environment();
  const auto deadline = std::chrono::steady_clock::now() + kLookupDeadline;
  auto found_profiler = in_own_thread([own] { return users_profiler(own); });
  const auto is_in_time = [&](const auto& lookup, const char* subject, const char* loss) {
    if (lookup.wait_until(deadline) == std::future_status::ready) return true;
    print_message(strf("warning: reading {} took over {}, so {}", subject, format_duration(kLookupDeadline), loss));
    return false;
  };

  auto environment = own;
  turn_flight_recorder_on(environment, [&] {
    auto found_version =
        in_own_thread([program = Program{.command = command, .environment = own, .directory = "."}]() mutable {
          if (auto path = find_program(program.command.front(), variable_of(program.environment, "PATH"));
              !path.empty())
            program.command.front() = std::move(path);
          return torch_version(program);
        });
    return is_in_time(found_version, "PyTorch's version", "its flight recorder is turned on only if it is 2.8 or later")
               ? found_version.get()
               : "";
  });
  // A profiler of the user's that was not seen must not be replaced.
  const auto profiler = is_in_time(found_profiler, "NCCL's settings and plugins", "NCCL's calls are not recorded")
                            ? found_profiler.get()
                            : UsersProfiler{.can_be_chained = false};
  if (const auto warning = add_preloaded_library(environment, bundle, socket, profiler))
    print_message("warning: " + *warning);
  admit_reader(environment, reader);
  std::erase_if(environment,
                [&](const auto& entry) { return own.contains(entry.first) && own.at(entry.first) == entry.second; });
  return environment;
}

}  // namespace rankwatch
