#include "agent/core/local_stops.h"

#include <csignal>

#include "common/base/environment.h"
#include "common/base/stream.h"

namespace rankwatch {

LocalStops::LocalStops(EventLoop& loop, const Bootstrap& bootstrap, int lifeline, Handlers handlers)
    : handlers_{std::move(handlers)},
      is_under_slurm_{!bootstrap.slurm_nodes.empty() || !own_variable("SLURM_STEP_ID").empty()},
      signals_{loop.on_signals({SIGTERM, SIGINT}, [this](int signal) { on_signal(signal); })},
      lifeline_{read_stream(loop, lifeline, [this](std::string_view) { handlers_.on_keeper_died(); })} {}

// Slurm signals the keeper too, which passes the signal on, so one eviction can arrive twice.
void LocalStops::on_signal(int signal) {
  if (!is_under_slurm_) {
    handlers_.on_signal(signal);
  } else if (!is_evicted_) {
    is_evicted_ = true;
    handlers_.on_eviction();
  }
}

}  // namespace rankwatch
