#include "agent/probes/proc/pid_namespace.h"

#include "agent/probes/proc/proc.h"
#include "common/base/files.h"

namespace rankwatch {
namespace {

int inner_tid_of(Pid pid, int tid) { return inner_tid_in(read_file(task_path(pid, tid, "status")).value_or(""), tid); }

}  // namespace

// The line has the thread's id in each namespace, from ours inwards: "NSpid:\t4711\t7".
int inner_tid_in(std::string_view status, int tid) {
  const auto start = status.find("\nNSpid:");
  if (start == std::string::npos) return tid;
  const auto line = status.substr(start, status.find('\n', start + 1) - start);
  return parse_number<int>(line.substr(line.rfind('\t') + 1)).value_or(tid);
}

int inner_pid_of(Pid pid) { return inner_tid_of(pid, pid); }

int outer_tid_of(Pid pid, int inner_tid) {
  if (inner_tid_of(pid, inner_tid) == inner_tid && file_exists(task_path(pid, inner_tid, "status"))) return inner_tid;
  for (const int tid : threads_of(pid)) {
    if (inner_tid_of(pid, tid) == inner_tid) return tid;
  }
  return inner_tid;
}

bool is_in_first_pid_namespace() {
  const auto name = read_link("/proc/self/ns/pid");
  return name.empty() || name == "pid:[4026531836]";  // the kernel's PROC_PID_INIT_INO
}

}  // namespace rankwatch
