// Works out a caller's registers from those of a frame, by the frame's rules in an unwind table.
#pragma once

#include <elfutils/libdw.h>

#include <array>
#include <optional>
#include <span>

#include "agent/probes/arch/processor.h"
#include "agent/probes/capture.h"

namespace rankwatch {

using RegisterValue = std::optional<Address>;
using Registers = std::array<RegisterValue, kProgramCounter + 1>;

// A thread's stack as it was copied, and the process's other memory as it is now.
class ThreadMemory {
 public:
  ThreadMemory(const Memory& memory, const ThreadCapture& thread) : memory_{memory}, thread_{thread} {}

  [[nodiscard]] RegisterValue word(Address address) const;

  // Nothing if the rules need a register that is unknown. The first function of a thread has a caller without a program
  // counter.
  [[nodiscard]] std::optional<Registers> caller_of(const Registers& registers, Dwarf_Frame* rules) const;
  // The stack pointer of a frame that has saved its caller's frame pointer at `record`.
  [[nodiscard]] RegisterValue stack_pointer_of(Address record, Dwarf_Frame* rules) const;

 private:
  [[nodiscard]] RegisterValue evaluate(std::span<const Dwarf_Op> operations, const Registers& registers,
                                       RegisterValue frame, bool located) const;
  [[nodiscard]] RegisterValue frame_address(const Registers& registers, Dwarf_Frame* rules) const;

  const Memory& memory_;
  const ThreadCapture& thread_;
};

// Whether the function has not saved its return address, but keeps it in the link register.
bool returns_by_link_register(Dwarf_Frame* rules);

}  // namespace rankwatch
