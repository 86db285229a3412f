#include "launcher/cli/look_commands.h"

#include <unistd.h>

#include <filesystem>
#include <thread>

#include "common/base/environment.h"
#include "common/base/json.h"
#include "common/base/strf.h"
#include "common/records/run_directory.h"
#include "common/records/stored_log.h"
#include "diagnostics/reports/json_report.h"
#include "diagnostics/reports/text_report.h"
#include "launcher/cli/clear_up.h"
#include "launcher/cli/latest_run.h"
#include "launcher/cli/printing.h"
#include "launcher/cli/resume_command.h"
#include "launcher/cli/run_history.h"
#include "launcher/cli/set_command.h"
#include "launcher/cli/tagged_lines.h"
#include "launcher/coordinator/control.h"
#include "launcher/coordinator/run_lock.h"
#include "launcher/coordinator/status_request.h"
#include "launcher/postmortem/postmortem_commands.h"
#include "launcher/postmortem/profile_command.h"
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

  void report() const { report_command(directory_, arguments_, sync() || host_of_coordinator(directory_)); }

  void status() const {
    const StatusRequest request{std::string{name_of(arguments_.format)}, directory_};
    while (true) {
      auto text = ask_for_status(request, kTimeout);
      const bool is_live = text || sync() || host_of_coordinator(directory_);
      if (!text) text = is_live ? status_of(read(), request, true) : stored_status(request);
      if (arguments_.watch && ::isatty(STDOUT_FILENO) != 0) print_result("\x1b[H\x1b[2J");
      print_result(*text);
      if (!is_live && !has_ended(directory_)) print_error(why_unanswered(directory_));
      if (!arguments_.watch || !is_live) return;
      std::this_thread::sleep_for(2s);
    }
  }

  void stop() const {
    if (manifest_.is_guest && !has_ended(directory_))
      throw Error{"`rankwatch watch` only watches this job, and cannot end it",
                  "end it where it was started, as with scancel, kubectl or Ctrl-C"};
    const auto grace = arguments_.now ? 0ms : manifest_.policy.grace;
    const auto ask_to_stop = [&] {
      return ask_coordinator(directory_, arguments_.now ? "kill" : "stop", manifest_.policy.grace + kTimeout);
    };
    bool is_stopped = ask_to_stop().has_value();
    if (!is_stopped && resume_to_stop(directory_)) {
      ask_to_stop();  // the job may have ended by itself meanwhile
      is_stopped = true;
    }
    if (!is_stopped && !has_ended(directory_)) {
      if (!clear_up_after(directory_, grace)) throw why_unanswered(directory_);
    } else if (manifest_.policy.keeps_running && has_lost_nodes()) {
      static_cast<void>(clear_up_after(directory_, grace));  // a node that was only cut off still has its ranks
    } else if (!is_stopped) {
      print_message("the run had already ended");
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
    const StackChoice choice{arguments_.ranks, arguments_.only_python, arguments_.only_main_threads,
                             arguments_.with_idle_threads};
    print_result((is_json() ? json_stacks : text_stacks)(model, *snapshot, choice));
  }

  void profile() const {
    sync();
    profile_command(directory_, arguments_.format);
  }

  void set() const { set_command(directory_, arguments_, kTimeout); }

  void logs() {
    if (arguments_.follow && is_json()) throw Error{"--follow prints text only"};
    const auto sync_logs = [this] { return sync("sync-logs"); };
    bool is_live = sync_logs();
    // Until the launch it is not known which ranks there are.
    for (; arguments_.follow && is_live && !read_layout().run.launched; is_live = sync_logs())
      std::this_thread::sleep_for(kFollowInterval);
    const auto model = read_layout();
    const auto ranks = chosen_ranks(model);
    if (is_json()) {
      std::vector<RankLog> logs;
      for (const Rank rank : ranks)
        logs.push_back(
            {rank, StoredLog{path_of(rank, Stream::output)}.text(), StoredLog{path_of(rank, Stream::errors)}.text()});
      print_result(json_logs(model, logs));
      return;
    }
    for (auto attempts = manifest_.attempts.size(); arguments_.follow && is_live; is_live = sync_logs()) {
      // A restart moves the logs away.
      for (const auto now = read_manifest(directory_).attempts.size(); attempts < now; offsets_.clear())
        print_new_output(model, ranks, true, strf("attempts/{}/", ++attempts));
      print_new_output(model, ranks, false);
      tell_of_new_verdict();
      std::this_thread::sleep_for(kFollowInterval);
    }
    print_new_output(model, ranks, true);
    if (arguments_.follow) tell_of_new_verdict();
  }

 private:
  [[nodiscard]] bool is_json() const { return arguments_.format == Format::json; }
  [[nodiscard]] std::string path_of(Rank rank, Stream stream) const {
    return directory_ + "/" + log_file(rank, stream);
  }

  // Whether the run is live.
  bool sync(const char* request = "sync") const {  // NOLINT(modernize-use-nodiscard)
    const auto answer = ask_coordinator(directory_, request, kTimeout);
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

  // The model has only the ranks and their hosts.
  [[nodiscard]] JobModel read_layout() const {
    JobModel model{read_manifest(directory_)};
    if (const auto launch = read_launch(directory_, model.manifest)) model.add(*launch);
    return model;
  }

  [[nodiscard]] std::string stored_status(const StatusRequest& request) const {
    const auto build = Bundle::installed_id();
    if (auto text = saved_status(request, build)) return std::move(*text);
    auto model = read();
    model.note_end_of_records();
    save_status(model, directory_, build);
    return status_of(model, request, false);
  }

  [[nodiscard]] bool has_lost_nodes() const {
    const auto model = read();
    return !model.run.lost_nodes.empty() || !model.run.silent_later.empty();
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

  // A hang would otherwise look like silence. The report may be large, so it is read only when it has been replaced.
  void tell_of_new_verdict() {
    const auto path = directory_ + "/" + kReportFile;
    std::error_code error;
    const auto written_at = std::filesystem::last_write_time(path, error);
    if (error || std::exchange(report_written_at_, written_at) == written_at) return;
    const auto report = json::parsed(read_file(path).value_or(""), false);
    if (!report.contains("verdict")) return;
    const auto cause = report["verdict"].value("class", "none");
    const auto line = cause == "none" ? "" : strf("{}: {}", cause, report["verdict"].value("summary", ""));
    if (std::exchange(told_verdict_, line) != line)
      print_message(line.empty() ? "the verdict is withdrawn" : line + "; `rankwatch report` says more");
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
  std::filesystem::file_time_type report_written_at_;
  std::string told_verdict_;
  mutable bool has_warned_ = false;
};

}  // namespace

void look_command(const LookArguments& arguments) {
  if (arguments.command == LookArguments::Command::explain) return explain_command(arguments);
  if (arguments.command == LookArguments::Command::compare) return compare_command(arguments);
  if (arguments.command == LookArguments::Command::runs) return print_result(list_runs(arguments.format));
  if (arguments.command == LookArguments::Command::nodes) return print_result(list_blamed_hosts(arguments.format));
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
    case LookArguments::Command::profile:
      return run.profile();
    case LookArguments::Command::set:
      return run.set();
    default:
      return run.report();
  }
}

}  // namespace rankwatch
