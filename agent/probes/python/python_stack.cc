#include "agent/probes/python/python_stack.h"

#include <algorithm>
#include <utility>

#include "agent/probes/python/python_interpreter.h"
#include "agent/probes/python/python_lines.h"
#include "agent/probes/python/python_objects.h"
#include "common/base/strf.h"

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

}  // namespace

class PythonReader::Walker {
 public:
  Walker(const Memory& memory, const PythonLayout& layout) : memory_{memory}, l_{layout}, objects_{memory, layout} {}

  std::map<int, Frames> threads(Address runtime, const std::vector<int>& tids) {
    std::map<int, Frames> threads;
    int budget = kMostThreads;
    frames_left_ = kMostFramesInAll;
    auto interpreter = memory_.pointer(runtime + l_.runtime_interpreters);
    for (; interpreter != 0 && --budget > 0; interpreter = memory_.pointer(interpreter + l_.interpreter_next)) {
      auto thread = memory_.pointer(interpreter + l_.interpreter_threads);
      for (; thread != 0 && --budget > 0; thread = memory_.pointer(thread + l_.thread_next)) {
        // The main thread's id is stale after a fork in some versions. It is the last in the list.
        const auto tid = tid_of(thread, tids);
        if (!tid && memory_.pointer(thread + l_.thread_next) != 0) continue;
        Frames frames;
        for (int attempt = 0; attempt < kAttempts && !read_frames(thread, frames);) ++attempt;
        if (!frames.empty()) threads.try_emplace(tid.value_or(tids.front()), std::move(frames));
      }
    }
    return threads;
  }

 private:
  struct Code {
    std::string name;
    std::string file;
    int first_line = 0;
    std::string lines;
    Address locals = 0;
    std::string identity;
  };

  [[nodiscard]] std::optional<int> tid_of(Address thread, const std::vector<int>& tids) const {
    constexpr Address kTidInPthread = 720;  // glibc's struct pthread
    const auto id = memory_.pointer(thread + l_.thread_id);
    const int tid = l_.minor >= 11 ? static_cast<int>(id) : memory_.read<int>(id + kTidInPthread).value_or(0);
    if (std::find(tids.begin(), tids.end(), tid) == tids.end()) return std::nullopt;
    return tid;
  }

  const Code& code_at(Address address) {
    // A new code object may have taken a freed one's address. The pointers to its file and name lie side by side.
    auto identity = memory_.bytes(address + l_.code_file, kCodeIdentity);
    auto& code = codes_[address];
    if (code.identity == identity && !code.name.empty()) return code;
    code.identity = std::move(identity);
    const auto size_of = [&](Address object, Address most) {
      return std::min(memory_.pointer(object + l_.object_size), most);
    };
    code.name = objects_.text(memory_.pointer(address + l_.code_name));
    code.file = objects_.text(memory_.pointer(address + l_.code_file));
    if (code.name.empty()) return code;
    code.first_line = memory_.read<int>(address + l_.code_first_line).value_or(0);
    const auto table = memory_.pointer(address + l_.code_lines);
    code.lines = memory_.bytes(table + l_.bytes_data, size_of(table, kLongestLineTable));
    code.locals = size_of(memory_.pointer(address + l_.code_local_names), kMostLocals);
    return code;
  }

  [[nodiscard]] long instruction_offset(std::string_view frame, Address code) const {
    if (l_.minor <= 10) return plain_at<int>(frame, l_.frame_position).value_or(0) * (l_.minor == 10 ? 2L : 1L);
    auto bytecode = code + l_.code_bytecode;
    if (l_.free_threaded && l_.minor >= 14) {
      const Address copy = plain_at<std::uint32_t>(frame, l_.frame_thread_copy).value_or(0);
      bytecode = memory_.pointer(memory_.pointer(code + l_.code_thread_copies) + 8 * (copy + 1));
    }
    return static_cast<long>(pointer_at(frame, l_.frame_position) - bytecode);
  }

