// Guards for memory accesses, and the cuts that keep absolute addresses out of the program's values.

#include "Window.h"

#include "llvm/BinaryFormat/ELF.h"
#include "llvm/MC/MCAsmInfo.h"
#include "llvm/MC/MCContext.h"
#include "llvm/MC/MCSectionELF.h"
#include "llvm/MC/MCValue.h"

using namespace llvm;

namespace occlum {

/// The unmapped ends keep every stack and symbol this far inside the window, so a smaller offset cannot wrap.
static constexpr int64_t WindowMargin = 64 * 1024;

bool WindowGuards::isNearStackPointer(const Address &Memory) const {
  constexpr int64_t LargestAccess = 108; // fnsave
  return Memory.Base == X.RSP && !Memory.Index && !Memory.Segment && Memory.Displacement.isImm() &&
         Memory.Displacement.getImm() >= -StackReach && Memory.Displacement.getImm() <= StackReach - LargestAccess;
}

/// The next instruction might supply a label's last byte. It cannot supply more: no instruction that we emit starts
/// like the tail of a label, nor can one follow a label's first bytes.
bool WindowGuards::spellsLabel(const MCInst &Inst) const {
  SmallString<16> Bytes = encode(Inst);
  return Bytes.str().contains("\x0F\x1F\x84\x1B\x4F\x43\x43") || Bytes.str().contains("\x4C\x89\xD4\x0F\x1F\x44\x1B");
}

void WindowGuards::guardAccess(MCInst Inst) {
  std::optional<unsigned> First = X.findAddress(Inst);
  if (!First) {
    if (!X.is(Inst, "MOV64ri") || !Inst.getOperand(1).isImm() || !spellsLabel(Inst))
      return emit(Inst);
    return emitInvertedConstant(Inst);
  }

  Address Memory = Address::read(Inst, *First);
  if (Memory.Segment == X.FS)
    return guardThreadLocal(Inst, *First);
  Memory.Segment = {};
  if (X.overlap(Memory.Base, X.RIP)) {
    if (Memory.Displacement.isImm())
      return Context.Refuse("guards change the size of instructions, so an offset from %rip must name a symbol");
    Memory.Base = X.reg("EIP");
    Memory.Segment = X.GS;
  } else if (!isNearStackPointer(Memory)) {
    Memory = {low(Memory.Base), Memory.Scale, low(Memory.Index), Memory.Displacement, X.GS};
  }
  Memory.write(Inst, *First);

  // With no register to make the address 32 bits wide, a negative displacement would reach below the window.
  bool Wraps =
      !Memory.Base && !Memory.Index && !(Memory.Displacement.isImm() && isUInt<31>(Memory.Displacement.getImm()));
  if (Wraps || spellsLabel(Inst))
    return accessThroughScratch(Inst, *First);
  noteIfTlsLoad(Memory);
  emit(Inst);
}

void WindowGuards::noteIfTlsLoad(const Address &Memory) {
  MCContext &Symbols = Context.Out.getContext();
  MCValue Value;
  if (!Memory.Displacement.isExpr() || !Memory.Displacement.getExpr()->evaluateAsRelocatable(Value, nullptr) ||
      !Value.getSpecifier() || Value.getSpecifier() != Symbols.getAsmInfo()->getSpecifierForName("GOTTPOFF"))
    return;
  MCSymbol *Start = Symbols.createTempSymbol();
  Context.Out.emitLabel(Start);
  TlsLoads.push_back(Start);
}

/// lld may turn such a load into an instruction with no memory operand. libexec/ld then takes its prefixes away.
void WindowGuards::emitTlsLoadList() {
  MCObjectStreamer &Out = Context.Out;
  for (const MCSymbol *Load : TlsLoads) {
    const auto &Text = static_cast<const MCSectionELF &>(Load->getSection());
    unsigned Flags = ELF::SHF_LINK_ORDER | (Text.getGroup() ? ELF::SHF_GROUP : 0);
    Out.switchSection(Out.getContext().getELFSection(".occlum.tls_loads", ELF::SHT_PROGBITS, Flags, 0, Text.getGroup(),
                                                     Text.isComdat(), Text.getUniqueID(),
                                                     static_cast<const MCSymbolELF *>(Text.getBeginSymbol())));
    Out.emitValue(reference(Load), 4);
  }
}

void WindowGuards::accessThroughScratch(MCInst Inst, unsigned First) {
  withScratch(Inst, [&](MCRegister Scratch) {
    Address Memory = Address::read(Inst, First);
    Memory.Segment = {};
    op("LEA64_32r", low(Scratch), Memory);
    Address::at(low(Scratch), 0, X.GS).write(Inst, First);
    emit(Inst);
  });
}

/// On Linux %fs points at the thread's own block. Here the LibOS keeps that pointer in %fs:0.
void WindowGuards::guardThreadLocal(MCInst Inst, unsigned First) {
  Address Memory = Address::read(Inst, First);
  if (isPlainThreadWord(Inst, Memory))
    return emit(Inst);
  if (X.overlap(Memory.Base, X.RIP))
    return Context.Refuse("an address cannot be relative to both %fs and %rip");

  withScratch(Inst, [&](MCRegister Scratch) {
    op("MOV64rm", Scratch, threadWord(ThreadPointer));
    if (Memory.Base)
      op("LEA64_32r", low(Scratch), Address{.Base = X.resize(Memory.Base, 64), .Index = Scratch});
    Memory.Base = low(Scratch);
    Memory.Segment = {};
    Memory.write(Inst, First);
    guardAccess(Inst);
  });
}

/// The compiler does 64-bit integer arithmetic on addresses, so unless the sum is sure to be in the window, it is the
/// source that gets cut to 32 bits and not the result.
void WindowGuards::guardLea(const MCInst &Inst) {
  Address Memory = Address::read(Inst, 1);
  if (!X.is(Inst, "LEA64r") || (Memory.Base != X.RSP && Memory.Base != X.RIP))
    return emit(Inst);
  MCRegister Destination = Inst.getOperand(0).getReg();

  if (Memory.Base == X.RIP) {
    // Symbols lie in the window's lower half, so only a negative offset can wrap.
    MCValue Value;
    bool MayWrap = Memory.Displacement.isExpr() &&
                   Memory.Displacement.getExpr()->evaluateAsRelocatable(Value, nullptr) &&
                   Value.getConstant() < -WindowMargin;
    if (!MayWrap)
      return op("LEA64_32r", low(Destination), Memory);
    MCContext &Expressions = Context.Out.getContext();
    Memory.Displacement.setExpr(MCBinaryExpr::createSub(
        Memory.Displacement.getExpr(), MCConstantExpr::create(Value.getConstant(), Expressions), Expressions));
    op("LEA64_32r", low(Destination), Memory);
    return op("LEA64r", Destination, Address::at(Destination, Value.getConstant()));
  }

  if (!Memory.Index && Memory.Displacement.isImm() && std::abs(Memory.Displacement.getImm()) < WindowMargin)
    return op("LEA64_32r", low(Destination), Memory);
  auto AddToCut = [&](MCRegister Cut) {
    op("MOV32rr", low(Cut), low(X.RSP));
    Memory.Base = Cut;
    op("LEA64r", Destination, Memory);
  };
  if (Memory.Index == Destination)
    return withScratch(Inst, AddToCut);
  AddToCut(Destination);
}

void WindowGuards::guardString(const MCInst &Inst) {
  SmallVector<MCRegister, 2> Pointers = X.stringPointers(Inst);
  withScratch(Inst, [&](MCRegister Base) {
    op("MOV64rm", Base, runtimeWord(WindowBase));
    for (MCRegister Pointer : Pointers) {
      op("MOV32rr", low(Pointer), low(Pointer));
      op("LEA64r", Pointer, Address{.Base = Pointer, .Index = Base});
    }
    emit(withoutPrefixes(Inst));
    for (MCRegister Pointer : Pointers)
      op("MOV32rr", low(Pointer), low(Pointer));
  });
}

} // namespace occlum
