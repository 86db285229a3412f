#include "agent/probes/native/frame_rules.h"

#include <dwarf.h>

#include <cstring>
#include <vector>

namespace rankwatch {
namespace {

// The linker describes all PLT entries by one expression, since an entry has pushed a word from its 11th byte on:
// rsp + 8 + (((rip & 15) >= 11) << 3). Returns nothing for an operation that this does not need.
RegisterValue apply_binary(std::uint8_t operation, Address left, Address right) {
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

}  // namespace

RegisterValue ThreadMemory::word(Address address) const {
  const Address offset = address - thread_.sp;
  if (address < thread_.sp || offset + sizeof(Address) > thread_.stack.size()) return memory_.read<Address>(address);
  Address value = 0;
  std::memcpy(&value, thread_.stack.data() + offset, sizeof value);
  return value;
}

// Evaluates a DWARF expression, as far as compilers, linkers and glibc use them in unwind tables. With `located`, the
// expression gives the address of the value. Returns nothing for an unknown operation or register.
RegisterValue ThreadMemory::evaluate(std::span<const Dwarf_Op> operations, const Registers& registers,
                                     RegisterValue frame, bool located) const {
  const auto read = [&](Dwarf_Word number) { return number < registers.size() ? registers[number] : std::nullopt; };
  const auto plus = [](RegisterValue value, Dwarf_Word offset) {
    return value ? RegisterValue{*value + offset} : value;
  };
  std::vector<RegisterValue> stack;
  const auto pop = [&]() -> RegisterValue {
    if (stack.empty()) return std::nullopt;
    const RegisterValue top = stack.back();
    stack.pop_back();
    return top;
  };
  for (const auto& operation : operations) {
    RegisterValue result;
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

RegisterValue ThreadMemory::frame_address(const Registers& registers, Dwarf_Frame* rules) const {
  Dwarf_Op* operations = nullptr;
  std::size_t count = 0;
  if (dwarf_frame_cfa(rules, &operations, &count) != 0) return std::nullopt;
  return evaluate({operations, count}, registers, {}, false);
}

std::optional<Registers> ThreadMemory::caller_of(const Registers& registers, Dwarf_Frame* rules) const {
  const auto frame = frame_address(registers, rules);
  if (!frame) return std::nullopt;
  Registers caller;
  for (const int number : kCalleeSaved) caller[number] = registers[number];
  caller[kStackPointer] = frame;
  for (int number = 0; number <= kReturnAddress; ++number) {
    std::array<Dwarf_Op, 3> room{};
    Dwarf_Op* operations = nullptr;
    std::size_t count = 0;
    if (dwarf_frame_register(rules, number, room.data(), &operations, &count) == 0 && count > 0)
      caller[number] = evaluate({operations, count}, registers, frame, true);
  }
  const bool is_unsaved = returns_by_link_register(rules);
  const auto return_address = is_unsaved ? registers[kReturnAddress] : caller[kReturnAddress];
  if (is_unsaved && !return_address) return std::nullopt;
  caller[kReturnAddress].reset();
  if (return_address) caller[kProgramCounter] = code_address(*return_address);
  return caller;
}

RegisterValue ThreadMemory::stack_pointer_of(Address record, Dwarf_Frame* rules) const {
  Registers supposed;
  supposed[kStackPointer] = supposed[kFramePointer] = record;
  std::array<Dwarf_Op, 3> room{};
  Dwarf_Op* operations = nullptr;
  std::size_t count = 0;
  if (dwarf_frame_register(rules, kFramePointer, room.data(), &operations, &count) != 0) return std::nullopt;
  const auto place = evaluate({operations, count}, supposed, frame_address(supposed, rules), false);
  return place ? RegisterValue{record - (*place - record)} : std::nullopt;
}

// libdw gives no operations for a register that is unchanged, and an empty list of them for one that is undefined.
bool returns_by_link_register(Dwarf_Frame* rules) {
  std::array<Dwarf_Op, 3> room{};
  Dwarf_Op* operations = room.data();
  std::size_t count = 0;
  return kReturnAddress != kProgramCounter &&
         dwarf_frame_register(rules, kReturnAddress, room.data(), &operations, &count) == 0 && operations == nullptr;
}

}  // namespace rankwatch
