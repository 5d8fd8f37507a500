// The return label, the CFI guard and the return guard.

#include "Window.h"

#include "llvm/BinaryFormat/ELF.h"
#include "llvm/MC/MCContext.h"
#include "llvm/MC/MCSectionELF.h"

using namespace llvm;

namespace occlum {

void WindowGuards::emitReturnLabel() {
  MCRegister RBX = X.reg("RBX");
  op("MOV64rr", X.RSP, X.R10);
  op("NOOPL", Address{.Base = RBX, .Index = RBX, .Displacement = MCOperand::createImm(0x7E)});
}

/// Makes the offset in %r11 absolute, and checks the 8 bytes there against a word of the runtime page.
void WindowGuards::emitLabelCheck(int64_t Expected, const MCSymbol *Trap) {
  op("ADD64rm", X.R11, X.R11, threadWord(CodeBase));
  op("MOV64rm", X.R10, Address::at(X.R11));
  op("CMP64rm", X.R10, runtimeWord(Expected));
  jumpIfNotEqual(Trap);
}

void WindowGuards::emitCfiGuard(StringRef Transfer) {
  emitLabelCheck(LabelValue, sharedSymbol("__occlum_trap"));
  op(Transfer, X.R11);
}

void WindowGuards::guardIndirect(const MCInst &Inst, StringRef Transfer) {
  if (std::optional<unsigned> First = X.findAddress(Inst))
    guardAccess(X.make("MOV32rm", low(X.R11), Address::read(Inst, *First)));
  else
    op("MOV32rr", low(X.R11), low(Inst.getOperand(0).getReg()));
  emitCfiGuard(Transfer);
}

void WindowGuards::emitJumpThrough(const Address &Pointer) {
  guardAccess(X.make("MOV32rm", low(X.R11), Pointer));
  emitCfiGuard("JMP64r");
}

MCSymbol *WindowGuards::sharedSymbol(StringRef Name) { return Context.Out.getContext().getOrCreateSymbol(Name); }

/// Returns false if nothing in this file needs the code.
bool WindowGuards::startSharedCode(StringRef Name, Align Boundary) {
  MCObjectStreamer &Out = Context.Out;
  MCSymbol *Start = Out.getContext().lookupSymbol(Name);
  if (!Start)
    return false;
  Out.switchSection(Out.getContext().getELFSection(
      ".text." + Name, ELF::SHT_PROGBITS, ELF::SHF_ALLOC | ELF::SHF_EXECINSTR | ELF::SHF_GROUP, 0, Name, true));
  for (MCSymbolAttr Attribute : {MCSA_Weak, MCSA_Hidden, MCSA_ELF_TypeFunction})
    Out.emitSymbolAttribute(Start, Attribute);
  Out.emitCodeAlignment(Boundary, &Context.Subtarget);
  Out.emitLabel(Start);
  return true;
}

void WindowGuards::emitSharedCode() {
  emitTlsLoadList();
  if (startSharedCode("__occlum_trap", Align(1)))
    emitTrap();

  // The whole guard fits in one cache line.
  if (startSharedCode("__occlum_return", Align(64))) {
    MCSymbol *Trap = Context.Out.getContext().createTempSymbol();
    op("MOV32rm", low(X.R11), Address::at(X.RSP));
    emitLabelCheck(ReturnLabelValue, Trap);
    op("LEA64r", X.R10, Address::at(X.RSP, 8));
    op("MOV64rm", X.RSP, threadWord(ReturnSlot));
    op("MOV64mr", Address::at(X.RSP), X.R11);
    op("RET64");
    Context.Out.emitLabel(Trap);
    emitTrap();
  }
}

} // namespace occlum
