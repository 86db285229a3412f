#include "agent/probes/native/native_stack.h"

#include <algorithm>

#include "agent/probes/native/frame_rules.h"
#include "common/records/code_origin.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostFrames = 512;
constexpr Address kLargestFrame = 128 << 10;
constexpr Address kLargestFunction = 1 << 20;

struct Step {
  Address address = 0;
  Fingerprint state = 0;  // of the frame's registers and memory
  bool is_placed = true;  // false if only the function is known
};

class Unwinder {
 public:
  Unwinder(const AddressSpace& space, const ThreadCapture& thread)
      : space_{space}, thread_{thread}, memory_{space.memory, thread} {}

  [[nodiscard]] Frames frames() const {
    Registers registers;
    std::copy(thread_.registers.begin(), thread_.registers.end(), registers.begin());
    registers[kStackPointer] = thread_.sp;
    registers[kProgramCounter] = thread_.pc;
    std::vector<Step> steps;
    // A system call's instruction may be its function's last, like a call's.
    walk(registers, thread_.call.empty(), steps, true);

    Frames frames;
    for (const auto& [address, state, is_placed] : steps) {
      const auto* mapping = mapping_at(space_.mappings, address);
      const auto place = locate(address);
      for (auto frame : place ? place->binary->frames_at(place->address, !is_library_path(mapping->path)) : Frames(1)) {
        if (!is_placed) frame.line = 0;
        frame.module = mapping->path.empty() ? "[anonymous]" : mapping->path;
        if (!is_library_path(mapping->path)) frame.locals = state;
        frames.push_back(std::move(frame));
      }
    }
    return frames;
  }

 private:
  // A fingerprint of the places where a function keeps its variables during a call: its frame and the callee-saved
  // registers.
  [[nodiscard]] Fingerprint state_of(const Registers& registers, Address frame_end) const {
    const Address start = registers[kStackPointer].value_or(0);
    const Address offset = std::min<Address>(start - thread_.sp, thread_.stack.size());
    auto state = fingerprint(std::string_view{thread_.stack}.substr(offset, frame_end - start));
    for (const int number : kCalleeSaved) state = fingerprint(std::to_string(registers[number].value_or(0)), state);
    return state;
  }

  [[nodiscard]] bool is_code(Address address) const {
    const auto* mapping = mapping_at(space_.mappings, address);
    return mapping != nullptr && mapping->executable;
  }

  [[nodiscard]] std::optional<Binaries::Place> locate(Address address) const {
    return space_.binaries.locate(space_.pid, *mapping_at(space_.mappings, address), space_.memory, address);
  }

  [[nodiscard]] Dwarf_Frame* rules_at(Address address) const {
    const auto place = is_code(address) ? locate(address) : std::nullopt;
    return place ? place->binary->unwind_rules(place->address) : nullptr;
  }

  // The function around an address of code, with its start as an address of the process.
  [[nodiscard]] std::optional<Binary::Symbol> function_at(Address address) const {
    const auto place = is_code(address) ? locate(address) : std::nullopt;
    const auto* symbol = place ? place->binary->function_at(place->address) : nullptr;
    if (symbol == nullptr) return std::nullopt;
    return Binary::Symbol{
        .start = address - place->address + symbol->start, .size = symbol->size, .name = symbol->name};
  }

  [[nodiscard]] Address return_address_beside(Address record) const {
    return code_address(memory_.word(record + 8).value_or(0));
  }

  // Generated code has no tables, but often a frame pointer.
  [[nodiscard]] std::optional<Registers> caller_by_frame_pointer(const Registers& registers) const {
    const auto frame = registers[kFramePointer];
    if (!frame || frame < registers[kStackPointer]) return std::nullopt;
    Registers caller;
    caller[kFramePointer] = memory_.word(*frame);
    if (memory_.word(*frame + 8)) caller[kProgramCounter] = return_address_beside(*frame);
    caller[kStackPointer] = *frame + 16;
    return caller;
  }

  [[nodiscard]] Registers saved_in_signal_frame(Address saved) const {
    Registers registers;
    for (std::size_t number = 0; number < registers.size(); ++number)
      registers[number] = memory_.word(saved + number * 8);
    return registers;
  }

  // Whether the instruction before `return_address` is a direct call of something other than `function`.
  [[nodiscard]] bool calls_elsewhere(Address return_address, Address function) const {
    const auto target = call_target(space_.memory.bytes(return_address - kCallSize, kCallSize), return_address);
    return target && *target != function && !plt_slot(space_.memory, *target);
  }

  // The function that the instruction at the start of `code` calls directly or through the PLT; 0 for any other.
  [[nodiscard]] Address callee_of(std::string_view code, Address return_address) const {
    const auto target = call_target(code, return_address);
    const auto slot = target ? plt_slot(space_.memory, *target) : std::nullopt;
    return slot ? space_.memory.pointer(*slot) : target.value_or(0);
  }

