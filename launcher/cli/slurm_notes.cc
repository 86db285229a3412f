#include "launcher/cli/slurm_notes.h"

#include <algorithm>

#include "common/base/files.h"
#include "common/base/strf.h"
#include "launcher/dialects/front_ends.h"

namespace rankwatch {
namespace {

// In one of its words, or in a shell script that one of them names.
bool calls_srun(const Strings& command) {
  constexpr std::size_t kLargestScript = 1 << 16;
  const auto has_call = [](const std::string& text) {
    const auto lines = split(text, "\n");
    return std::any_of(lines.begin(), lines.end(), [](const std::string& line) {
      const auto words = split(line.substr(0, line.find('#')), " \t;&|(`");
      return std::count(words.begin(), words.end(), "srun") > 0;
    });
  };
  return std::any_of(command.begin(), command.end(), [&](const std::string& word) {
    return has_call(word) || (word.ends_with(".sh") && has_call(read_file(word, kLargestScript).value_or("")));
  });
}

}  // namespace

Strings differences_from_srun(const Job& job, const RunArguments& arguments, const Environment& environment) {
  Strings notes;
  if (arguments.verb != Verb::run) return notes;
  const auto nodes = std::ssize(job.manifest.nodes);
  if (const int tasks = tasks_around(environment); tasks > 1 && nodes > 1 && !arguments.meeting)
    notes.push_back(strf("this command is one of {} tasks, and each that runs it starts a whole job", tasks));
  if (job.via != Via::srun) return notes;
  if (calls_srun(job.manifest.command))
    notes.emplace_back(
        "the command seems to call srun, which every rank would do; run it by itself, with `rankwatch srun` in it");
  if (job.dialect != Dialect::plain || arguments.job_file) return notes;
  if (const auto each = arguments.ranks_per_node; each && *each <= nodes && nodes > 1)
    notes.push_back(strf("-N {} is the number of ranks on each host, and not of nodes as for srun: there are {} ranks",
                         *each, *each * nodes));
  for (const std::string name : {"MASTER_ADDR", "MASTER_PORT"}) {
    if (environment.contains(name) && !job.variables.contains(name) && (name == "MASTER_ADDR" || job.master_port == 0))
      notes.push_back(strf("the exported {0} is replaced; -x {0} keeps it", name));
  }
  for (const std::string name : {"SLURM_GPU_BIND", "SLURM_GPUS_PER_TASK"}) {
    if (environment.contains(name))
      notes.push_back(
          strf("{} has no effect: each rank sees all of its node's GPUs, unless you use `rankwatch srun`", name));
  }
  notes.emplace_back(
      "ranks also get torchrun's variables, such as OMP_NUM_THREADS, so Lightning will not requeue on SIGUSR1; "
      "`rankwatch srun COMMAND` leaves the job as srun starts it, under `watch`");
  return notes;
}

}  // namespace rankwatch
