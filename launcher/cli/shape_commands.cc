#include "launcher/cli/shape_commands.h"

#include "common/base/strf.h"
#include "common/records/run_directory.h"
#include "diagnostics/model/job_model.h"
#include "diagnostics/reports/json_report.h"
#include "diagnostics/reports/shaping_report.h"
#include "launcher/check/agent_session.h"
#include "launcher/cli/plan.h"
#include "launcher/cli/printing.h"
#include "launcher/cli/run_command.h"
#include "launcher/shaping/shape_orders.h"

namespace rankwatch {
namespace {

std::map<Node, Shaped> ask_all(AgentSession& session, ShapeVerb verb) {
  return session.ask([&](Node /*node*/) { return Shape{.verb = verb}; });
}

// All nodes or none: an agent that is not told to keep its limits undoes them when it leaves.
std::map<Node, Shaped> apply(AgentSession& session, const Job& job, bool dry_run) {
  if (!session.failures.empty()) return {};
  const ShapeOrders orders{job, session.ready, 0};
  auto answers = session.ask([&](Node node) {
    auto order = orders.at(0ms, node);
    order.verb = dry_run ? ShapeVerb::plan : ShapeVerb::apply;
    order.lasting = true;
    return order;
  });
  if (!session.failures.empty()) return {};
  return dry_run ? answers : ask_all(session, ShapeVerb::keep);
}

SweepPoint measure(const std::string& directory, std::uint64_t rate, int status, bool& is_over) {
  JobModel model{read_manifest(directory)};
  read_records(directory, model.manifest, [&](const Record& record) { model.add(record); });
  is_over = !model.run.launched || (model.run.stopping && model.run.stopping->event.signal != 0);
  Millis time{};
  for (const auto& [rank, end] : model.run.ends) time = std::max(time, end.time - launch_time(model.run));
  return {.bits_per_second = rate, .seconds = seconds_of(time), .exit_status = status, .run = directory};
}

}  // namespace

int shape_command(const RunArguments& arguments) {
  const auto job = plan_session(arguments);
  AgentSession session{job};
  const auto answers = arguments.verb == Verb::shape_apply
                           ? apply(session, job, arguments.dry_run)
                           : ask_all(session, arguments.verb == Verb::shape_show ? ShapeVerb::show : ShapeVerb::clear);
  std::vector<HostLimits> hosts;
  hosts.reserve(answers.size());
  for (const auto& [node, answer] : answers)
    hosts.push_back({job.manifest.nodes[node].name(), answer.in_force, answer.removed, answer.commands});
  if (!hosts.empty()) print_result(arguments.format == Format::json ? json_limits(hosts) : text_limits(hosts));
  for (const auto& [node, failure] : session.failures)
    print_error(Error{strf("{}: {}", job.manifest.nodes[node].name(), failure.what), failure.hint});
  if (hosts.empty() && arguments.verb == Verb::shape_apply) print_message("no node keeps a limit from this command");
  return session.failures.empty() ? 0 : kExitNoResult;
}

int sweep_command(const RunArguments& arguments) {
  const auto arguments_for = [&](std::uint64_t rate) {
    auto one = arguments;
    if (rate != 0) one.shapes.insert(one.shapes.begin(), {.limit = {.bits_per_second = rate}});
    return one;
  };
  // Whatever is wrong with any of the runs is said before the first.
  for (const auto rate : arguments.rates) plan_job(arguments_for(rate));
  const auto folder = plan_job(arguments).shown_directory + (arguments.out.empty() ? "-sweep" : "");
  if (file_exists(folder + "/sweep.csv"))
    throw Error{folder + " already holds a sweep", "choose another --out, or remove it"};

  std::vector<SweepPoint> points;
  bool is_over = false;
  for (auto rate = arguments.rates.begin(); rate != arguments.rates.end() && !is_over; ++rate) {
    auto one = arguments_for(*rate);
    one.out = strf("{}/{}-{}", folder, points.size() + 1, format_rate(*rate));
    const int status = run_command(one);
    points.push_back(measure(one.out, *rate, status, is_over));
    replace_file(folder + "/sweep.csv", csv_sweep(points));
    replace_file(folder + "/sweep.svg", svg_sweep(points));
  }
  print_result(arguments.format == Format::json ? json_sweep(points) : text_sweep(points));
  print_message(strf("the table is in {0}/sweep.csv, and the plot in {0}/sweep.svg", folder));
  return is_over ? kExitNoResult : 0;
}

}  // namespace rankwatch
