#include "launcher/dialects/front_ends.h"

#include <algorithm>
#include <cstdint>

#include "common/base/error.h"
#include "common/base/strf.h"
#include "launcher/dialects/spelling.h"
#include "launcher/dialects/srun_line.h"

namespace rankwatch {
namespace {

using Word = Strings::const_iterator;

// Slurm numbers the batch script and the shell of salloc from here on.
constexpr std::uint32_t kFirstSpecialStep = 0xfffffff0;

// Our commands, and likely guesses at them. Some are programs too, but nobody means to watch /bin/kill.
constexpr std::string_view kCommandWords =
    "agent attach check compare explain install logs nodes profile report resume run runs selftest set shape stacks "
    "status stop watch cancel cmp diff help info kill last list log ls ps show stack start stat tail test top wait";

bool is_meant_as_command(const std::string& word) {
  const auto words = split(kCommandWords, " ");
  return std::count(words.begin(), words.end(), word) > 0;
}

// These have none of our options themselves, so ours may also follow their name.
bool is_known_front_end(std::string_view name) {
  return is_one_of(name, {"accelerate", "axolotl", "ft_launcher", "horovodrun", "llamafactory-cli", "ray", "srun",
                          "torchrun_jsc", "uv"});
}

std::string name_of_option(const std::string& word) {
  return word.substr(0, word.starts_with("--") ? word.find('=') : 2);
}

// Moves past an option and its values, and returns them. Empty if a value is missing.
Strings take_option(Word& word, Word end, int values) {
  const bool has_value = name_of_option(*word).size() < word->size();
  const int count = has_value ? 1 : 1 + values;
  if (end - word < count) return {};
  word += count;
  return {word - count, word};
}

void append(Strings& words, const Strings& more) { words.insert(words.end(), more.begin(), more.end()); }

// Those of our options that can go with a replacement.
class WatchOptions {
 public:
  explicit WatchOptions(const Invocation& invocation) : invocation_{invocation} {}

  // Takes the next option if it is one of them. With `is_shared_only`, those that `run` lacks are left, since srun
  // and torchrun have --nodes and --node-rank of their own.
  bool take(Word& word, Word end, bool is_shared_only) {
    if (word == end || !word->starts_with("--")) return false;
    const auto name = name_of_option(*word);
    const bool is_for_printing = is_one_of(name, {"--dry-run", "--format"});
    const auto values = (is_for_printing ? invocation_.values_of_run : invocation_.values_of_watch)(name);
    if (!values || (is_shared_only && name != "--slurm-comment" && !invocation_.values_of_run(name))) return false;
    const auto taken = take_option(word, end, *values);
    if (taken.empty()) return false;
    append(all_, taken);
    if (!is_for_printing) append(passed_on_, taken);
    dry_run_ |= name == "--dry-run";
    if (name == "--format") as_json_ = taken.back().ends_with("json");
    return true;
  }

  void take_all(Word& word, Word end, bool is_shared_only) {
    while (take(word, end, is_shared_only)) {
    }
  }

  [[nodiscard]] const Strings& all() const { return all_; }
  [[nodiscard]] bool is_dry_run() const { return dry_run_; }
  [[nodiscard]] Replacement around(const Strings& command) const;

