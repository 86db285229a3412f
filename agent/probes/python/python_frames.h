// Walks CPython's frames: those of its threads, and those of an exception's traceback.
#pragma once

#include <map>

#include "agent/probes/python/python_objects.h"
#include "common/records/stacks.h"

namespace rankwatch {

// Where a frame keeps its variables.
struct FramePlace {
  Address code = 0;
  Address locals = 0;
  Address globals = 0;
};

// Both lists are innermost first, and equally long.
struct PlacedFrames {
  Frames frames;
  std::vector<FramePlace> places;
};

// The kernel's id for a thread of glibc's, in its own PID namespace; 0 if it cannot be read.
int tid_of_pthread(const Memory& memory, Address thread);

class FrameWalker {
 public:
  FrameWalker(const Memory& memory, const PythonLayout& layout)
      : memory_{memory}, l_{layout}, objects_{memory, layout} {}

  // Those of `tids` that have frames. The main thread is the first of `tids`.
  std::map<int, PlacedFrames> threads(Address runtime, const std::vector<int>& tids);
  // Of a chain of errors, the original one's frames come first.
  PlacedFrames traceback_of(Address error);

  [[nodiscard]] const PythonObjects& objects() const { return objects_; }

 private:
  struct Code {
    std::string name;
    std::string file;
    int first_line = 0;
    std::string lines;
    Address locals = 0;
    bool is_generator = false;
    std::string identity;
  };

  [[nodiscard]] std::optional<int> tid_of(Address thread, const std::vector<int>& tids) const;
  const Code& code_at(Address address);
  [[nodiscard]] long instruction_offset(std::string_view frame, Address code) const;
  // `content` is the start of the frame's memory. False if the frame is torn.
  bool add_frame(Address frame, const std::string& content, std::optional<long> offset, PlacedFrames& stack);
  // False if the chain broke, as when the thread returned meanwhile.
  bool read_frames(Address thread, PlacedFrames& stack);

  Memory memory_;
  PythonLayout l_;
  PythonObjects objects_;
  std::map<Address, Code> codes_;
  int frames_left_ = 0;
};

}  // namespace rankwatch
