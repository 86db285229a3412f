#include "agent/gpu/gpu_monitor.h"

#include <unistd.h>

#include "agent/gpu/health_watch.h"
#include "agent/observe/library_probe.h"
#include "common/base/files.h"
#include "common/base/framing.h"
#include "common/wire/messages.h"

namespace rankwatch {

void monitor_gpus(const std::string& bundle) {
  EventLoop loop;
  Children children{loop};
  const Program self{.environment = own_environment()};
  const auto tool = find_program("nvidia-smi", own_variable("PATH"));
  HealthWatch watch{loop,
                    children,
                    {.probe = library_probe(bundle, "gpus", self),
                     .tool = {.command = tool.empty() ? Strings{} : Strings{tool}, .environment = self.environment}},
                    [&](Event event) {
                      if (!write_all(STDOUT_FILENO, framed(encode(Reply{Observed{std::move(event)}})))) loop.stop();
                    }};
  const auto input = read_stream(loop, STDIN_FILENO, [&](std::string_view /*bytes*/) { loop.stop(); });
  watch.repeat(5s);
  loop.run();
}

}  // namespace rankwatch
