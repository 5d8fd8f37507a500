// What the guard kinds' expansions have in common: scratch registers, and rewritings that do not depend on the kind.
//
// An expansion changes no register and no flag that the program may still want. A scratch register is %r11 where
// that is dead; otherwise its value waits in the spill word.
#pragma once

#include "Guards.h"

namespace occlum {

class Expander : public Guards {
public:
  void emitLabel() override;

protected:
  explicit Expander(GuardContext Context);

  // Words of the block at %fs, and of the runtime page.
  static constexpr int64_t ThreadPointer = 0, SpillWord = 16, GateAddress = 0x10010;

  /// Emits what guards an access through the 64-bit register \p Pointer, and returns the operand to use.
  virtual Address guardPointer(MCRegister Pointer) = 0;

  void emit(MCInst Inst);
  template <typename... Operands> void op(const llvm::Twine &Name, const Operands &...Values) {
    emit(X.make(Name, Values...));
  }
  llvm::SmallString<16> encode(const MCInst &Inst) const;
  const llvm::MCExpr *reference(const llvm::MCSymbol *Name) const;
  Address runtimeWord(int64_t Offset) const { return Address::at({}, Offset, X.GS); }
  Address threadWord(int64_t Offset) const { return Address::at({}, Offset, X.FS); }
  MCRegister low(MCRegister Reg) const { return X.resize(Reg, 32); }
  bool isDeadAfter(MCRegister Reg) const { return Live.isDeadAfter(*Place, Reg); }
  /// Whether \p Inst, whose operand \p Memory is relative to %fs, is safe as it stands.
  bool isPlainThreadWord(const MCInst &Inst, const Address &Memory) const;
  /// Runs \p Body with a 64-bit register that \p Avoid does not mention.
  void withScratch(const MCInst &Avoid, llvm::function_ref<void(MCRegister)> Body);

  void jumpIfNotEqual(const llvm::MCSymbol *Target);
  /// The LibOS answers this with SIGSEGV.
  void emitTrap();
  /// Emits a direct branch without its hint prefixes.
  void emitDirect(MCInst Branch);
  /// Emits the call through the gate that stands for \p Inst. \p Lea is the opcode that takes the return address.
  void emitGate(const MCInst &Inst, StringRef Lea, MCRegister ReturnAddress);
  /// Loads the constant of a `movabs` without spelling it out.
  void emitInvertedConstant(const MCInst &Inst);
  /// A string instruction as the verifier accepts it.
  MCInst withoutPrefixes(MCInst String) const;
  /// Emits a `bt`, `bts`, `btr` or `btc` on memory with a register offset. It leaves the stack untouched at the end.
  void emitBitString(const MCInst &Inst);

  GuardContext Context;
  const X86 &X;
  Liveness Live;
  /// The instruction at hand.
  const Item *Place = nullptr;

private:
  bool R11InUse = false, SpillWordInUse = false;
};

} // namespace occlum
