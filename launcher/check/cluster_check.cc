#include "launcher/check/cluster_check.h"

#include <algorithm>
#include <chrono>

#include "common/base/random.h"
#include "common/base/strf.h"
#include "diagnostics/import/parsers/nvidia_smi.h"
#include "diagnostics/reports/shaping_report.h"
#include "launcher/check/agent_session.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostNames = 16;
constexpr Millis kGpuDeadline = 5min;
constexpr Millis kAllReduceDeadline = 90s;
constexpr std::int64_t kMostReducedBytes = 256 << 20;

Millis wall_clock() { return std::chrono::duration_cast<Millis>(std::chrono::system_clock::now().time_since_epoch()); }

class ClusterCheck {
 public:
  explicit ClusterCheck(const Job& job) : job_{job}, session_{job} {
    for (Node node = 0; node < std::ssize(job.targets); ++node) {
      auto& result = outcome_.nodes.emplace_back();
      result.host = job.manifest.nodes[node].name();
      result.reached = session_.ready.contains(node);
      if (result.reached) reached_.push_back(node);
    }
  }

  CheckResult run() {
    check_each();
    outcome_.tcp = test_pairs(with_addresses(reached_), CheckSubject::tcp, "TCP");
    test_all_reduce(test_gpus());
    list_limits();
    compare_nodes(outcome_);
    for (const auto& [node, failure] : session_.failures) {
      auto& problems = outcome_.nodes[node].problems;
      problems.insert(problems.begin(), join(split(failure.what + "\n" + failure.hint, "\n"), "; "));
    }
    return outcome_;
  }

 private:
  std::map<Node, CheckAnswer> run_check(const std::vector<Node>& nodes, const CheckOrder& order) {
    std::map<Node, CheckOrder> orders;
    for (const Node node : nodes) orders[node] = order;
    return session_.run_check(orders);
  }

  void check_each() {
    const auto asked = wall_clock();
    for (const auto& [node, findings] : run_check(reached_, {.subject = CheckSubject::clock})) {
      if (findings.failure.empty()) judge_clock(outcome_.nodes[node], findings.wall_clock, asked, wall_clock());
    }
    for (const auto& [node, findings] : run_check(reached_, {.subject = CheckSubject::health, .deadline = 25s}))
      judge_health(outcome_.nodes[node], parsed(findings.health));
    CheckOrder order{.subject = CheckSubject::node};
    for (const auto& target : job_.targets) {
      if (target && order.names.size() < kMostNames && job_.targets.size() > 1)
        order.names.push_back(target->host_name);
    }
    for (const auto& [node, findings] : run_check(reached_, order)) {
      judge_node(outcome_.nodes[node], findings, job_.targets.size() > 1);
      ports_[node] = findings.spare_port;
    }
  }

  [[nodiscard]] std::vector<Node> with_addresses(std::vector<Node> nodes) const {
    std::erase_if(nodes, [&](Node node) { return session_.ready.at(node).addresses.empty() || ports_.at(node) == 0; });
    return nodes;
  }

  // The first of them leads.
  void add_checks(std::map<Node, CheckOrder>& orders, const std::vector<Node>& nodes, CheckSubject subject) const {
    CheckOrder order{
        .subject = subject,
        .deadline = subject == CheckSubject::tcp ? 30s : kAllReduceDeadline,
        .address = nodes.size() == 1 ? "127.0.0.1" : session_.ready.at(nodes.front()).addresses.front().address,
        .port = ports_.at(nodes.front()),
        .password = random_hex(32),
        .followers = static_cast<int>(nodes.size()) - 1,
        .bytes = reduced_bytes_};
    for (const Node node : nodes) order.gpus += std::ssize(outcome_.nodes[node].tests);
    for (const Node node : nodes) {
      order.leads = node == nodes.front();
      orders[node] = order;
      order.first_gpu += std::ssize(outcome_.nodes[node].tests);
    }
  }

  // A node that fails says more than those that then wait for it in vain.
  [[nodiscard]] PairResult worst_of(const std::vector<Node>& nodes, const std::map<Node, CheckAnswer>& findings) const {
    PairResult worst{nodes.front(), nodes.back(), findings.at(nodes.front()).bytes_per_second};
    for (const Node node : nodes) {
      const auto& found = findings.at(node);
      worst.bytes_per_second = std::min(worst.bytes_per_second, found.bytes_per_second);
      if (!found.failure.empty() &&
          (worst.failure.empty() || contains_any(worst.failure, {"did not end", "no connection came"})))
        worst.failure = strf("on {}, {}", outcome_.nodes[node].host, found.failure);
    }
    return worst;
  }