 private:
  const Invocation& invocation_;
  Strings all_;
  Strings passed_on_;
  bool dry_run_ = false;
  bool as_json_ = false;
};

// Where the ranks' command begins in horovodrun's line.
Word command_of_horovodrun(const Strings& line) {
  auto word = line.begin() + 1;
  while (word != line.end() && word->starts_with('-')) {
    const auto& option = *word++;
    const bool is_alone =
        starts_with_any(option, {"--no-", "--hierarchical-", "--log-with", "--log-hide", "--prefix-", "-prefix-"}) ||
        is_one_of(option, {"--", "--autotune", "-cb", "--check-build", "--disable-cache", "--gloo", "-h", "--help",
                           "--jsrun", "--mpi", "--mpi-threads-disable", "--stall-check", "--tcp",
                           "--timeline-mark-cycles", "-v", "--verbose", "--version"});
    const bool has_value = option.starts_with("--") ? contains(option, "=")
                                                    : option.size() > 2 && !is_one_of(option, {"-np", "-hostfile"});
    const int values = is_alone || has_value ? 0 : option == "--blacklist-cooldown-range" ? 2 : 1;
    word += std::min<std::ptrdiff_t>(values, line.end() - word);
  }
  return word;
}

// Why `watch` in front of this command cannot see the job's ranks; empty if it can.
std::string why_ranks_are_elsewhere(const Strings& command) {
  const auto name = base_name(command.front());
  if (name == "ray" && std::count(command.begin(), command.end(), "--block") == 0)
    return "Ray's workers descend from each node's `ray start`, so they are watched only where that is run as "
           "`rankwatch ray start --block ...`";
  if (is_one_of(name, {"aprun", "blaunch", "flux", "ibrun", "jsrun", "lrun", "pbsdsh", "ssh", "pdsh"}))
    return strf("{0} has its tasks started elsewhere; to watch them, write `{0} OPTIONS rankwatch watch -- COMMAND`",
                name);
  if (is_one_of(name, {"sbatch", "qsub", "bsub", "docker", "kubectl"}))
    return strf("{} has its job started elsewhere; to watch the job, put rankwatch into the job's own command", name);
  return {};
}

Replacement WatchOptions::around(const Strings& command) const {
  Replacement replacement{.command = command, .dry_run = dry_run_, .as_json = as_json_};
  Strings watch{invocation_.program, "watch"};
  append(watch, passed_on_);
  watch.emplace_back("--");
  const auto name = base_name(command.front());
  if (name == "srun") {
    auto srun = watch_tasks(command, watch, invocation_.environment);
    if (!srun.problem.empty()) replacement.notes.push_back("the job runs unwatched: " + srun.problem);
    replacement.passes_secret = srun.command != command;
    replacement.command = std::move(srun.command);
    return replacement;
  }
  const auto start = name == "horovodrun" ? command_of_horovodrun(command) : command.begin();
  if (start != command.end() && base_name(*start) != "rankwatch")
    replacement.command.insert(replacement.command.begin() + (start - command.begin()), watch.begin(), watch.end());
  if (const auto why = why_ranks_are_elsewhere(command); !why.empty()) replacement.notes.push_back(why);
  return replacement;
}

bool starts_ranks_elsewhere(const Strings& command) {
  return !command.empty() && is_one_of(base_name(command.front()), {"srun", "horovodrun"});
}

bool is_installed(const std::string& program, const Invocation& invocation) {
  return !find_program(program, variable_of(invocation.environment, "PATH")).empty();
}

Strings after_dashes(Word word, Word end) { return {word + (word != end && *word == "--" ? 1 : 0), end}; }

std::optional<Replacement> replacement_for_watch(const Strings& words, const Invocation& invocation) {
  WatchOptions options{invocation};
  auto word = words.begin() + 1;
  options.take_all(word, words.end(), false);
  const auto command = after_dashes(word, words.end());
  if (command.empty() || command.front().starts_with('-')) return std::nullopt;
  if (!starts_ranks_elsewhere(command) && !options.is_dry_run()) return std::nullopt;
  return options.around(command);
}

// The options of a `run` that `watch` lacks.
struct OtherOptions {
  Strings words;
  bool has_only_ours = false;  // one that srun lacks, or has with another meaning
  std::string only_sruns;
  bool names_hosts = false;

