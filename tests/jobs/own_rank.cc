// Prints what the agent can read of the process with the given pid, and how long each reading took.
#include "agent/probes/proc/own_rank.h"

#include <chrono>
#include <cstdlib>
#include <iostream>
#include <nlohmann/json.hpp>

int main(int argc, char** argv) try {
  using Clock = std::chrono::steady_clock;
  using Milliseconds = std::chrono::duration<double, std::milli>;
  if (argc != 2) return 2;
  const auto start = Clock::now();
  const auto environment = rankwatch::live_environment(std::atoi(argv[1]));
  const auto between = Clock::now();
  const auto group = rankwatch::torch_group_of(std::atoi(argv[1]));
  const auto end = Clock::now();

  nlohmann::json answer{{"environment", nullptr}, {"group", nullptr}};
  if (environment) answer["environment"] = *environment;
  if (group) answer["group"] = {group->rank, group->world_size};
  answer["milliseconds"] = {Milliseconds{between - start}.count(), Milliseconds{end - between}.count()};
  std::cout << answer.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
