// What --verbose prints: rankwatch's own steps, for finding out why it does not start or reach a node.
//
// The log names messages and steps, but never their content, which may hold keys, variables and the job's output.
// Only a process's main thread may write to it.
#pragma once

#include <functional>
#include <string>

#include "common/base/strf.h"
#include "common/wire/messages.h"

namespace rankwatch {

// It stays on in the processes that this one forks.
void start_debug_log();
bool is_debug_log_on();

// A coordinator has no standard error of its own, and must never wait for one. With no function, lines are dropped.
void send_debug_log_to(std::function<void(const std::string&)> take_line);

void write_debug_line(const std::string& text);

template <typename... Args>
void debug(fmt::format_string<Args...> pattern, Args&&... arguments) {
  if (is_debug_log_on()) write_debug_line(strf(pattern, std::forward<Args>(arguments)...));
}

// These pass over the messages that flow all the time, such as output and counters.
void debug_sent(Node node, const Order& order);
void debug_received(Node node, const Reply& reply);

}  // namespace rankwatch
