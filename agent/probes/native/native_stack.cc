#include "agent/probes/native/native_stack.h"

#include <dwarf.h>

#include <array>
#include <span>

#include "agent/probes/arch/x86_64/registers.h"
#include "common/records/code_origin.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostFrames = 512;
constexpr Address kLargestFrame = 128 << 10;

using Value = std::optional<Address>;
using Registers = std::array<Value, kProgramCounter + 1>;

struct Step {
  Address address = 0;
  Fingerprint state = 0;  // of the frame's registers and memory
};

// The linker describes all PLT entries by one expression, since an entry has pushed a word from its 11th byte on:
// rsp + 8 + (((rip & 15) >= 11) << 3). Returns nothing for an operation that this does not need.
Value apply_binary(std::uint8_t operation, Address left, Address right) {
  switch (operation) {
    case DW_OP_and:
      return left & right;
    case DW_OP_plus:
      return left + right;
    case DW_OP_shl:
      return right < 64 ? left << right : 0;
    case DW_OP_ge:  // DWARF compares signed values
      return static_cast<std::int64_t>(left) >= static_cast<std::int64_t>(right) ? 1 : 0;
    default:
      return std::nullopt;
  }
}

class Unwinder {
 public:
  Unwinder(const AddressSpace& space, const ThreadCapture& thread) : space_{space}, thread_{thread} {}

  [[nodiscard]] Frames frames() const {
    Registers registers;
    std::copy(thread_.registers.begin(), thread_.registers.end(), registers.begin());
    registers[kStackPointer] = thread_.sp;
    registers[kProgramCounter] = thread_.pc;
    std::vector<Step> steps;
    // A system call's instruction may be its function's last, like a call's.
    walk(registers, thread_.call.empty(), steps, true);

    Frames frames;
    for (const auto& [address, state] : steps) {
      const auto* mapping = mapping_at(space_.mappings, address);
      const auto place = locate(address);
      for (auto frame : place ? place->binary->frames_at(place->address, !is_library_path(mapping->path)) : Frames(1)) {
        frame.module = mapping->path.empty() ? "[anonymous]" : mapping->path;
        if (!is_library_path(mapping->path)) frame.locals = state;
        frames.push_back(std::move(frame));
      }
    }
    return frames;
  }

 private:
  [[nodiscard]] Value word(Address address) const {
    const Address offset = address - thread_.sp;
    if (address < thread_.sp || offset + sizeof(Address) > thread_.stack.size())
      return space_.memory.read<Address>(address);
    Address value = 0;
    std::memcpy(&value, thread_.stack.data() + offset, sizeof value);
    return value;
  }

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

  // Evaluates a DWARF expression, as far as compilers, linkers and glibc use them in unwind tables. With `located`, the
  // expression gives the address of the value. Returns nothing for an unknown operation or register.
  [[nodiscard]] Value evaluate(std::span<const Dwarf_Op> operations, const Registers& registers, Value frame,
                               bool located) const {
    const auto read = [&](Dwarf_Word number) { return number < registers.size() ? registers[number] : std::nullopt; };
    const auto plus = [](Value value, Dwarf_Word offset) { return value ? Value{*value + offset} : value; };
    std::vector<Value> stack;
    const auto pop = [&]() -> Value {
      if (stack.empty()) return std::nullopt;
      const Value top = stack.back();
      stack.pop_back();
      return top;
    };
    for (const auto& operation : operations) {
      Value result;
      if (operation.atom >= DW_OP_lit0 && operation.atom <= DW_OP_lit31) {
        result = operation.atom - DW_OP_lit0;
      } else if (operation.atom >= DW_OP_breg0 && operation.atom <= DW_OP_breg31) {
        result = plus(read(operation.atom - DW_OP_breg0), operation.number);
      } else if (operation.atom == DW_OP_bregx) {
        result = plus(read(operation.number), operation.number2);
      } else if (operation.atom == DW_OP_call_frame_cfa) {
        result = frame;
      } else if (operation.atom == DW_OP_plus_uconst) {
        result = plus(pop(), operation.number);
      } else if (operation.atom == DW_OP_deref) {
        if (const auto address = pop()) result = word(*address);
      } else if (operation.atom == DW_OP_regx) {
        return read(operation.number);
      } else if (operation.atom == DW_OP_stack_value) {
        return pop();
      } else {
        const auto right = pop();
        const auto left = pop();
        if (left && right) result = apply_binary(operation.atom, *left, *right);
        if (!result) return std::nullopt;
      }
      stack.push_back(result);
    }
    const auto top = pop();
    return located && top ? word(*top) : top;
  }

