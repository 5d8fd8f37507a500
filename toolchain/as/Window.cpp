// Chooses the guard for each instruction.

#include "Window.h"

using namespace llvm;

namespace occlum {

std::unique_ptr<Guards> createWindowGuards(GuardContext Context) {
  return std::make_unique<WindowGuards>(std::move(Context));
}

void WindowGuards::emitGuarded(const MCInst &Inst, const Item &NewPlace) {
  Place = &NewPlace;
  Flow After = X.flow(Inst);
  switch (After) {
  case Flow::Next:
    return guardPlain(Inst);
  case Flow::Gate:
    return emitGate(Inst, "LEA64_32r", X.reg("ECX"));
  case Flow::Return:
    return op("JMP_1", reference(sharedSymbol("__occlum_return")));
  case Flow::IndirectJump:
    return guardIndirect(Inst, "JMP64r");
  case Flow::Stop:
    // Linux answers hlt with SIGSEGV, as the LibOS does the guards' trap.
    return X.is(Inst, "HLT") ? emitTrap() : op("TRAP");
  case Flow::IndirectCall:
    guardIndirect(Inst, "CALL64r");
    break;
  case Flow::Jump:
  case Flow::Branch:
  case Flow::Call:
    emitDirect(Inst);
  }
  if (isCall(After) && !neverReturns(NewPlace))
    emitReturnLabel();
}

void WindowGuards::guardPlain(const MCInst &Inst) {
  if (X.is(Inst, "ENDBR*"))
    return;
  if (X.is(Inst, "NOOP*"))
    return emit(Inst);
  if (X.isString(Inst))
    return guardString(Inst);
  if (X.isBitString(Inst)) {
    emitBitString(Inst);
    return emitTouch();
  }
  if (X.is(Inst, "LEAVE64")) {
    MCRegister FramePointer = X.reg("RBP");
    setStackPointer(X.make("MOV32rr", low(X.RSP), low(FramePointer)));
    return op("POP64r", FramePointer);
  }
  if (X.hasOperand(Inst, X.RSP))
    return guardStackOperand(Inst);
  if (X.is(Inst, "LEA#"))
    return guardLea(Inst);
  guardAccess(Inst);
}

} // namespace occlum