  // False if the chain broke, as when the thread returned meanwhile.
  bool read_frames(Address thread, Frames& frames) {
    constexpr int kFirstInternalOwner = 3;
    frames.clear();
    auto frame = memory_.pointer(thread + l_.thread_frame);
    if (l_.minor == 11 || l_.minor == 12) frame = memory_.pointer(frame + l_.cframe_frame);
    for (std::size_t count = 0; frame != 0 && count < kMostFrames && frames_left_-- > 0; ++count) {
      // Each read is a system call, so a frame is read at once. For most frames that read includes the variables.
      const auto content = memory_.bytes(frame, kFrameBytes);
      const Address variables = std::exchange(frame, pointer_at(content, l_.frame_back)) + l_.frame_locals;
      const int owner = plain_at<std::uint8_t>(content, l_.frame_owner).value_or(0);
      if (l_.minor >= 12 && owner >= kFirstInternalOwner) {
        if (!frames.empty()) frames.back().entry = true;
        continue;
      }
      const auto address = pointer_at(content, l_.frame_code) & ~Address{3};  // 3.14 tags the low bits
      const auto& code = code_at(address);
      frames_left_ -= static_cast<int>(code.lines.size() / kTableBytesPerFrame);
      if (code.name.empty() || code.file.empty()) return false;
      const auto length = code.locals * sizeof(Address);
      const bool has_locals = l_.frame_locals <= content.size() && length <= content.size() - l_.frame_locals;
      const auto locals = has_locals ? content.substr(l_.frame_locals, length) : memory_.bytes(variables, length);
      frames.push_back(
          {.function = code.name,
           .file = code.file,
           .line = python_line(l_.minor, code.lines, code.first_line, instruction_offset(content, address)),
           .entry = l_.minor <= 10 || (l_.minor == 11 && owner != 0),
           .locals = fingerprint(locals)});
      if (code.name == "<module>")
        frames.back().globals = fingerprint(objects_.entry_bytes(pointer_at(content, l_.frame_globals), kMostGlobals));
      if (code.locals > 1 && code.file.ends_with("/distributed_c10d.py"))
        frames.back().second_argument = objects_.small_integer(pointer_at(locals, sizeof(Address)));
    }
    return frames.empty() || frames.back().entry || frame != 0;
  }

  Memory memory_;
  PythonLayout l_;
  PythonObjects objects_;
  std::map<Address, Code> codes_;
  int frames_left_ = 0;
};

std::optional<PythonReader> PythonReader::of(const AddressSpace& space) {
  auto interpreter = exported_interpreter(space.pid, space.memory);
  if (!interpreter) interpreter = embedded_interpreter(space);
  if (!interpreter) return std::nullopt;
  if (interpreter->minor != 0) return PythonReader{space.memory, interpreter->minor, interpreter->runtime};
  // With a wrong version's offsets, no chain of pointers leads to a frame.
  for (const int minor : {12, 11, 10}) {
    PythonReader reader{space.memory, minor, interpreter->runtime};
    if (!reader.read({space.pid}).threads.empty()) return reader;
  }
  return std::nullopt;
}

PythonReader::PythonReader(const Memory& memory, int minor, Address runtime) : minor_{minor}, runtime_{runtime} {
  if (const auto layout = python_layout(minor, memory, runtime)) walker_ = std::make_shared<Walker>(memory, *layout);
}

PythonStacks PythonReader::read(const std::vector<int>& tids) {
  PythonStacks stacks{.version = strf("3.{}", minor_)};
  if (!walker_) {
    stacks.problem = strf("no Python frames: this is Python {}, and 3.8 to 3.14 can be read", stacks.version);
  } else if (!tids.empty()) {
    stacks.threads = walker_->threads(runtime_, tids);
  }
  return stacks;
}

}  // namespace rankwatch
