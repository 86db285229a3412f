// Runs the checks of `rankwatch check`, each in a fresh probe under a deadline.
#pragma once

#include <functional>
#include <optional>

#include "agent/core/node_setup.h"
#include "agent/gpu/health_watch.h"
#include "common/records/check.h"

namespace rankwatch {

class Checker {
 public:
  Checker(EventLoop& loop, Children& children, std::string bundle, const NodeSetup& setup,
          std::function<void(const Reply&)> send)
      : loop_{loop}, children_{children}, bundle_{std::move(bundle)}, setup_{setup}, send_{std::move(send)} {}

  void take(const CheckOrder& check);

 private:
  void read_health(const CheckOrder& check);
  void finish(const CheckAnswer& result);

  EventLoop& loop_;
  Children& children_;
  std::string bundle_;
  const NodeSetup& setup_;
  std::function<void(const Reply&)> send_;
  std::optional<ProbeProcess> probe_;
  std::optional<HealthWatch> health_;
  CheckAnswer last_health_;
  Subscription deadline_;
};

}  // namespace rankwatch