  // False if the option is neither `run`'s nor srun's.
  bool take(Word& word, Word end, const Invocation& invocation) {
    const auto name = name_of_option(*word);
    const auto ours = invocation.values_of_run(name);
    const auto values = ours ? ours : values_of_srun(*word);
    const auto taken = values ? take_option(word, end, *values) : Strings{};
    append(words, taken);
    if (!ours) only_sruns = name;
    has_only_ours |= ours && !is_one_of(name, {"-N", "--chdir", "--mpi"});
    names_hosts |= is_one_of(name, {"-H", "--hosts", "--hostfile", "--job"});
    return !taken.empty();
  }
};

std::optional<Replacement> replacement_for_run(const Strings& words, const Invocation& invocation) {
  WatchOptions options{invocation};
  OtherOptions others;
  auto word = words.begin() + 1;
  while (word != words.end() && word->starts_with('-') && *word != "--") {
    if (is_one_of(*word, {"-h", "--help"})) return std::nullopt;
    if (!options.take(word, words.end(), true) && !others.take(word, words.end(), invocation)) return std::nullopt;
  }
  auto command = after_dashes(word, words.end());
  if (command.empty()) return std::nullopt;
  const auto& environment = invocation.environment;
  std::string note;
  if (!others.only_sruns.empty()) {
    if (others.has_only_ours || !environment.contains("SLURM_JOB_ID") || tasks_around(environment) > 1 ||
        starts_ranks_elsewhere(command))
      return std::nullopt;
    command.insert(command.begin(), others.words.begin(), others.words.end());
    command.insert(command.begin(), "srun");
    note = strf("{} is an option of srun, so this is taken as `rankwatch srun`: -N counts nodes, and RANK is not set",
                others.only_sruns);
  } else if (starts_ranks_elsewhere(command)) {
    const auto name = base_name(command.front());
    if (!others.words.empty() && others.words != Strings{"-H", "localhost"})
      throw Error{strf("{} starts the ranks itself, so `run` cannot honour {}", name, printable(others.words.front())),
                  strf("leave that option out, or leave {} out and let `run` start the ranks", name)};
  } else if (const int tasks = tasks_around(environment); tasks > 1 && !others.names_hosts) {
    if (!others.words.empty())
      throw Error{strf("this command is one of {} tasks, and with {} each of them would start the whole job", tasks,
                       printable(others.words.front())),
                  "start `rankwatch run` once, with no launcher in front, or use `rankwatch watch -- COMMAND` here"};
    if (variable_of(environment, "SLURM_PROCID") == "0")
      note = strf("this command is one of {} tasks, so each watches its own process, as `rankwatch watch` does", tasks);
  } else {
    return std::nullopt;
  }
  auto replacement = options.around(command);
  if (!note.empty()) replacement.notes.push_back(note);
  return replacement;
}

std::optional<Replacement> replacement_for_program(const Strings& words, const Invocation& invocation) {
  WatchOptions options{invocation};
  auto word = words.begin();
  options.take_all(word, words.end(), false);
  const bool has_dashes = word != words.end() && *word == "--";
  auto command = after_dashes(word, words.end());
  if (command.empty() || command.front().starts_with('-')) return std::nullopt;
  if (const auto spelling = spelling_of(command)) {
    if (command.size() == words.size()) return std::nullopt;
    // The spellings read our options among their own.
    command.insert(command.begin() + std::ssize(spelling->head), options.all().begin(), options.all().end());
    command.insert(command.begin(), invocation.program);
    return Replacement{.command = command};
  }
  const std::string name{base_name(command.front())};
  if (!has_dashes && is_meant_as_command(command.front())) return std::nullopt;
  // A missing front end or path is a command that is not found. Any other missing word is a mistyped command of ours.
  if (!is_known_front_end(name) && !contains(command.front(), "/") && !is_installed(command.front(), invocation))
    return std::nullopt;
  if (is_known_front_end(name)) {
    const auto first =
        command.cbegin() + (name == "accelerate" && command.size() > 1 && command[1] == "launch" ? 2 : 1);
    auto last = first;
    // Several front ends have a --verbose of their own.
    while (last != command.cend() && *last != "--verbose" && options.take(last, command.cend(), true)) {
    }
    command.erase(first, last);
  }
  return options.around(command);
}

}  // namespace

std::optional<Replacement> replacement_for(const Strings& words, const Invocation& invocation) {
  if (words.empty()) return std::nullopt;
  if (words.front() == "watch") return replacement_for_watch(words, invocation);
  return (words.front() == "run" ? replacement_for_run : replacement_for_program)(words, invocation);
}

std::optional<Replacement> replacement_for(const Strings& ours, const Strings& command, const Invocation& invocation) {
  WatchOptions options{invocation};
  auto word = ours.begin();
  options.take_all(word, ours.end(), true);
  if (word != ours.end() || !is_installed(command.front(), invocation)) return std::nullopt;
  return options.around(command);
}

int tasks_around(const Environment& environment) {
  // `srun --pty bash` makes a step of many tasks too, but only the first has the user's shell.
  if (environment.contains("SLURM_PTY_PORT")) return 1;
  const auto number = [&](const char* name) { return parse_number<int>(variable_of(environment, name)).value_or(1); };
  const auto step = parse_number<std::uint32_t>(variable_of(environment, "SLURM_STEP_ID"));
  return std::max({step && *step < kFirstSpecialStep ? number("SLURM_STEP_NUM_TASKS") : 1,
                   number("OMPI_COMM_WORLD_SIZE"), number("PMI_SIZE")});
}

}  // namespace rankwatch