  std::vector<PairResult> test_pairs(const std::vector<Node>& nodes, CheckSubject subject, const std::string& name) {
    Narrowing narrowing{nodes};
    for (auto pairs = narrowing.next_round(); !pairs.empty(); pairs = narrowing.next_round()) {
      std::map<Node, CheckOrder> orders;
      for (const auto& [first, second] : pairs) add_checks(orders, {first, second}, subject);
      const auto findings = session_.run_check(orders);
      for (const auto& [first, second] : pairs) narrowing.add(worst_of({first, second}, findings));
    }
    judge_pairs(outcome_, narrowing, name);
    return narrowing.results();
  }

  // Returns the nodes that can take part in an all-reduce.
  std::vector<Node> test_gpus() {
    auto nodes = reached_;
    std::erase_if(nodes, [&](Node node) {
      auto& result = outcome_.nodes[node];
      if (is_occupied(result.health)) result.notes.emplace_back("its GPUs were not tested, since they are in use");
      return is_occupied(result.health) || !result.health.problem.empty();
    });
    for (const auto& [node, findings] : run_check(nodes, {.subject = CheckSubject::gpus, .deadline = kGpuDeadline}))
      judge_gpu_tests(outcome_.nodes[node], findings);
    std::erase_if(nodes, [&](Node node) {
      auto& result = outcome_.nodes[node];
      const bool has_nccl = result.facts.contains("library libnccl");
      if (!has_nccl && !result.tests.empty())
        result.notes.emplace_back("there is no libnccl.so.2 for an all-reduce; put its folder in LD_LIBRARY_PATH");
      return !has_nccl || result.tests.empty() || ports_.at(node) == 0 ||
             std::any_of(result.tests.begin(), result.tests.end(),
                         [](const GpuTest& test) { return !test.failure.empty(); });
    });
    return nodes.size() > 1 ? with_addresses(nodes) : nodes;
  }

  void test_all_reduce(const std::vector<Node>& nodes) {
    for (const Node node : nodes) {
      for (const auto& test : outcome_.nodes[node].tests) {
        reduced_bytes_ = std::min(reduced_bytes_, test.tested_bytes / 4 / 4096 * 4096);
        ++outcome_.all_reduce_gpus;
      }
    }
    if (outcome_.all_reduce_gpus < 2) return;
    std::map<Node, CheckOrder> orders;
    add_checks(orders, nodes, CheckSubject::all_reduce);
    const auto whole = worst_of(nodes, session_.run_check(orders));
    if (whole.failure.empty()) {
      outcome_.bus_bytes_per_second = whole.bytes_per_second;
    } else {
      outcome_.problems.push_back(
          strf("the all-reduce over {} GPUs fails: {}", outcome_.all_reduce_gpus, whole.failure));
    }
    // Only a comparison tells what is slow, so the pairs are tested even after a success.
    if (nodes.size() > 2) outcome_.all_reduce_pairs = test_pairs(nodes, CheckSubject::all_reduce, "an all-reduce");
  }

  void list_limits() {
    for (const auto& [node, answer] : session_.ask([](Node /*node*/) { return Shape{.verb = ShapeVerb::show}; })) {
      outcome_.nodes[node].limits = answer.in_force;
      for (const auto& limit : answer.in_force) {
        const auto remedy = limit.abandoned || !limit.owner.starts_with("run ")
                                ? strf("; `rankwatch shape clear -H {}` removes it", job_.manifest.nodes[node].host)
                                : "";
        outcome_.nodes[node].problems.push_back(strf("{} {} a limit of {}{}", limit.owner,
                                                     limit.abandoned ? "is dead, and has left" : "has set",
                                                     describe_limit(limit), remedy));
      }
    }
  }

  const Job& job_;
  AgentSession session_;
  CheckResult outcome_;
  std::vector<Node> reached_;
  std::map<Node, int> ports_;
  std::int64_t reduced_bytes_ = kMostReducedBytes;
};

}  // namespace

CheckResult check_nodes(const Job& job) { return ClusterCheck{job}.run(); }

}  // namespace rankwatch
