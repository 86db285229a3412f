#include "launcher/cli/look_commands.h"

#include <unistd.h>

#include <thread>

#include "common/base/environment.h"
#include "common/base/strf.h"
#include "common/records/run_directory.h"
#include "common/records/stored_log.h"
#include "diagnostics/reports/json_report.h"
#include "diagnostics/reports/text_report.h"
#include "launcher/cli/clear_up.h"
#include "launcher/cli/latest_run.h"
#include "launcher/cli/printing.h"
#include "launcher/cli/tagged_lines.h"
#include "launcher/coordinator/control.h"
#include "launcher/coordinator/status_request.h"
#include "launcher/postmortem/postmortem_commands.h"
#include "launcher/postmortem/run_bundle.h"

namespace rankwatch {
namespace {

constexpr Millis kTimeout = 40s;
constexpr Millis kFollowInterval = 100ms;
constexpr auto kBehindText = "the disk is full or does not answer, so the run directory lacks the latest evidence";

class RunView {
 public:
  explicit RunView(const LookArguments& arguments)
      : arguments_{arguments},
        opened_{open_run(arguments.run.empty() ? latest_run() : arguments.run)},
        directory_{*opened_},
        manifest_{read_manifest(directory_)} {}

  void report() const {
    sync();
    report_command(directory_, arguments_);
  }

  void status() const {
    const StatusRequest request{std::string{name_of(arguments_.format)}, directory_};
    while (true) {
      auto text = ask_for_status(request, kTimeout);
      const bool is_live = text || sync();
      bool is_interrupted = false;
      if (!text) {
        const auto model = read();
        text = status_of(model, request, is_live);
        is_interrupted = !is_live && !model.run.ended;
      }
      if (arguments_.watch && ::isatty(STDOUT_FILENO) != 0) print_result("\x1b[H\x1b[2J");
      print_result(*text);
      if (is_interrupted) print_message(out_of_reach().what());
      if (!arguments_.watch || !is_live) return;
      std::this_thread::sleep_for(2s);
    }
  }

  void stop() const {
    if (!ask_coordinator(directory_, arguments_.now ? "kill" : "stop", manifest_.policy.grace + kTimeout)) {
      if (read().run.ended) {
        print_message("the run had already ended");
      } else if (!clear_up_after(directory_, arguments_.now ? 0ms : manifest_.policy.grace)) {
        throw out_of_reach();
      }
    }
    status();
  }

  void stacks() const {
    const auto answer = ask_coordinator(directory_, "stacks", kTimeout).value_or("");
    if (answer == kDiskIsBehind) throw Error{kBehindText, "`rankwatch status` does not need the disk"};
    const int number = parse_number<int>(answer).value_or(0);
    auto model = read();
    if (number == 0) add_last_polls(model);
    const auto* snapshot = number != 0 ? model.snapshots.find(number) : model.snapshots.last();
    if (snapshot == nullptr) throw Error{"no rank of this run is running, and it saved no stacks"};
    chosen_ranks(model);
    if (number == 0) print_message("the ranks are not running; these are the last stacks that were saved");
    print_result((is_json() ? json_stacks : text_stacks)(model, *snapshot, arguments_.ranks));
  }

  void logs() {
    if (arguments_.follow && is_json()) throw Error{"--follow prints text only"};
    bool is_live = sync();
    // Until the launch it is not known which ranks there are.
    for (; arguments_.follow && is_live && !read().run.launched; is_live = sync())
      std::this_thread::sleep_for(kFollowInterval);
    const auto model = read();
    const auto ranks = chosen_ranks(model);
    if (is_json()) {
      std::vector<RankLog> logs;
      for (const Rank rank : ranks)
        logs.push_back(
            {rank, StoredLog{path_of(rank, Stream::output)}.text(), StoredLog{path_of(rank, Stream::errors)}.text()});
      print_result(json_logs(model, logs));
      return;
    }
    for (auto attempts = manifest_.attempts.size(); arguments_.follow && is_live; is_live = sync()) {
      // A restart moves the logs away.
      for (const auto now = read_manifest(directory_).attempts.size(); attempts < now; offsets_.clear())
        print_new_output(model, ranks, true, strf("attempts/{}/", ++attempts));
      print_new_output(model, ranks, false);
      std::this_thread::sleep_for(kFollowInterval);
    }
    print_new_output(model, ranks, true);
  }

