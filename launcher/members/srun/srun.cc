#include "launcher/members/srun/srun.h"

#include <algorithm>

#include "common/base/files.h"
#include "common/base/strf.h"
#include "launcher/output/debug_log.h"

namespace rankwatch {
namespace {

constexpr std::size_t kLongestLine = 4096;

Program srun_program(const Bootstrap& bootstrap, const Bundle& bundle) {
  const auto count = std::to_string(bootstrap.slurm_nodes.size());
  Program program{.command = {find_program("srun", own_variable("PATH")),
                              "--job-name=rankwatch",
                              "--nodes",
                              count,
                              "--ntasks",
                              count,
                              "--ntasks-per-node=1",
                              "--nodelist",
                              join(bootstrap.slurm_nodes, ","),
                              "--overlap",
                              "--cpu-bind=none",
                              "--mpi=none",
                              "--no-kill",
                              "--kill-on-bad-exit=0",
                              "--wait=0",
                              "--label",
                              "--input=all",
                              "--export=ALL",
                              "--chdir=/",
                              "/bin/sh",
                              "-c",
                              bundle.script(true)},
                  .environment = own_environment(),
                  .dies_with_us = !bootstrap.outlives};
  // An agent needs all of its node, not one task's share. It has no SSH connection to find us by.
  for (const auto* name : {"SLURM_CPUS_PER_TASK", "SRUN_CPUS_PER_TASK", "SLURM_TRES_PER_TASK", "SLURM_GPUS_PER_TASK",
                           "SLURM_GPU_BIND", "SLURM_TRES_BIND", "SLURM_NTASKS_PER_GPU", "SLURM_EXACT", "SLURM_HOSTFILE",
                           "SLURM_DISTRIBUTION", "SSH_CONNECTION"})
    program.environment.erase(name);
  return program;
}

}  // namespace

Srun::Srun(Starter& starter, Bootstrap bootstrap, Handlers handlers)
    : starter_{starter}, bootstrap_{std::move(bootstrap)}, handlers_{std::move(handlers)} {
  auto input = make_pipe();
  auto output = make_pipe();
  auto errors = make_pipe();
  auto program = srun_program(bootstrap_, starter.bundle);
  program.input = input.read_end.get();
  program.output = output.write_end.get();
  program.errors = errors.write_end.get();
  try {
    if (program.command.front().empty()) throw Error{"there is no srun in PATH", "use --via ssh"};
    debug("starting the agents with {}", shell_line({program.command.begin(), program.command.end() - 1}));
    starter.children.start(program, {});
  } catch (const Error& error) {
    next_step_ = starter.loop.after(0ms, [this, error] { end_all(error); });
    return;
  }
  input_.emplace(starter.loop, input.write_end.get());
  output_ = std::move(output.read_end);
  errors_ = std::move(errors.read_end);
  reading_output_ =
      read_stream(starter.loop, output_.get(), [this](std::string_view bytes) { hear(unfinished_output_, bytes); });
  reading_errors_ = read_stream(starter.loop, errors_.get(), [this](std::string_view bytes) {
    hear(unfinished_errors_, bytes);
    if (bytes.empty())
      end_all(Error{"srun ended: " + shortened(printable(join(last_words_, "; ")), 400),
                    "use --via ssh if srun cannot work here"});
  });
}

void Srun::end_all(const Error& error) {
  closed_ = true;
  for (Node node = 0; node < std::ssize(bootstrap_.slurm_nodes); ++node) handlers_.on_end(node, {error});
}

bool Srun::waits_for_others(Node node) const {
  const auto count = bootstrap_.slurm_nodes.size();
  const auto& ahead = asked_.size() < count ? asked_ : running_;
  return ahead.size() < count &&
         std::any_of(ahead.begin(), ahead.end(), [&](int task) { return nodes_.at(task) == node; });
}

// A task's lines begin with its number and a colon.
void Srun::hear(std::string& unfinished, std::string_view bytes) {
  unfinished += bytes;
  for (std::size_t end = 0; (end = unfinished.find('\n')) != std::string::npos;) {
    const auto line = unfinished.substr(0, end);
    unfinished.erase(0, end + 1);
    const auto task = parse_number<int>(trim(line.substr(0, line.find(':'))));
    const auto text = trim(std::string_view{line}.substr(task ? line.find(':') + 1 : 0));
    if (task && text.starts_with(kMarker)) {
      obey(*task, text.substr(kMarker.size()));
    } else if (contains(text, "*** STEP ") && contains(text, " CANCELLED AT ") && !contains(text, "NODE FAILURE")) {
      handlers_.on_eviction(printable(text.substr(text.find("***"))));
    } else if (!text.empty()) {
      if (last_words_.size() >= 3) last_words_.erase(last_words_.begin());
      last_words_.emplace_back(text);
    }
  }
  if (unfinished.size() > kLongestLine) unfinished.clear();
}

void Srun::obey(int task, std::string_view notice) {
  const auto& names = bootstrap_.slurm_nodes;
  if (notice.starts_with("node ")) {
    const auto name = std::find(names.begin(), names.end(), lower_case(notice.substr(5)));
    if (name != names.end()) nodes_[task] = static_cast<Node>(name - names.begin());
  }
  if (!nodes_.contains(task)) return;
  const auto end = [&](const Error& error, bool lost = false) { handlers_.on_end(nodes_[task], {error, lost}); };
  if (notice.starts_with(kSendNotice) || notice.starts_with("have ")) {
    if (!asked_.insert(task).second)
      return end(Error{"the agent could not be stored there", "free some room in its TMPDIR"});
    is_wanted_ |= notice.starts_with(kSendNotice);
    machines_.emplace(notice.substr(notice.find(' ') + 1));
    answer_if_all_asked();
  }
  if (notice == kRunningNotice && running_.insert(task).second && running_.size() == names.size())
    input_->write(encode(bootstrap_));
  if (notice == kTunnelNotice)
    end(Error{strf("it cannot reach port {} of this machine", bootstrap_.port),
              "start rankwatch from the batch script, or use --via ssh"});
  if (notice.starts_with(kFailedNotice)) end(Error{std::string{notice.substr(kFailedNotice.size())}});
  if (notice.starts_with(kRefusedNotice))
    handlers_.on_end(nodes_[task],
                     {.error = Error{std::string{notice.substr(kRefusedNotice.size())}}, .is_refused = true});
  if (notice.starts_with(kLostNotice)) end(Error{std::string{notice.substr(kLostNotice.size())}}, true);
}

void Srun::answer_if_all_asked() {
  if (asked_.size() < bootstrap_.slurm_nodes.size()) return;
  try {
    if (machines_.size() > 1)
      throw Error{"the nodes are of more than one architecture, and srun gives them all the same agent",
                  "use --via ssh"};
    input_->write(is_wanted_ ? strf("upload\n{}", starter_.bundle.content(*machines_.begin())) : "go\n");
  } catch (const Error& error) {
    end_all(error);
  }
}

}  // namespace rankwatch
