// Makes up for what stopping a thread does to the system call that it is in.
//
// The kernel treats our stop like a signal. It restarts most calls, but fails some with EINTR (signal(7)), and a large
// write or receive returns with only a part of its bytes. Many programs do not expect that, and lose the rest.
#pragma once

#include <cstdint>
#include <vector>

#include "agent/probes/arch/processor.h"
#include "common/base/ids.h"

namespace rankwatch {

// Whether the call has failed with EINTR for no other reason than a stop, and is to be made again.
bool must_be_repeated(const LeftCall& call, long result);

// The part of a blocking transfer that our stop has cut off, as further system calls.
class RestOfCall {
 public:
  // `registers` are the stopped thread's, and `memory` is an open /proc/PID/mem.
  RestOfCall(Pid pid, int memory, const StoppedRegisters& registers, const LeftCall& call);

  // True from the start if the call is no such transfer, or if it might have returned so anyway.
  [[nodiscard]] bool is_done() const { return pieces_.empty(); }
  // The registers with which the thread makes the next call.
  [[nodiscard]] StoppedRegisters next_call() const;
  void add_result(long result);
  // The registers with which it returns to the program, counting all bytes that have been transferred.
  [[nodiscard]] StoppedRegisters on_return() const;

  struct Piece {
    std::uint64_t address = 0;
    std::uint64_t length = 0;
  };

 private:
  StoppedRegisters original_;
  LeftCall call_;
  long transferred_ = 0;
  std::vector<Piece> pieces_;
  std::uint64_t flags_ = 0;  // of a send or receive
};

}  // namespace rankwatch
