#include "Expander.h"

#include "llvm/MC/MCAssembler.h"
#include "llvm/MC/MCCodeEmitter.h"
#include "llvm/MC/MCContext.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace llvm;

namespace occlum {

/// Bounds each search for a use, so that the time to assemble a file stays linear in its size.
static constexpr unsigned SearchLimit = 1000;

Expander::Expander(GuardContext NewContext)
    : Context(std::move(NewContext)), X(Context.X), Live(Context.Code, X, SearchLimit) {}

/// An access through %gs must have room for a jump, which the LibOS may put in its place. A zero displacement pads it.
void Expander::emit(MCInst Inst) {
  constexpr size_t JumpSize = 5;
  constexpr unsigned ForceDisplacement = 1 << 12; // IP_USE_DISP8 in LLVM's X86BaseInfo.h
  if (X.mentions(Inst, X.GS) && encode(Inst).size() < JumpSize)
    Inst.setFlags(Inst.getFlags() | ForceDisplacement);
  Context.Out.emitInstruction(Inst, Context.Subtarget);
}

SmallString<16> Expander::encode(const MCInst &Inst) const {
  SmallString<16> Bytes;
  SmallVector<MCFixup, 2> Fixups;
  Context.Out.getAssembler().getEmitter().encodeInstruction(Inst, Bytes, Fixups, Context.Subtarget);
  return Bytes;
}

const MCExpr *Expander::reference(const MCSymbol *Name) const {
  return MCSymbolRefExpr::create(Name, Context.Out.getContext());
}

bool Expander::isPlainThreadWord(const MCInst &Inst, const Address &Memory) const {
  if (Inst.getFlags() & ReachesSpillWord)
    return true;
  return X.is(Inst, "MOV64rm ADD64rm") && !Memory.Base && !Memory.Index && Memory.Displacement.isImm() &&
         Memory.Displacement.getImm() == ThreadPointer;
}

void Expander::withScratch(const MCInst &Avoid, function_ref<void(MCRegister)> Body) {
  bool CanUseR11 = !R11InUse && !X.mentions(Avoid, X.R11);
  SaveAndRestore TakeR11(R11InUse, R11InUse || CanUseR11);
  if (CanUseR11 && !X.mentions(Place->Inst, X.R11) && isDeadAfter(X.R11))
    return Body(X.R11);

  if (SpillWordInUse)
    return Context.Refuse("guarding this instruction takes two scratch registers; split it into simpler ones");
  SaveAndRestore TakeSpillWord(SpillWordInUse, true);
  // No instruction uses these implicitly, and none has more than four general registers.
  const MCRegister Spare[] = {X.R10, X.reg("R9"), X.reg("R8"), X.reg("R12")};
  MCRegister Scratch = CanUseR11 ? X.R11 : *find_if(Spare, [&](MCRegister Reg) { return !X.mentions(Avoid, Reg); });
  op("MOV64mr", threadWord(SpillWord), Scratch);
  Body(Scratch);
  op("MOV64rm", Scratch, threadWord(SpillWord));
}

void Expander::emitLabel() {
  MCRegister RBX = X.reg("RBX");
  op("NOOPL", Address{.Base = RBX, .Index = RBX, .Displacement = MCOperand::createImm(0x4C43434F)});
}

void Expander::jumpIfNotEqual(const MCSymbol *Target) { op("JCC_1", reference(Target), int64_t{NotEqual}); }

void Expander::emitTrap() { op("UD1Lr", low(X.R11), low(X.R11)); }

void Expander::emitDirect(MCInst Branch) {
  Branch.setFlags(0);
  emit(Branch);
}

/// The label to which the gate returns is in the plan, since the symbols that follow share it.
void Expander::emitGate(const MCInst &Inst, StringRef Lea, MCRegister ReturnAddress) {
  constexpr int64_t Cpuid = 0x4000, Rdtsc = 0x4001, Rdtscp = 0x4002;
  MCRegister EAX = low(X.RAX), RCX = X.reg("RCX"), RDX = X.reg("RDX");
  if (X.is(Inst, "CPUID")) {
    op("MOV32rr", X.reg("EBX"), EAX);
    op("MOV32rr", low(RDX), low(RCX));
    op("MOV32ri", EAX, Cpuid);
  } else if (X.is(Inst, "RDTSC")) {
    op("MOV64rr", RDX, RCX);
    op("MOV32ri", EAX, Rdtsc);
  } else if (X.is(Inst, "RDTSCP")) {
    op("MOV32ri", EAX, Rdtscp);
  }
  MCSymbol *Resume = Context.Out.getContext().createTempSymbol();
  op(Lea, ReturnAddress, Address{.Base = X.RIP, .Displacement = MCOperand::createExpr(reference(Resume))});
  op("JMP64m", runtimeWord(GateAddress));
  Context.Out.emitLabel(Resume);
}

void Expander::emitInvertedConstant(const MCInst &Inst) {
  MCRegister Destination = Inst.getOperand(0).getReg();
  op("MOV64ri", Destination, ~Inst.getOperand(1).getImm());
  op("NOT64r", Destination, Destination);
}

/// The operands only restate the implicit ones, and any other choice of them would take a prefix.
MCInst Expander::withoutPrefixes(MCInst String) const {
  String.setFlags(String.getFlags() & (Repeat | RepeatWhileNotEqual));
  for (MCOperand &Operand : String)
    Operand.setReg(X.resize(Operand.getReg(), 64));
  return String;
}

/// A bit offset in a register reaches any distance from the operand. So we find the word ourselves, and change it in a
/// compare-exchange loop. That takes four registers, which wait on the stack beyond the red zone.
void Expander::emitBitString(const MCInst &Inst) {
  Address Memory = Address::read(Inst, 0);
  MCRegister Source = Inst.getOperand(5).getReg();
  if (Memory.Segment == X.FS || X.overlap(Source, X.RSP))
    return Context.Refuse("this bit instruction cannot be guarded; compute its operands in other registers first");
  constexpr int64_t RedZone = 128;
  const MCRegister Offset = X.reg("R8"), Pointer = X.reg("R9"), Changed = X.R10;
  const MCRegister Saved[] = {X.RAX, Offset, Pointer, Changed};
  const unsigned Bits = X.bits(Source);
  const std::string Size = std::to_string(Bits);
  auto Sized = [&](MCRegister Reg) { return X.resize(Reg, Bits); };

  op("LEA64r", X.RSP, Address::at(X.RSP, -RedZone));
  for (MCRegister Reg : Saved)
    op("PUSH64r", Reg);
  // Either operand may use any of the four, so the offset stays on the stack until the address is known.
  op("PUSH64r", X.resize(Source, 64));
  Memory.Segment = {};
  op("LEA64r", Pointer, Memory);
  op("POP64r", Offset);
  if (Bits < 64)
    op("MOVSX64rr" + Size, Offset, Sized(Offset));
  op("MOV64rr", Changed, Offset);
  op("SAR64ri", Changed, Changed, int64_t{Log2_32(Bits)});
  int64_t Pushed = X.overlap(Memory.Base, X.RSP) ? RedZone + 8 * (std::size(Saved) + 1) : 0;
  op("LEA64r", Pointer, Address{Pointer, Bits / 8, Changed, MCOperand::createImm(Pushed), {}});

  const Address Target = guardPointer(Pointer);
  op("MOV" + Size + "rm", Sized(X.RAX), Target);
  if (!X.is(Inst, "BT#")) {
    MCSymbol *Retry = Context.Out.getContext().createTempSymbol();
    Context.Out.emitLabel(Retry);
    op("MOV64rr", Changed, X.RAX);
    op(X.name(Inst).drop_back(2) + "rr", Sized(Changed), Sized(Changed), Sized(Offset));
    MCInst Exchange = X.make("CMPXCHG" + Size + "rm", Target, Sized(Changed));
    Exchange.setFlags(Inst.getFlags() & Lock);
    emit(Exchange);
    jumpIfNotEqual(Retry);
  }
  op("BT" + Size + "rr", Sized(X.RAX), Sized(Offset));

  for (MCRegister Reg : reverse(Saved))
    op("POP64r", Reg);
  op("LEA64r", X.RSP, Address::at(X.RSP, RedZone));
}

} // namespace occlum
