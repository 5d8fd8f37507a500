// Builds and inspects LLVM's x86 instructions. LLVM does not install its opcode and register numbers, so both go by
// name.
#pragma once

#include "llvm/ADT/StringMap.h"
#include "llvm/ADT/Twine.h"
#include "llvm/MC/MCInst.h"
#include "llvm/MC/MCInstrInfo.h"
#include "llvm/MC/MCRegisterInfo.h"

#include <optional>

namespace occlum {

using llvm::MCInst;
using llvm::MCOperand;
using llvm::MCRegister;
using llvm::StringRef;

/// Bits of MCInst::getFlags, as in LLVM's X86BaseInfo.h.
enum Prefix : unsigned { RepeatWhileNotEqual = 1 << 2, Repeat = 1 << 3, Lock = 1 << 4 };
/// A bit of our own among those: the operand is a spill word, and not one of the program's thread-local variables.
constexpr unsigned ReachesSpillWord = 1U << 31;

/// Condition codes, as the encoding numbers them.
enum Condition : int64_t { Overflow = 0, Equal = 4, NotEqual = 5, Less = 12, Greater = 15 };

/// Where control goes after an instruction.
enum class Flow { Next, Gate, Jump, Branch, Call, IndirectJump, IndirectCall, Return, Stop };

inline bool isDirect(Flow After) { return After == Flow::Jump || After == Flow::Branch || After == Flow::Call; }
inline bool isIndirect(Flow After) { return After == Flow::IndirectJump || After == Flow::IndirectCall; }
inline bool isCall(Flow After) { return After == Flow::Call || After == Flow::IndirectCall; }
inline bool fallsThrough(Flow After) {
  return After != Flow::Jump && After != Flow::IndirectJump && After != Flow::Return && After != Flow::Stop;
}

/// The five operands of a memory reference.
struct Address {
  MCRegister Base = {};
  int64_t Scale = 1;
  MCRegister Index = {};
  MCOperand Displacement = MCOperand::createImm(0);
  MCRegister Segment = {};

  static Address at(MCRegister Base, int64_t Displacement = 0, MCRegister Segment = {}) {
    return {.Base = Base, .Displacement = MCOperand::createImm(Displacement), .Segment = Segment};
  }
  static Address read(const MCInst &Inst, unsigned First);
  void write(MCInst &Inst, unsigned First) const;
};

class X86 {
public:
  X86(const llvm::MCInstrInfo &Instructions, const llvm::MCRegisterInfo &Registers);

  StringRef name(const MCInst &Inst) const { return Instructions.getName(Inst.getOpcode()); }
  const llvm::MCInstrDesc &describe(const MCInst &Inst) const { return Instructions.get(Inst.getOpcode()); }
  /// Patterns are opcode names separated by spaces. A final * matches any rest, and a final # a rest that starts with
  /// a digit, which is the operand size.
  bool is(const MCInst &Inst, StringRef Patterns) const;
  Flow flow(const MCInst &Inst) const;
  bool isString(const MCInst &Inst) const;
  /// Which of %rsi and %rdi a string instruction goes through.
  llvm::SmallVector<MCRegister, 2> stringPointers(const MCInst &Inst) const;
  /// Whether it is a bit instruction on memory with the offset in a register.
  bool isBitString(const MCInst &Inst) const;
  /// The index of the explicit memory reference, whether or not the instruction accesses it.
  std::optional<unsigned> findAddress(const MCInst &Inst) const;

  MCRegister reg(StringRef Name) const;
  StringRef name(MCRegister Reg) const { return Registers.getName(Reg); }
  bool overlap(MCRegister A, MCRegister B) const { return A && B && Registers.regsOverlap(A, B); }
  /// The width of a general register, or 0 for any other.
  unsigned bits(MCRegister Reg) const;
  /// The part of the same general register that has the given width. No register stays none.
  MCRegister resize(MCRegister Reg, unsigned Bits) const;
  /// The number in the encoding of the general register that \p Reg is part of, and the reverse.
  std::optional<unsigned> number(MCRegister Reg) const;
  MCRegister general(unsigned Number) const { return Numbered[Number]; }
  /// Whether an explicit operand, or a register in the address, is a part of \p Reg.
  bool mentions(const MCInst &Inst, MCRegister Reg) const;
  /// Whether an explicit operand outside the address is a part of \p Reg.
  bool hasOperand(const MCInst &Inst, MCRegister Reg) const;
  bool writesOperand(const MCInst &Inst, MCRegister Reg) const;

  template <typename... Operands> MCInst make(const llvm::Twine &Name, const Operands &...Values) const {
    MCInst Inst;
    Inst.setOpcode(opcode(Name.str()));
    (append(Inst, Values), ...);
    return Inst;
  }

  MCRegister RAX, RSP, RIP, R10, R11, FS, GS, EFLAGS;

private:
  unsigned opcode(StringRef Name) const;
  static void append(MCInst &Inst, const MCOperand &Operand) { Inst.addOperand(Operand); }
  static void append(MCInst &Inst, MCRegister Reg) { Inst.addOperand(MCOperand::createReg(Reg)); }
  static void append(MCInst &Inst, int64_t Value) { Inst.addOperand(MCOperand::createImm(Value)); }
  static void append(MCInst &Inst, const llvm::MCExpr *Value) { Inst.addOperand(MCOperand::createExpr(Value)); }
  static void append(MCInst &Inst, const Address &Memory);

  const llvm::MCInstrInfo &Instructions;
  const llvm::MCRegisterInfo &Registers;
  llvm::StringMap<unsigned> Opcodes;
  llvm::StringMap<MCRegister> RegistersByName;
  /// The general registers of 8, 16, 32 and 64 bits.
  llvm::SmallVector<const llvm::MCRegisterClass *, 4> General;
  llvm::SmallVector<MCRegister, 16> Numbered;
};

} // namespace occlum
