#include "Listing.h"

#include "llvm/BinaryFormat/ELF.h"
#include "llvm/MC/MCSymbolELF.h"
#include "llvm/MC/MCValue.h"

using namespace llvm;

namespace occlum {

static const MCSymbolELF &elf(const MCSymbol &Name) { return static_cast<const MCSymbolELF &>(Name); }

bool isLocal(const MCSymbol &Name) { return elf(Name).getBinding() == ELF::STB_LOCAL; }
bool isWeak(const MCSymbol &Name) { return elf(Name).getBinding() == ELF::STB_WEAK || Name.isWeakExternal(); }
bool isFunction(const MCSymbol &Name) { return elf(Name).getType() == ELF::STT_FUNC; }

const MCSymbol *branchSymbol(const MCInst &Branch) {
  MCValue Value;
  const MCOperand &Operand = Branch.getOperand(0);
  if (!Operand.isExpr() || !Operand.getExpr()->evaluateAsRelocatable(Value, nullptr))
    return nullptr;
  return Value.getSubSym() || Value.getConstant() ? nullptr : Value.getAddSym();
}

bool neverReturns(const Item &Call) {
  const Item *Current = &Call.next();
  while (Current->What == Item::Symbol)
    Current = &Current->next();
  return Current->What == Item::NoReturn;
}

void Listing::index() {
  Definitions.clear();
  for (const Stream &Part : Streams)
    for (const Item &Current : Part.Items)
      if (Current.What == Item::Symbol)
        Definitions[Current.Name] = &Current;
}

bool Listing::mayBeReachedIndirectly(const MCSymbol &Name) const {
  return AddressTaken.contains(&Name) || !isLocal(Name);
}

bool Listing::isEntry(const Item &Place) const {
  return Place.What == Item::Symbol && (BranchTargets.contains(Place.Name) || mayBeReachedIndirectly(*Place.Name));
}

const Item *Listing::target(const Item &Branch) const { return Definitions.lookup(branchSymbol(Branch.Inst)); }

} // namespace occlum
