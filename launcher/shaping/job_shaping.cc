#include "launcher/shaping/job_shaping.h"

#include "common/base/strf.h"

namespace rankwatch {
namespace {

constexpr auto kSocketSettings = "-x NCCL_IB_DISABLE=1 -x NCCL_NET=Socket -x NCCL_MNNVL_ENABLE=0";
// About what a job's store and keep-alive messages come to.
constexpr std::uint64_t kNextToNothing = 64 << 10;
constexpr std::uint64_t kNextToNothingPerSecond = 1 << 10;

}  // namespace

void JobShaping::begin(const std::map<Node, Ready>& nodes, Callback on_applied) {
  if (job_.shapes.empty()) {
    on_applied();
    return;
  }
  orders_.emplace(job_, nodes, fleet_.port());
  awaited_ = nodes.size();
  on_applied_ = std::move(on_applied);
  send(0ms);
}

void JobShaping::resume(const std::map<Node, Ready>& nodes, Millis age) {
  if (job_.shapes.empty()) return;
  orders_.emplace(job_, nodes, fleet_.port());
  warned_of_rdma_ = true;
  send(age);
  plan_changes(age);
}

void JobShaping::plan_changes(Millis age) {
  began_at_ = monotonic_now();
  std::set<Millis> times;
  for (const auto& spec : job_.shapes) times.insert(spec.at);
  for (const auto time : times) {
    if (time > age) changes_.push_back(loop_.after(time - age, [this, time] { send(time); }));
  }
}

void JobShaping::send(Millis time) {
  for (Node node = 0; node < std::ssize(job_.targets); ++node) fleet_.send(node, orders_->at(time, node));
}

void JobShaping::on(Node node, const Shaped& answer) {
  const Limited record{.limits = answer.applied, .ended = answer.removed};
  if (!record.limits.empty() || !record.ended.empty()) record_(node, record);
  warn_of_bypass(node, answer);

  const bool is_first = awaited_ > 0 && !answer.is_final;
  if (is_first) --awaited_;
  if (answer.failure) {
    on_applied_ = nullptr;
    record_(node, is_first
                      ? Event{*answer.failure}
                      : Warning{strf("{}{}; {}", answer.is_final ? "" : "it now has no limits: ", answer.failure->what,
                                     answer.failure->hint)});
  }
  if (awaited_ > 0 || !on_applied_) return;
  plan_changes(0ms);
  std::exchange(on_applied_, nullptr)();
}

void JobShaping::warn_of_bypass(Node node, const Shaped& answer) {
  const bool uses_sockets = variable_of(job_.variables, "NCCL_IB_DISABLE") == "1" ||
                            lower_case(variable_of(job_.variables, "NCCL_NET")) == "socket";
  if (answer.has_rdma && !uses_sockets && !std::exchange(warned_of_rdma_, true)) {
    record_(node, Warning{strf("it has RDMA devices, and tc cannot limit those; {} makes NCCL use sockets",
                               kSocketSettings)});
  }
  for (const auto& limit : answer.removed) carried_[node] += limit.bytes;
  if (!answer.is_final || began_at_ == 0ms || !carried_.contains(node)) return;
  if (carried_[node] < kNextToNothing + kNextToNothingPerSecond * ((monotonic_now() - began_at_) / 1s)) {
    record_(node, Warning{strf("its limits carried next to nothing ({} bytes). RDMA, NVLink and shared memory bypass "
                               "them; {} makes NCCL use sockets",
                               carried_[node], kSocketSettings)});
  }
}

}  // namespace rankwatch
