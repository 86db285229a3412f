// Makes up for what stopping a thread does to the system call that it is in.
//
// The kernel treats our stop like a signal. It restarts most calls, but fails some with EINTR (signal(7)), and a large
// write or receive returns with only a part of its bytes. Many programs do not expect that, and lose the rest.
#pragma once

#include <sys/user.h>

#include <cstdint>
#include <vector>

#include "common/base/ids.h"

namespace rankwatch {

// Changes the registers of a call that failed with EINTR, so that the kernel restarts it. False for any other thread.
bool restart_if_failed(user_regs_struct& registers);

// The part of a blocking transfer that our stop has cut off, as further system calls.
class RestOfCall {
 public:
  // `registers` are the stopped thread's, and `memory` is an open /proc/PID/mem.
  RestOfCall(Pid pid, int memory, const user_regs_struct& registers);

  // True from the start if the thread is in no such call, or if the call might have returned so anyway.
  [[nodiscard]] bool is_done() const { return pieces_.empty(); }
  // The registers with which the thread makes the next call.
  [[nodiscard]] user_regs_struct next_call() const;
  void add_result(long result);
  // The registers with which it returns to the program, counting all bytes that have been transferred.
  [[nodiscard]] user_regs_struct on_return() const;

  struct Piece {
    std::uint64_t address = 0;
    std::uint64_t length = 0;
  };

 private:
  user_regs_struct original_;
  long transferred_ = 0;
  std::vector<Piece> pieces_;
  std::uint64_t flags_ = 0;  // of a send or receive
};

}  // namespace rankwatch
