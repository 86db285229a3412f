#include "launcher/selftest/selftest.h"

#include <fcntl.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <ctime>
#include <thread>

#include "common/base/exit_status.h"
#include "common/base/json.h"
#include "common/base/spawn.h"
#include "common/base/strf.h"
#include "common/records/run_directory.h"
#include "diagnostics/verdict/diagnose.h"
#include "launcher/cli/plan.h"
#include "launcher/cli/printing.h"
#include "launcher/postmortem/run_bundle.h"
#include "launcher/selftest/selftest_result.h"

namespace rankwatch {

extern const char* const kSelftestJobs;

namespace {

constexpr Millis kLongestJob = 2min;
constexpr int kNotProvoked = 77;  // as in jobs.py
constexpr auto kPrintedFile = "/printed.txt";

enum class Where { anywhere, gpu, cpu };

struct KnownCase {
  const char* name;
  Where where;
  Cause cause;  // of rank 1, unless it is `none`
  const char* function = "";
  bool waits_while_busy = false;
};

// The cases for a CPU alone keep the test under five minutes on a GPU.
constexpr std::array<KnownCase, 15> kKnownCases{{
    {"healthy", Where::anywhere, Cause::none},
    {"checkpoint", Where::anywhere, Cause::none},
    {"long-kernel", Where::gpu, Cause::none},
    {"graph-replay", Where::gpu, Cause::none},
    {"stuck-rank", Where::anywhere, Cause::hang, "wait_for_data"},
    {"endless-loop", Where::cpu, Cause::hang, "loop_for_ever", true},
    {"endless-kernel", Where::gpu, Cause::hang, "", true},
    {"mismatch", Where::anywhere, Cause::collective_mismatch, "call_wrong_collective"},
    {"illegal-address", Where::gpu, Cause::cuda_error},
    {"out-of-memory", Where::gpu, Cause::gpu_oom, "allocate_too_much"},
    {"exception", Where::anywhere, Cause::exception, "raise_error"},
    {"crash", Where::cpu, Cause::crash, "read_null_pointer"},
    {"killed", Where::cpu, Cause::killed},
    {"early-exit", Where::cpu, Cause::early_exit},
    {"slow-rank", Where::anywhere, Cause::straggler, "decode_slowly"},
}};

// What any of the runs has shown to work.
struct Sources {
  void add(const Record& record) {
    const auto& event = record.event;
    if (const auto* answer = std::get_if<RasAnswer>(&event)) ras |= !answer->reply.empty();
    if (const auto* health = std::get_if<Health>(&event)) nvml |= !health->from_tool && !health->state.gpus.empty();
    if (const auto* calls = std::get_if<LastCalls>(&event)) {
      for (const auto& one : calls->communicators) {
        plugin |= one.launched > 0;
        kernel_events |= one.begun > 0;
      }
    }
    const auto* taken = std::get_if<Stacks>(&event);
    if (taken == nullptr) return;
    for (const auto& rank : taken->ranks) {
      recorder |= !rank.collectives.empty();
      for (const auto& process : rank.processes)
        stacks |= !process.threads.empty() && !process.threads[0].python.empty() && !process.threads[0].native.empty();
    }
  }

  [[nodiscard]] std::vector<EvidenceSource> listed(bool has_gpu) const {
    const auto or_no_gpu = [&](const char* loss) { return has_gpu ? loss : "it needs a GPU"; };
    return {
        {"stacks", stacks, "no verdict names a line"},
        {"flight recorder", recorder, "a mismatch on a GPU does not get its line"},
        {"NCCL plugin", plugin, or_no_gpu("hangs on GPUs are reported late, or without their rank")},
        {"NCCL kernel events", kernel_events,
         or_no_gpu("they need NCCL 2.31. The cases of kernels ran with TORCH_NCCL_ENABLE_TIMING=1, as your jobs can")},
        {"RAS", ras, or_no_gpu("NCCL gives no second view of a hang")},
        {"NVML", nvml, or_no_gpu("faults of GPUs are seen late or not at all")}};
  }