 private:
  [[nodiscard]] bool is_json() const { return arguments_.format == Format::json; }
  [[nodiscard]] std::string path_of(Rank rank, Stream stream) const {
    return directory_ + "/" + log_file(rank, stream);
  }

  // Whether the run is live.
  bool sync() const {  // NOLINT(modernize-use-nodiscard)
    const auto answer = ask_coordinator(directory_, "sync", kTimeout);
    if (answer == kDiskIsBehind && !std::exchange(has_warned_, true)) print_message(strf("warning: {}", kBehindText));
    return answer.has_value();
  }

  [[nodiscard]] JobModel read() const {
    JobModel model{read_manifest(directory_)};  // a restart changes it
    read_records(directory_, model.manifest, [&](const Record& record) { model.add(record); });
    return model;
  }

  // Slurm signals the ranks itself, so a job that it has ended has no snapshot of its standstill. The last polls make
  // one.
  void add_last_polls(JobModel& model) const {
    const auto since = model.timelines.last_moved();
    const auto* last = model.snapshots.last();
    if (last != nullptr && last->time >= since && (!model.run.evicted || last->asked.occasion != Occasion::failure))
      return;
    std::map<Rank, RankStacks> polled;
    read_records(directory_, model.manifest, [&](const Record& record) {
      const auto* poll = std::get_if<StackPoll>(&record.event);
      if (poll == nullptr || record.time <= since || record.time > model.run.now) return;
      for_each_rank(poll->stacks, [&](const RankStacks& rank) {
        if (!rank.processes.empty()) polled[rank.rank] = rank;
      });
    });
    if (polled.empty()) return;
    const int number = model.snapshots.all().empty() ? 1 : model.snapshots.all().rbegin()->first + 1;
    model.add({.time = model.run.now, .event = SnapshotAsked{.snapshot = number}});
    for (const auto& [rank, stacks] : polled)
      model.add({model.run.now, model.layout.node_of(rank), Stacks{number, {stacks}}});
  }

  [[nodiscard]] Error out_of_reach() const {
    if (manifest_.launcher_host == own_host_name())
      return Error{"the run's record breaks off: its coordinator was killed, or this is a copy"};
    return Error{
        strf("the run was started on {}; if it is still running, it answers only there", manifest_.launcher_host)};
  }

  RankSet chosen_ranks(const JobModel& model) const {  // NOLINT(modernize-use-nodiscard): it also checks them
    if (!arguments_.ranks.empty() && *arguments_.ranks.rbegin() >= model.layout.world_size()) {
      throw Error{strf("there is no rank {}: the run has {}", *arguments_.ranks.rbegin(),
                       counted(model.layout.world_size(), "rank"))};
    }
    auto ranks = arguments_.ranks;
    for (Rank rank = 0; arguments_.ranks.empty() && rank < model.layout.world_size(); ++rank) ranks.insert(rank);
    return ranks;
  }

  void print_new_output(const JobModel& model, const RankSet& ranks, bool is_last, const std::string& folder = {}) {
    for (const Rank rank : ranks) {
      for (const auto stream : {Stream::output, Stream::errors}) {
        const StoredLog log{directory_ + "/" + folder + log_file(rank, stream)};
        for (bool more = true; more;) {
          const auto bytes = log.read(offsets_[{rank, stream}]);
          more = !bytes.empty();
          std::string tagged;
          const bool is_raw = arguments_.ranks.size() == 1;
          if (!is_raw && (more || is_last))
            lines_[stream].add(tagged, rank, model.layout.host_of(model.layout.node_of(rank)), bytes, monotonic_now());
          print_result(is_raw ? bytes : tagged);
        }
      }
    }
  }

  const LookArguments& arguments_;
  std::shared_ptr<const std::string> opened_;
  std::string directory_;
  Manifest manifest_;
  std::map<std::pair<Rank, Stream>, std::uint64_t> offsets_;
  std::map<Stream, TaggedLines> lines_;
  mutable bool has_warned_ = false;
};

}  // namespace

void look_command(const LookArguments& arguments) {
  if (arguments.command == LookArguments::Command::explain) return explain_command(arguments);
  if (arguments.command == LookArguments::Command::compare) return compare_command(arguments);
  RunView run{arguments};
  switch (arguments.command) {
    case LookArguments::Command::status:
      return run.status();
    case LookArguments::Command::stacks:
      return run.stacks();
    case LookArguments::Command::logs:
      return run.logs();
    case LookArguments::Command::stop:
      return run.stop();
    default:
      return run.report();
  }
}

}  // namespace rankwatch