  // /proc tells only the stack pointer and program counter of a sleeping thread. The frame pointer is then the lowest
  // place on the stack that holds a return address from which the rest unwinds to the end.
  // NOLINTNEXTLINE(misc-no-recursion)
  bool walk_with_guessed_frame_pointer(Registers registers, Address at, std::vector<Step>& steps) const {
    const auto symbol = function_at(at);
    const Address bottom = *registers[kStackPointer];
    const Address top = std::min(bottom + kLargestFrame, thread_.sp + thread_.stack.size());
    // The stack also holds return addresses left by earlier calls. The strict pass skips those whose call went to
    // another function. After a tail call the true one is skipped too, hence the second pass.
    for (const bool strict : {true, false}) {
      for (Address frame = bottom; frame + 16 <= top; frame += 8) {
        const auto return_address = return_address_beside(frame);
        if (!is_code(return_address)) continue;
        if (strict && (!symbol || calls_elsewhere(return_address, symbol->start))) continue;
        registers[kFramePointer] = frame;
        registers[kProgramCounter] = at;
        std::vector<Step> rest;
        if (!walk(registers, true, rest, false) || rest.size() < 3) continue;
        steps.insert(steps.end(), rest.begin() + 1, rest.end());
        return true;
      }
    }
    return false;
  }

  // The function that returns to the first of `callers`. The C library calls main through a pointer.
  [[nodiscard]] std::optional<Binary::Symbol> function_below(const std::vector<Step>& callers) const {
    constexpr std::size_t kFramesAboveMain = 3;
    const Address return_address = callers.front().address + 1;
    if (const auto callee = callee_of(space_.memory.bytes(return_address - kCallSize, kCallSize), return_address))
      return function_at(callee);
    const auto program = locate(callers.back().address);
    if (!program || thread_.thread.tid != space_.pid || callers.size() > kFramesAboveMain) return std::nullopt;
    const auto main = program->binary->exported("main");
    return main ? function_at(callers.back().address - program->address + *main) : std::nullopt;
  }

  // Where `caller` calls the function around `at`. If it does so in several places or none, only the function is known.
  [[nodiscard]] Step call_in(const Binary::Symbol& caller, Address at) const {
    const auto callee = function_at(at);
    const auto code = space_.memory.bytes(caller.start, std::min(caller.size, kLargestFunction));
    std::vector<Address> calls;
    for (Address offset = 0; callee && offset < code.size(); offset += kCallSize) {
      const Address next = caller.start + offset + kCallSize;
      if (callee_of(std::string_view{code}.substr(offset), next) == callee->start) calls.push_back(next - 1);
    }
    return {.address = calls.size() == 1 ? calls.front() : caller.start, .is_placed = calls.size() == 1};
  }

  // A thread that sleeps in a function that calls no other has its return address only in the link register, which
  // /proc does not tell. The caller's record of frame pointer and return address is then the lowest one from which the
  // rest unwinds to the end, and the call before that address names the caller. NOLINTNEXTLINE(misc-no-recursion)
  bool walk_without_link_register(Address bottom, Address at, std::vector<Step>& steps) const {
    const Address top = std::min(bottom + kLargestFrame, thread_.sp + thread_.stack.size());
    for (Address record = bottom; record + 16 <= top; record += 8) {
      Registers registers;
      registers[kFramePointer] = memory_.word(record);
      registers[kProgramCounter] = return_address_beside(record);
      auto* rules = rules_at(*registers[kProgramCounter] - 1);
      if (rules == nullptr || registers[kFramePointer] <= record) continue;
      registers[kStackPointer] = memory_.stack_pointer_of(*registers[kFramePointer], rules);
      std::vector<Step> rest;
      if (registers[kStackPointer] <= record || !walk(registers, false, rest, false) || rest.size() < 2) continue;
      if (const auto caller = function_below(rest)) {
        Registers own;
        own[kStackPointer] = bottom;
        steps.push_back(call_in(*caller, at));
        steps.back().state = state_of(own, *registers[kStackPointer]);
      }
      steps.insert(steps.end(), rest.begin(), rest.end());
      return true;
    }
    return false;
  }

  // True if it reached the thread's first function. `exact`: the program counter is no return address.
  // NOLINTNEXTLINE(misc-no-recursion): each guess is tried by walking on from it
  bool walk(Registers registers, bool exact, std::vector<Step>& steps, bool may_guess) const {
    while (steps.size() < kMostFrames) {
      const Address at = registers[kProgramCounter].value_or(0) - (exact ? 0 : 1);
      if (!is_code(at)) return false;
      steps.push_back({.address = at});
      if (const auto saved =
              registers_in_signal_frame(space_.memory, *registers[kProgramCounter], *registers[kStackPointer])) {
        registers = saved_in_signal_frame(*saved);
        if (!registers[kStackPointer]) return false;
        exact = true;
        continue;
      }
      auto* rules = rules_at(at);
      const bool is_leaf = rules != nullptr && returns_by_link_register(rules);
      const auto caller = rules != nullptr ? memory_.caller_of(registers, rules) : caller_by_frame_pointer(registers);
      if (!caller && is_leaf) return may_guess && walk_without_link_register(*registers[kStackPointer], at, steps);
      if (!caller)
        return may_guess && !registers[kFramePointer] && walk_with_guessed_frame_pointer(registers, at, steps);
      steps.back().state = state_of(registers, (*caller)[kStackPointer].value_or(0));
      if (!(*caller)[kProgramCounter]) return rules != nullptr;
      exact = false;
      if (rules != nullptr) dwarf_frame_info(rules, nullptr, nullptr, &exact);  // true in a signal's frame
      if (!exact && !is_leaf && (*caller)[kStackPointer] <= registers[kStackPointer]) return false;
      registers = *caller;
    }
    return true;
  }

  const AddressSpace& space_;
  const ThreadCapture& thread_;
  ThreadMemory memory_;
};

}  // namespace

Frames native_stack(const AddressSpace& space, const ThreadCapture& thread) { return Unwinder{space, thread}.frames(); }

}  // namespace rankwatch