  bool stacks = false;
  bool recorder = false;
  bool plugin = false;
  bool kernel_events = false;
  bool ras = false;
  bool nvml = false;
};

std::string describe_outcome(Cause cause, const RankSet& ranks, const std::string& function) {
  return strf("{}{}{}", name_of(cause), ranks.empty() ? "" : ", " + name_ranks(ranks),
              function.empty() ? "" : ", in " + function);
}

Strings options_for_hosts(const RunArguments& arguments) {
  Strings words;
  const auto add = [&](const char* option, const Strings& values) {
    for (const auto& value : values) words.insert(words.end(), {option, value});
  };
  add("-H", arguments.host_lists);
  add("-x", arguments.variables);
  add("-o", arguments.ssh.settings);
  add("--daemon-port", {std::to_string(arguments.daemon_port)});
  if (arguments.host_file) add("--hostfile", {*arguments.host_file});
  if (arguments.via) add("--via", {std::string{names_of(Via{}).at(static_cast<std::size_t>(*arguments.via))}});
  if (!arguments.ssh.config_file.empty()) add("--ssh-config", {arguments.ssh.config_file});
  return words;
}

std::string make_folder(std::string folder) {
  if (folder.empty()) folder = strf("rankwatch-runs/selftest-{}", std::time(nullptr));
  if (!list_directory(folder).empty()) throw Error{folder + " is not empty", "name a new directory with --out"};
  if (!make_directories(folder, 0700)) throw os_error("cannot make " + folder);
  return folder;
}

class Selftest {
 public:
  explicit Selftest(const RunArguments& arguments) : arguments_{arguments} {
    result_.hosts = static_cast<int>(plan_session(arguments).manifest.nodes.size());
    folder_ = make_folder(arguments.out);
  }

  SelftestResult run() {
    survey();
    show(selftest_heading(result_));
    for (const auto& known : kKnownCases) {
      if (known.where == (result_.machine.gpus > 0 ? Where::cpu : Where::gpu)) continue;
      show(selftest_row(result_.cases.emplace_back(try_case(known))));
    }
    start("bare", "healthy", {"--no-preload", "-x", "TORCH_FR_BUFFER_SIZE=0"});
    result_.step_seconds = step_seconds_of("healthy");
    result_.bare_step_seconds = step_seconds_of("bare");
    result_.sources = sources_.listed(result_.machine.gpus > 0);
    result_.bundle = folder_ + "/selftest.tgz";
    replace_file(folder_ + "/result.json", json_selftest(result_));
    write_bundle_of_runs(folder_, result_.bundle);
    show(selftest_ending(result_));
    return result_;
  }

 private:
  void show(const std::string& text) const {
    if (arguments_.format == Format::text) print_result(text);
  }

  // Returns the run's exit status.
  int start(const std::string& name, const std::string& job, const Strings& options) const {
    const auto directory = strf("{}/{}", folder_, name);
    const auto printed =
        make_directories(directory, 0700) ? open_file(directory + kPrintedFile, O_WRONLY | O_CREAT) : UniqueFd{};
    if (!printed) throw os_error("cannot write to " + directory);
    Program program{.command = {read_link("/proc/self/exe"), "run", "--out", directory, "--chdir", "/", "--grace", "2s",
                                "--no-defaults", "-N", std::to_string(std::max(result_.ranks_per_host, 1))},
                    .environment = own_environment(),
                    .output = printed.get(),
                    .errors = printed.get()};
    // These runs are not the user's latest ones, and say nothing against their hosts.
    program.environment["XDG_STATE_HOME"] = absolute_path(folder_) + "/.state";
    const auto python = contains(arguments_.python, "/") ? absolute_path(arguments_.python) : arguments_.python;
    for (const auto& words : {options_for_hosts(arguments_), options, Strings{"--", python, "-c", kSelftestJobs, job}})
      program.command.insert(program.command.end(), words.begin(), words.end());
    const pid_t child = spawn(program);
    int status = 0;
    for (auto deadline = monotonic_now() + kLongestJob; ::waitpid(child, &status, WNOHANG) == 0;) {
      if (monotonic_now() > deadline) {
        ::kill(child, SIGTERM);
        deadline += kLongestJob;
      }
      std::this_thread::sleep_for(20ms);
    }
    return ExitStatus::from_wait_status(status).shell_status();
  }