  // Nothing if the rules need a register that is unknown.
  [[nodiscard]] std::optional<Registers> caller_of(const Registers& registers, Dwarf_Frame* rules) const {
    Dwarf_Op* operations = nullptr;
    std::size_t count = 0;
    if (dwarf_frame_cfa(rules, &operations, &count) != 0) return std::nullopt;
    const auto frame = evaluate({operations, count}, registers, {}, false);
    if (!frame) return std::nullopt;

    Registers caller;
    for (const int number : kCalleeSaved) caller[number] = registers[number];
    caller[kStackPointer] = frame;
    for (int number = 0; number <= kProgramCounter; ++number) {
      std::array<Dwarf_Op, 3> room{};
      if (dwarf_frame_register(rules, number, room.data(), &operations, &count) == 0 && count > 0) {
        caller[number] = evaluate({operations, count}, registers, frame, true);
      }
    }
    return caller;
  }

  // Generated code has no tables, but often a frame pointer.
  [[nodiscard]] std::optional<Registers> caller_by_frame_pointer(const Registers& registers) const {
    const auto frame = registers[kFramePointer];
    if (!frame || frame < registers[kStackPointer]) return std::nullopt;
    Registers caller;
    caller[kFramePointer] = word(*frame);
    caller[kProgramCounter] = word(*frame + 8);
    caller[kStackPointer] = *frame + 16;
    return caller;
  }

  // Whether the instruction before `return_address` is a direct call of something other than `function`.
  [[nodiscard]] bool calls_elsewhere(Address return_address, Address function) const {
    if (space_.memory.read<std::uint8_t>(return_address - 5) != 0xE8) return false;
    const Address target = return_address + space_.memory.read<std::int32_t>(return_address - 4).value_or(0);
    const bool jumps_on = contains(space_.memory.bytes(target, 7), "\xFF\x25");  // a PLT entry
    return target != function && !jumps_on;
  }

  // /proc tells only the stack pointer and program counter of a sleeping thread. The frame pointer is then the lowest
  // place on the stack that holds a return address from which the rest unwinds to the end.
  // NOLINTNEXTLINE(misc-no-recursion)
  bool walk_with_guessed_frame_pointer(Registers registers, Address at, std::vector<Step>& steps) const {
    const auto place = locate(at);
    const auto* symbol = place ? place->binary->function_at(place->address) : nullptr;
    const Address bottom = *registers[kStackPointer];
    const Address top = std::min(bottom + kLargestFrame, thread_.sp + thread_.stack.size());
    // The stack also holds return addresses left by earlier calls. The strict pass skips those whose call went to
    // another function. After a tail call the true one is skipped too, hence the second pass.
    for (const bool strict : {true, false}) {
      for (Address frame = bottom; frame + 16 <= top; frame += 8) {
        const auto return_address = word(frame + 8).value_or(0);
        if (!is_code(return_address)) continue;
        if (strict && (symbol == nullptr || calls_elsewhere(return_address, at - place->address + symbol->start)))
          continue;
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

  // True if it reached the thread's first function. `exact`: the program counter is no return address.
  // NOLINTNEXTLINE(misc-no-recursion): each guess is tried by walking on from it
  bool walk(Registers registers, bool exact, std::vector<Step>& steps, bool may_guess) const {
    while (steps.size() < kMostFrames) {
      const Address at = registers[kProgramCounter].value_or(0) - (exact ? 0 : 1);
      if (!is_code(at)) return false;
      steps.push_back({.address = at});
      const auto place = locate(at);
      auto* rules = place ? place->binary->unwind_rules(place->address) : nullptr;
      const auto caller = rules != nullptr ? caller_of(registers, rules) : caller_by_frame_pointer(registers);
      if (!caller)
        return may_guess && !registers[kFramePointer] && walk_with_guessed_frame_pointer(registers, at, steps);
      steps.back().state = state_of(registers, (*caller)[kStackPointer].value_or(0));
      if (!(*caller)[kProgramCounter]) return rules != nullptr;
      exact = false;
      if (rules != nullptr) dwarf_frame_info(rules, nullptr, nullptr, &exact);  // true in a signal's frame
      if (!exact && (*caller)[kStackPointer] <= registers[kStackPointer]) return false;
      registers = *caller;
    }
    return true;
  }

  const AddressSpace& space_;
  const ThreadCapture& thread_;
};

}  // namespace

Frames native_stack(const AddressSpace& space, const ThreadCapture& thread) { return Unwinder{space, thread}.frames(); }

}  // namespace rankwatch
