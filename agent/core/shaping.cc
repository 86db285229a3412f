#include "agent/core/shaping.h"

#include "common/base/error.h"
#include "common/base/files.h"
#include "netshape/kernel_state.h"
#include "netshape/shaper.h"
#include "netshape/tools.h"

namespace rankwatch {
namespace {

std::vector<LimitInForce> remove_limits_of(const std::string& id) {
  return remove_limits([&](const Owner& owner) { return owner.id == id; });
}

// The limits' owner includes the node, because several nodes of a run may share a machine.
std::string owner_id(const Bootstrap& bootstrap) { return bootstrap.run_id + "-" + std::to_string(bootstrap.node); }

}  // namespace

Shaping::Shaping(const Bootstrap& bootstrap)
    : owner_{.id = owner_id(bootstrap), .user = own_user_name(), .keeper = ::getppid()} {}

Shaped Shaping::apply(const Shape& order) {
  if (order.lasting) owner_.keeper = 0;
  const bool dry_run = order.verb == ShapeVerb::plan;
  Shaped answer{.has_rdma = !list_directory("/sys/class/infiniband").empty(), .removed = remove_limits_of(owner_.id)};
  must_undo_ = !dry_run;
  if (!order.later.empty()) plan_limits(owner_, order.later, order.spared_ports);
  if (!dry_run && (order.needs_netem || !order.later.empty())) try_shaping(owner_, order.needs_netem);
  if (dry_run) {
    answer.commands = plan_limits(owner_, order.limits, order.spared_ports);
  } else {
    apply_limits(owner_, order.limits, order.spared_ports);
    answer.applied = order.limits;
  }
  return answer;
}

Shaped Shaping::obey(const Shape& order) {
  try {
    Shaped answer;
    if (order.verb == ShapeVerb::apply || order.verb == ShapeVerb::plan) answer = apply(order);
    if (order.verb == ShapeVerb::keep) must_undo_ = false;
    if (order.verb == ShapeVerb::clear)
      answer.removed = remove_limits([](const Owner& owner) { return owner.keeper == 0 || is_abandoned(owner); });
    if (order.verb != ShapeVerb::apply) answer.in_force = limits_in_force();
    return answer;
  } catch (const Error& error) {
    return {.failure = StartFailed{.what = error.what(), .hint = error.hint()}};
  }
}

std::optional<Shaped> Shaping::undo() {
  if (!must_undo_) return std::nullopt;
  try {
    Shaped answer{.is_final = true, .removed = remove_limits_of(owner_.id)};
    must_undo_ = false;
    return answer;
  } catch (const std::exception& error) {
    return Shaped{.failure = StartFailed{.what = std::string{"its limits are still in force: "} + error.what(),
                                         .hint = "`rankwatch shape clear` removes them"},
                  .is_final = true};
  }
}

void undo_limits_of(const Bootstrap& bootstrap) {
  if (bootstrap.shapes) remove_limits_of(owner_id(bootstrap));
}

}  // namespace rankwatch