  [[nodiscard]] std::string last_output_of(const std::string& name) const {
    const auto lines =
        split(read_file(strf("{}/{}/{}", folder_, name, log_file(0, Stream::output))).value_or(""), "\n");
    return lines.empty() ? "" : lines.back();
  }

  [[nodiscard]] std::optional<double> step_seconds_of(const std::string& name) const {
    const double seconds = std::strtod(last_output_of(name).c_str(), nullptr);
    return seconds > 0 ? std::optional{seconds} : std::nullopt;
  }

  Verdict verdict_of(const std::string& name) {
    const auto directory = strf("{}/{}", folder_, name);
    JobModel model{read_manifest(directory)};
    read_records(directory, model.manifest, [&](const Record& record) {
      model.add(record);
      sources_.add(record);
    });
    return diagnose(model);
  }

  void survey() {
    if (start("survey", "survey", {}) != 0) {
      throw Error{strf("{} cannot run a PyTorch job: {}", arguments_.python, verdict_of("survey").summary),
                  "name the Python of your jobs with --python"};
    }
    result_.machine = json::from_text<SelftestMachine>(last_output_of("survey"));
    // It takes three ranks to tell which side of a mismatch is wrong.
    result_.ranks_per_host = result_.hosts > 1 ? 2 : std::clamp(result_.machine.gpus, 3, 4);
  }

  SelftestCase try_case(const KnownCase& known) {
    const bool is_healthy = known.cause == Cause::none;
    SelftestCase one{.name = known.name,
                     .expected = describe_outcome(known.cause, is_healthy ? RankSet{} : RankSet{1}, known.function)};
    const bool lacks_events = result_.machine.gpus > 0 && !sources_.kernel_events;
    if (known.cause == Cause::straggler && lacks_events && result_.machine.gpus < result_.ranks_per_host) {
      one.summary = "it needs NCCL 2.31, or a GPU for each rank";
      return one;
    }
    Strings options{
        "--hang-timeout", "4s", "--on-hang", "kill", "--busy-timeout", known.waits_while_busy ? "10s" : "1m"};
    if (lacks_events && one.name.ends_with("-kernel"))
      options.insert(options.end(), {"-x", "TORCH_NCCL_ENABLE_TIMING=1"});
    const auto started = monotonic_now();
    const int status = start(one.name, one.name, options);
    one.length = monotonic_now() - started;
    if (status == kNotProvoked) {
      one.summary = "the GPU did not take the fault";
      return one;
    }
    const auto verdict = verdict_of(one.name);
    const bool shows_function = verdict.location && (*known.function != '\0' || verdict.cause != known.cause);
    one.found = describe_outcome(verdict.cause, verdict.ranks, shows_function ? verdict.location->function : "");
    one.summary = verdict.summary;
    const bool is_right = one.found == one.expected && (!is_healthy || status == 0);
    one.result = is_right ? SelftestCase::Result::right : SelftestCase::Result::wrong;
    return one;
  }

  const RunArguments& arguments_;
  std::string folder_;
  Sources sources_;
  SelftestResult result_;
};

}  // namespace

int selftest_command(const RunArguments& arguments) {
  const auto result = Selftest{arguments}.run();
  if (arguments.format == Format::json) print_result(json_selftest(result));
  return result.count(SelftestCase::Result::wrong) > 0 ? 1 : 0;
}

}  // namespace rankwatch
