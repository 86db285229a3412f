#include "launcher/output/debug_log.h"

#include <unistd.h>

#include "common/base/files.h"

namespace rankwatch {
namespace {

struct DebugLog {
  std::optional<Millis> started_at;
  std::function<void(const std::string&)> take_line = [](const std::string& line) {
    static_cast<void>(write_all(STDERR_FILENO, line));
  };
};

DebugLog& debug_log() {
  static DebugLog log;
  return log;
}

template <typename Variant>
std::string_view message_type_of(const Variant& message) {
  return std::visit([](const auto& one) { return std::string_view{one.kType}; }, message);
}

bool flows_all_the_time(std::string_view type) {
  return is_one_of(type,
                   {Output::kType, Input::kType, InputTaken::kType, NsysPiece::kType, Counters::kType, Health::kType});
}

}  // namespace

void start_debug_log() {
  if (is_debug_log_on()) return;
  debug_log().started_at = monotonic_now();
  debug("rankwatch " RANKWATCH_VERSION " at {} on {}", read_link("/proc/self/exe"), own_host_name());
}

bool is_debug_log_on() { return debug_log().started_at.has_value(); }

void send_debug_log_to(std::function<void(const std::string&)> take_line) {
  debug_log().take_line = std::move(take_line);
}

void write_debug_line(const std::string& text) {
  const auto& [started_at, take_line] = debug_log();
  if (!started_at || !take_line) return;
  const auto age = (monotonic_now() - *started_at).count();
  take_line(strf("rankwatch: debug {}.{:03} [{}] {}\n", age / 1000, age % 1000, ::getpid(), one_line(text)));
}

void debug_sent(Node node, const Order& order) {
  if (!is_debug_log_on()) return;
  if (const auto type = message_type_of(order); !flows_all_the_time(type)) debug("node {}: sent {}", node, type);
}

void debug_received(Node node, const Reply& reply) {
  if (!is_debug_log_on()) return;
  const auto* observed = std::get_if<Observed>(&reply);
  const auto type = observed != nullptr ? message_type_of(observed->event) : message_type_of(reply);
  if (!flows_all_the_time(type)) debug("node {}: received {}", node, type);
}

}  // namespace rankwatch
