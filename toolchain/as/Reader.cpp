#include "Reader.h"

#include "llvm/BinaryFormat/ELF.h"
#include "llvm/MC/MCAsmInfo.h"
#include "llvm/MC/MCContext.h"
#include "llvm/MC/MCSectionELF.h"
#include "llvm/Support/Casting.h"

using namespace llvm;

namespace occlum {

void Reader::handle(Item Event, PassOn Unchanged) {
  if (Event.What == Item::Instruction)
    noteOperands(Event.Inst);
  Unchanged();

  Stream *&Part = Streams[getCurrentSection()];
  if (!Part) {
    Part = &Code.Streams.emplace_back();
    Part->ContinuesInNextFile = is_contained({".init", ".fini"}, getCurrentSectionOnly()->getName());
  }
  Code.Events = Event.Event + 1;
  Part->Items.push_back(std::move(Event));
}

void Reader::noteOperands(const MCInst &Inst) {
  bool Branches = is_contained({Flow::Jump, Flow::Branch, Flow::Call}, X.flow(Inst));
  for (const MCOperand &Operand : Inst)
    if (Operand.isExpr())
      noteSymbols(*Operand.getExpr(), Branches ? Code.BranchTargets : Code.AddressTaken);
}

void Reader::noteValue(const MCExpr &Value) {
  // Debugging and unwinding tables describe code without ever jumping to it.
  const auto *Section = static_cast<const MCSectionELF *>(getCurrentSectionOnly());
  if (Section->getName().starts_with(".gcc_except_table"))
    noteExceptionTableEntry(Value);
  else if (Section->getFlags() & ELF::SHF_ALLOC && Section->getName() != ".eh_frame")
    noteSymbols(Value, Code.AddressTaken);
}

/// A call site is listed as `start - function`, `end - start` and perhaps `pad - function`. Only the pad is jumped to,
/// and it is told from a start by what follows it.
void Reader::noteExceptionTableEntry(const MCExpr &Value) {
  const auto *Difference = dyn_cast<MCBinaryExpr>(&Value);
  if (!Difference || Difference->getOpcode() != MCBinaryExpr::Sub || !isa<MCSymbolRefExpr>(Difference->getLHS()) ||
      !isa<MCSymbolRefExpr>(Difference->getRHS()))
    return noteSymbols(Value, Code.AddressTaken);
  const MCSymbol *Place = &cast<MCSymbolRefExpr>(Difference->getLHS())->getSymbol();
  const MCSymbol *Origin = &cast<MCSymbolRefExpr>(Difference->getRHS())->getSymbol();

  if (Origin == LastInExceptionTable) {
    Code.AddressTaken.erase(MaybeLandingPad);
    LastInExceptionTable = MaybeLandingPad = nullptr;
    return;
  }
  LastInExceptionTable = Place;
  MaybeLandingPad = Code.AddressTaken.insert(Place).second ? Place : nullptr;
}

static bool isDynamicTls(StringRef Specifier) {
  return is_contained({"tlsgd", "tlsld", "tlsdesc", "tlscall"}, Specifier.lower());
}

void Reader::noteSymbols(const MCExpr &Value, DenseSet<const MCSymbol *> &Into) {
  if (const auto *Reference = dyn_cast<MCSymbolRefExpr>(&Value)) {
    Into.insert(&Reference->getSymbol());
    if (Reference->getSpecifier() && isDynamicTls(getContext().getAsmInfo()->getSpecifierName(Reference->getSpecifier())))
      getContext().reportError(getStartTokLoc(),
                               "the linker rewrites dynamic TLS sequences, so they cannot hold guards; load the offset "
                               "with 'movq name@gottpoff(%rip), %rax' and add %fs:0");
  } else if (const auto *Unary = dyn_cast<MCUnaryExpr>(&Value)) {
    noteSymbols(*Unary->getSubExpr(), Into);
  } else if (const auto *Binary = dyn_cast<MCBinaryExpr>(&Value)) {
    noteSymbols(*Binary->getLHS(), Into);
    noteSymbols(*Binary->getRHS(), Into);
  }
}

void Reader::emitAssignment(MCSymbol *Name, const MCExpr *Value) {
  noteSymbols(*Value, Code.AddressTaken);
  MCELFStreamer::emitAssignment(Name, Value);
}

bool Reader::emitSymbolAttribute(MCSymbol *Name, MCSymbolAttr Attribute) {
  if (Attribute == MCSA_ELF_TypeIndFunction)
    getContext().reportError(getStartTokLoc(), "'" + Name->getName() +
                                                   "' is an ifunc, which the loader does not resolve; choose the "
                                                   "function through a pointer instead");
  return MCELFStreamer::emitSymbolAttribute(Name, Attribute);
}

} // namespace occlum
