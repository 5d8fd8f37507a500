#include "Reader.h"

#include "llvm/MC/MCAsmInfo.h"
#include "llvm/MC/MCAssembler.h"
#include "llvm/MC/MCContext.h"
#include "llvm/Support/Casting.h"

using namespace llvm;

namespace occlum {

const MCSymbol *Reader::markPlace() {
  MCSymbol *Mark = getContext().createTempSymbol();
  emitLabel(Mark, {});
  return Mark;
}

void Reader::handle(Item Event, PassOn Unchanged) {
  if (Event.What == Item::Instruction)
    noteOperands(Event.Inst);
  const MCSymbol *Start = Event.HandWritten ? markPlace() : nullptr;
  Unchanged();
  Extents.emplace_back(Start, Start ? markPlace() : nullptr);

  Stream *&Part = Streams[getCurrentSection()];
  if (!Part) {
    Part = &Code.Streams.emplace_back();
    Part->ContinuesInNextFile = is_contained({".init", ".fini"}, getCurrentSectionOnly()->getName());
  }
  Code.Events = Event.Event + 1;
  Part->Items.push_back(std::move(Event));
}

void Reader::measure() {
  for (auto [Section, Part] : Streams) {
    Part->NativeSize = getAssembler().getSectionAddressSize(*Section.first);
    for (Item &Current : Part->Items)
      if (auto [Start, End] = Extents[Current.Event]; Start) {
        Current.NativeStart = getAssembler().getSymbolOffset(*Start);
        Current.NativeEnd = getAssembler().getSymbolOffset(*End);
      }
  }
}

void Reader::noteOperands(const MCInst &Inst) {
  for (const MCOperand &Operand : Inst)
    if (Operand.isExpr())
      noteSymbols(*Operand.getExpr(), isDirect(X.flow(Inst)) ? Code.BranchTargets : Code.AddressTaken);
}

const MCExpr *Reader::handleValue(const MCExpr *Value) {
  if (getCurrentSectionOnly()->getName().starts_with(".gcc_except_table"))
    noteExceptionTableEntry(*Value);
  else
    noteSymbols(*Value, Code.AddressTaken);
  return Value;
}

/// A call site is listed as `start - function`, `end - start` and perhaps `pad - function`. Only the pad is jumped to,
/// and it is told from a start by what follows it.
void Reader::noteExceptionTableEntry(const MCExpr &Value) {
  auto [Place, Origin] = splitDifference(Value);
  if (!Place)
    return noteSymbols(Value, Code.AddressTaken);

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
    if (Reference->getSpecifier() &&
        isDynamicTls(getContext().getAsmInfo()->getSpecifierName(Reference->getSpecifier())))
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
  noteSymbols(*Value, Code.Aliased);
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
