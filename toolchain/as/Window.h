// Window guards: the sequences of docs/internals/guards.md, byte for byte.
#pragma once

#include "Expander.h"

namespace occlum {

class WindowGuards final : public Expander {
public:
  explicit WindowGuards(GuardContext Context) : Expander(std::move(Context)) {}

  uint32_t kind() const override { return 1; }
  void emitReturnLabel() override;
  void emitGuarded(const MCInst &Inst, const Item &Place) override;
  void emitJumpThrough(const Address &Pointer) override;
  void emitSharedCode() override;

private:
  // Words of the runtime page, and of the block at %fs.
  static constexpr int64_t WindowBase = 0x10000, LabelValue = 0x10008, ReturnLabelValue = 0x10018, ReturnSlot = 8,
                           CodeBase = 48;
  /// How far from %rsp an unguarded access may reach, and how far %rsp may move between touches.
  static constexpr int64_t StackReach = 32 * 1024;

  // Window.cpp: dispatch.
  void guardPlain(const MCInst &Inst);

  // WindowControl.cpp: calls, jumps and returns.
  void guardIndirect(const MCInst &Inst, StringRef Transfer);
  void emitLabelCheck(int64_t Expected, const llvm::MCSymbol *Trap);
  void emitCfiGuard(StringRef Transfer);
  llvm::MCSymbol *sharedSymbol(StringRef Name);
  bool startSharedCode(StringRef Name, llvm::Align Boundary);

  // WindowMemory.cpp: memory operands and addresses as values.
  void guardAccess(MCInst Inst);
  void guardThreadLocal(MCInst Inst, unsigned First);
  void accessThroughScratch(MCInst Inst, unsigned First);
  void guardLea(const MCInst &Inst);
  void guardString(const MCInst &Inst);
  Address guardPointer(MCRegister Pointer) override { return Address::at(low(Pointer), 0, X.GS); }
  bool isNearStackPointer(const Address &Memory) const;
  bool spellsLabel(const MCInst &Inst) const;
  void noteIfTlsLoad(const Address &Memory);
  void emitTlsLoadList();

  // WindowStack.cpp: %rsp as an operand.
  void guardStackOperand(const MCInst &Inst);
  bool isSmallAdjustment(const MCInst &Inst) const;
  std::optional<MCInst> narrowStackWrite(const MCInst &Inst) const;
  void setStackPointer(const MCInst &WriteToEsp);
  void emitStackGuardKeepingFlags();
  bool isTouchedSoon() const;
  void emitTouch();

  /// The instructions that read a thread-local variable's offset from the GOT.
  std::vector<const llvm::MCSymbol *> TlsLoads;
};

} // namespace occlum
