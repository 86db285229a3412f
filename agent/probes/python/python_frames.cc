#include "agent/probes/python/python_frames.h"

#include <algorithm>
#include <utility>

#include "agent/probes/python/python_lines.h"
#include "common/arch.h"

namespace rankwatch {
namespace {

// The process runs on while it is read, so any pointer or length may be nonsense.
constexpr std::size_t kMostFrames = 1024;
constexpr int kMostThreads = 4096;
constexpr Address kLongestLineTable = 1 << 20;
constexpr Address kMostLocals = 256;
constexpr Address kMostGlobals = 1024;
constexpr std::size_t kCodeIdentity = 2 * sizeof(Address);
constexpr std::size_t kFrameBytes = 512;
constexpr int kAttempts = 5;
constexpr int kMostFramesInAll = 100000;
constexpr std::size_t kTableBytesPerFrame = 4096;  // a longer line table counts as several
constexpr int kLongestErrorChain = 3;

}  // namespace

int tid_of_pthread(const Memory& memory, Address thread) {
  return memory.read<int>(thread + RANKWATCH_TID_IN_PTHREAD).value_or(0);
}

std::map<int, PlacedFrames> FrameWalker::threads(Address runtime, const std::vector<int>& tids) {
  std::map<int, PlacedFrames> threads;
  int budget = kMostThreads;
  frames_left_ = kMostFramesInAll;
  auto interpreter = memory_.pointer(runtime + l_.runtime_interpreters);
  for (; interpreter != 0 && --budget > 0; interpreter = memory_.pointer(interpreter + l_.interpreter_next)) {
    auto thread = memory_.pointer(interpreter + l_.interpreter_threads);
    for (; thread != 0 && --budget > 0; thread = memory_.pointer(thread + l_.thread_next)) {
      // The main thread's id is stale after a fork in some versions. It is the last in the list.
      const auto tid = tid_of(thread, tids);
      if (!tid && memory_.pointer(thread + l_.thread_next) != 0) continue;
      PlacedFrames stack;
      for (int attempt = 0; attempt < kAttempts && !read_frames(thread, stack);) ++attempt;
      if (!stack.frames.empty()) threads.try_emplace(tid.value_or(tids.front()), std::move(stack));
    }
  }
  return threads;
}

// An exception has its traceback, context and cause side by side. A traceback has the next one, its frame, and the
// offset of its instruction. From 3.11, a frame object has its caller and then the frame itself.
PlacedFrames FrameWalker::traceback_of(Address error) {
  const int first_member = l_.minor <= 10 ? 2 : 3;
  PlacedFrames stack;
  frames_left_ = kMostFramesInAll;
  for (int depth = 0; depth < kLongestErrorChain && (objects_.flags_of_type(objects_.type_of(error)) & kErrorType) != 0;
       ++depth) {
    for (auto entry = objects_.word(error, first_member);
         objects_.has_type(entry, "traceback") && stack.frames.size() < kMostFrames; entry = objects_.word(entry, 0)) {
      const auto frame = l_.minor <= 10 ? objects_.word(entry, 1) : objects_.word(objects_.word(entry, 1), 1);
      const long offset = static_cast<int>(objects_.word(entry, 2));
      if (frames_left_ <= 0 || !add_frame(frame, memory_.bytes(frame, kFrameBytes), offset, stack)) break;
    }
    const auto cause = objects_.word(error, first_member + 2);
    error = cause != 0 ? cause : objects_.word(error, first_member + 1);
  }
  std::reverse(stack.frames.begin(), stack.frames.end());
  std::reverse(stack.places.begin(), stack.places.end());
  return stack;
}

std::optional<int> FrameWalker::tid_of(Address thread, const std::vector<int>& tids) const {
  const auto id = memory_.pointer(thread + l_.thread_id);
  const int tid = l_.minor >= 11 ? static_cast<int>(id) : tid_of_pthread(memory_, id);
  if (std::find(tids.begin(), tids.end(), tid) == tids.end()) return std::nullopt;
  return tid;
}

const FrameWalker::Code& FrameWalker::code_at(Address address) {
  constexpr unsigned kGeneratorFlag = 0x20;
  // A new code object may have taken a freed one's address. The pointers to its file and name lie side by side.
  auto identity = memory_.bytes(address + l_.code_file, kCodeIdentity);
  auto& code = codes_[address];
  if (code.identity == identity && !code.name.empty()) return code;
  code.identity = std::move(identity);
  code.name = objects_.text(memory_.pointer(address + l_.code_name));
  code.file = objects_.text(memory_.pointer(address + l_.code_file));
  if (code.name.empty()) return code;
  code.first_line = memory_.read<int>(address + l_.code_first_line).value_or(0);
  const auto table = memory_.pointer(address + l_.code_lines);
  code.lines = memory_.bytes(table + l_.bytes_data, std::min(objects_.length(table), kLongestLineTable));
  code.locals = std::min(objects_.length(memory_.pointer(address + l_.code_local_names)), kMostLocals);
  code.is_generator = (memory_.read<unsigned>(address + l_.code_flags).value_or(0) & kGeneratorFlag) != 0;
  return code;
}

long FrameWalker::instruction_offset(std::string_view frame, Address code) const {
  if (l_.minor <= 10) return plain_at<int>(frame, l_.frame_position).value_or(0) * (l_.minor == 10 ? 2L : 1L);
  auto bytecode = code + l_.code_bytecode;
  if (l_.free_threaded && l_.minor >= 14) {
    const Address copy = plain_at<std::uint32_t>(frame, l_.frame_thread_copy).value_or(0);
    bytecode = memory_.pointer(memory_.pointer(code + l_.code_thread_copies) + 8 * (copy + 1));
  }
  return static_cast<long>(pointer_at(frame, l_.frame_position) - bytecode);
}

bool FrameWalker::add_frame(Address frame, const std::string& content, std::optional<long> offset,
                            PlacedFrames& stack) {
  const FramePlace place{.code = pointer_at(content, l_.frame_code) & ~Address{3},  // 3.14 tags the low bits
                         .locals = frame + l_.frame_locals,
                         .globals = pointer_at(content, l_.frame_globals)};
  const auto& code = code_at(place.code);
  frames_left_ -= static_cast<int>(code.lines.size() / kTableBytesPerFrame);
  if (code.name.empty() || code.file.empty()) return false;
  const auto length = code.locals * sizeof(Address);
  const bool has_locals = l_.frame_locals <= content.size() && length <= content.size() - l_.frame_locals;
  const auto locals = has_locals ? content.substr(l_.frame_locals, length) : memory_.bytes(place.locals, length);
  stack.places.push_back(place);
  auto& added = stack.frames.emplace_back(Frame{
      .function = code.name,
      .file = code.file,
      .line = python_line(l_.minor, code.lines, code.first_line,
                          offset ? *offset : instruction_offset(content, place.code)),
      .entry = l_.minor <= 10 || (l_.minor == 11 && plain_at<std::uint8_t>(content, l_.frame_owner).value_or(0) != 0),
      .locals = fingerprint(locals),
      .is_generator = code.is_generator});
  if (code.name == "<module>") added.globals = fingerprint(objects_.entry_bytes(place.globals, kMostGlobals));
  if (code.locals > 1 && code.file.ends_with("/distributed_c10d.py"))
    added.second_argument = objects_.small_integer(pointer_at(locals, sizeof(Address)));
  return true;
}

bool FrameWalker::read_frames(Address thread, PlacedFrames& stack) {
  constexpr int kFirstInternalOwner = 3;
  stack = {};
  auto& frames = stack.frames;
  auto frame = memory_.pointer(thread + l_.thread_frame);
  if (l_.minor == 11 || l_.minor == 12) frame = memory_.pointer(frame + l_.cframe_frame);
  for (std::size_t count = 0; frame != 0 && count < kMostFrames && frames_left_-- > 0; ++count) {
    // Each read is a system call, so a frame is read at once. For most frames that read includes the variables.
    const auto content = memory_.bytes(frame, kFrameBytes);
    if (l_.minor >= 12 && plain_at<std::uint8_t>(content, l_.frame_owner) >= kFirstInternalOwner) {
      if (!frames.empty()) frames.back().entry = true;
    } else if (!add_frame(frame, content, std::nullopt, stack)) {
      return false;
    }
    frame = pointer_at(content, l_.frame_back);
  }
  return frames.empty() || frames.back().entry || frame != 0;
}

}  // namespace rankwatch
