// A job's limits over its lifetime: on all nodes before any rank starts, changed at their times, and accounted for.
#pragma once

#include "launcher/shaping/shape_orders.h"

namespace rankwatch {

class JobShaping {
 public:
  using Recorder = std::function<void(std::optional<Node>, const Event&)>;

  JobShaping(EventLoop& loop, const Job& job, Fleet& fleet, Recorder record)
      : loop_{loop}, job_{job}, fleet_{fleet}, record_{std::move(record)} {}

  // Calls back once the limits are in force on every node; never, if one fails.
  void begin(const std::map<Node, Ready>& nodes, Callback on_applied);
  // For a job that has run for `age`: puts the limits of this moment in force, and the later ones at their times.
  void resume(const std::map<Node, Ready>& nodes, Millis age);
  void on(Node node, const Shaped& answer);
  [[nodiscard]] bool is_applying() const { return awaited_ > 0; }

 private:
  void send(Millis time);
  void plan_changes(Millis age);
  void warn_of_bypass(Node node, const Shaped& answer);

  EventLoop& loop_;
  const Job& job_;
  Fleet& fleet_;
  Recorder record_;
  std::optional<ShapeOrders> orders_;
  Callback on_applied_;
  std::map<Node, std::uint64_t> carried_;
  std::size_t awaited_ = 0;
  Millis began_at_{};
  std::vector<Subscription> changes_;
  bool warned_of_rdma_ = false;
};

}  // namespace rankwatch
