#include "agent/observe/recorder_reader.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>

#include "agent/probes/proc/proc.h"
#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/strf.h"
#include "common/records/flight_recorder.h"

namespace rankwatch {
namespace {

constexpr Millis kStatusDeadline = 500ms;
constexpr Millis kDumpDeadline = 2s;
constexpr std::size_t kLargestAnswer = 256 << 20;
constexpr std::ptrdiff_t kSitesAroundFirstUnfinished = 8;
constexpr std::size_t kMostSiteFrames = 48;

bool ask_thread(Pid pid, int tid, DumpKind kind) {
  siginfo_t request{};
  request.si_signo = RANKWATCH_RECORDER_SIGNAL;
  request.si_code = SI_QUEUE;
  request.si_value.sival_int = kind;
  return ::syscall(SYS_rt_tgsigqueueinfo, static_cast<int>(pid), tid, request.si_signo, &request) == 0;
}

// Ranks part at their first unfinished call or shortly before, and the other calls' stacks would only take room.
void keep_few_sites(std::vector<Collective>& calls) {
  const auto first = std::find_if(calls.begin(), calls.end(), [](const Collective& call) { return !call.finished; });
  for (auto call = calls.begin(); call != calls.end(); ++call) {
    const bool is_near = std::abs(call - first) <= kSitesAroundFirstUnfinished;
    call->site.resize(is_near ? std::min(call->site.size(), kMostSiteFrames) : 0);
    call->members.clear();
  }
}

// A group with two backends numbers each backend's calls separately, so the two must not share a name.
void add_calls(std::vector<Collective>& calls, std::vector<Collective> of_backend) {
  std::set<std::string> taken;
  for (const auto& call : calls) taken.insert(call.group);
  keep_few_sites(of_backend);
  for (auto& call : of_backend) {
    if (taken.contains(call.group)) call.group += " (NCCL)";
    calls.push_back(std::move(call));
  }
}

// The last dump may be cut short. Of a recorder's whole dumps, the last has all that the earlier ones have.
void add_dumps(Recorded& recorded, std::string_view bytes) {
  std::map<int, std::string_view> fullest;
  for (DumpHead head{}; bytes.size() >= sizeof head; bytes.remove_prefix(sizeof head + head.size)) {
    std::memcpy(&head, bytes.data(), sizeof head);
    if (head.size > bytes.size() - sizeof head) break;
    const auto dump = bytes.substr(sizeof head, head.size);
    recorded.has_dump = true;
    if (head.kind != kDumpStatus) {
      fullest[head.recorder] = dump;
    } else if (head.is_of_gpus != 0) {
      for (const auto& group : read_group_status(dump)) recorded.groups.push_back(group);
    }
  }
  for (const auto& [recorder, dump] : fullest) add_calls(recorded.calls, read_flight_recorder(dump));
}

}  // namespace

void RecorderReader::read(DumpKind kind, OnRead on_read) {
  requests_.push_back({kind, kind == kDumpStatus ? kStatusDeadline : kDumpDeadline, std::move(on_read)});
  if (requests_.size() == 1) begin();
}

void RecorderReader::read_with_sites(Millis deadline, OnRead on_read) {
  requests_.push_back({kDumpSites, deadline, std::move(on_read)});
  if (requests_.size() == 1) begin();
}

void RecorderReader::begin() {
  const auto kind = requests_.front().kind;
  for (const auto& root : job_().roots) {
    auto processes = descendants_of(root.pid);
    if (const auto first = read_process(root.pid)) processes.push_back(*first);
    for (const auto& process : processes) {
      for (const int tid : busy_.contains(process.pid) ? std::vector<int>{} : threads_of(process.pid)) {
        const auto thread = parse_stat(read_file(task_path(process.pid, tid, "stat")).value_or(""));
        if (!thread || thread->name != RANKWATCH_RECORDER_THREAD || thread->state != 'S') continue;
        if (!ask_thread(process.pid, tid, kind)) continue;
        answers_[process.pid].rank = root.rank;
        busy_.insert(process.pid);
        if (std::count(reading_threads_.begin(), reading_threads_.end(), tid) == 0) reading_threads_.push_back(tid);
        break;
      }
    }
  }
  is_awaiting_ = true;
  deadline_ = loop_.after(answers_.empty() ? 0ms : requests_.front().deadline, [this] { parse(); });
}

void RecorderReader::add(Pid pid, std::string_view bytes) {
  if (bytes.empty()) busy_.erase(pid);
  const auto answer = answers_.find(pid);
  if (!is_awaiting_ || answer == answers_.end()) return;
  answer->second.is_whole = bytes.empty();
  if (answer->second.bytes.size() < kLargestAnswer) answer->second.bytes += bytes;
  if (std::none_of(answers_.begin(), answers_.end(), [&](const auto& one) { return busy_.contains(one.first); }))
    parse();
}

// A dump may have hundreds of megabytes, so it is not parsed on the loop.
void RecorderReader::parse() {
  is_awaiting_ = false;
  if (answers_.empty()) return finish({});
  auto work = [this, answers = std::exchange(answers_, {})]() -> Callback {
    Recorders recorders;
    std::string problem;
    for (const auto& [pid, answer] : answers) {
      try {
        if (answer.is_whole || !answer.bytes.empty()) add_dumps(recorders[answer.rank], answer.bytes);
      } catch (const Error& error) {
        problem = shortened(error.what(), 160);
      }
    }
    return [this, recorders = std::move(recorders), problem] {
      if (!problem.empty()) fail_soft_.warn("reading a flight recorder", problem);
      finish(recorders);
    };
  };
  deadline_.reset();
  fail_soft_.in_background("reading a flight recorder", std::move(work), [this](const std::string&) { finish({}); });
}

void RecorderReader::finish(const Recorders& recorders) {
  const auto request = std::move(requests_.front());
  requests_.pop_front();
  if (!requests_.empty()) begin();
  request.on_read(recorders);
}

}  // namespace rankwatch
