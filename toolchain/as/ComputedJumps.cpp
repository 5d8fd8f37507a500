#include "ComputedJumps.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/MC/MCValue.h"

#include <set>

using namespace llvm;

namespace occlum {
namespace {

/// What becomes of an address, in rising order.
enum class Fate { Unchanged, Computed, JumpedTo };

/// A register that holds the address, or a sum with it, before an item.
struct Holder {
  const Item *Place;
  unsigned Register;
  bool IsSum;

  auto operator<=>(const Holder &) const = default;
};

/// Follows the address through registers, as far as it goes without a call.
Fate follow(Holder First, const Listing &Code, const X86 &X) {
  Fate Result = Fate::Unchanged;
  std::set<Holder> Seen;
  for (SmallVector<Holder> Pending{First}; !Pending.empty();) {
    Holder Now = Pending.pop_back_val();
    if (!Now.Place || Now.Place->contents().What != Item::Instruction || !Seen.insert(Now).second)
      continue;
    if (Now.IsSum)
      Result = Fate::Computed;
    const Item &Current = Now.Place->contents();
    const MCInst &Inst = Current.Inst;
    MCRegister Reg = X.general(Now.Register);
    Flow After = X.flow(Inst);
    if (isIndirect(After) && Now.IsSum && X.hasOperand(Inst, Reg))
      return Fate::JumpedTo;

    bool Adds = X.is(Inst, "LEA# ADD# SUB# ADC# SBB# INC# DEC#");
    if ((Adds || X.is(Inst, "MOV64rr* MOV32rr* CMOV64rr")) && Inst.getOperand(0).isReg() &&
        X.describe(Inst).getNumDefs()) {
      auto IsSource = [&](const MCOperand &Operand) { return Operand.isReg() && X.overlap(Operand.getReg(), Reg); };
      if (any_of(drop_begin(Inst), IsSource))
        Pending.push_back({&Current.next(), *X.number(Inst.getOperand(0).getReg()), Now.IsSum || Adds});
    }
    // The forms for the accumulator have no operand for it.
    Now.IsSum |= Adds && X.describe(Inst).hasImplicitDefOfPhysReg(Reg);
    if (X.writesOperand(Inst, Reg))
      continue;
    if (After == Flow::Next || After == Flow::Branch)
      Pending.push_back({&Current.next(), Now.Register, Now.IsSum});
    if (After == Flow::Jump || After == Flow::Branch)
      Pending.push_back({Code.target(Current), Now.Register, Now.IsSum});
  }
  return Result;
}

/// If \p Current puts the address of a symbol in the code into a register: that symbol, and what becomes of it.
std::pair<const Item *, Fate> traceAddress(const Item &Current, const Listing &Code, const X86 &X) {
  const MCInst &Inst = Current.Inst;
  if (!X.is(Inst, "LEA# MOV64ri* MOV32ri* MOV64rm"))
    return {};
  std::optional<unsigned> First = X.findAddress(Inst);
  Address Memory = First ? Address::read(Inst, *First) : Address{.Displacement = Inst.getOperand(1)};
  MCValue Value;
  if (!Memory.Displacement.isExpr() || !Memory.Displacement.getExpr()->evaluateAsRelocatable(Value, nullptr) ||
      Value.getSubSym() || (X.is(Inst, "MOV64rm") && !Value.getSpecifier()))
    return {};
  const Item *Base = Code.Definitions.lookup(Value.getAddSym());
  if (!Base || !Base->HandWritten || Base->contents().What != Item::Instruction)
    return {};
  bool IsSum = Value.getConstant() || Memory.Index || (Memory.Base && Memory.Base != X.RIP);
  return {Base, follow({&Current.next(), *X.number(Inst.getOperand(0).getReg()), IsSum}, Code, X)};
}

/// A function ends where another starts. Other files' entries into it count as part of it.
std::vector<const Item *> instructionsAround(const Item &Base, const Stream &Part) {
  std::vector<const Item *> Entries;
  for (const Item &Current : Part.Items) {
    if (Current.What == Item::Symbol && isFunction(*Current.Name)) {
      if (&Current > &Base.contents())
        break;
      Entries.clear();
    }
    if (Current.What == Item::Instruction && Current.HandWritten && Current.NativeEnd > Current.NativeStart)
      Entries.push_back(&Current);
  }
  return Entries;
}

/// A binary search for the distance in %r10.
void addSearch(Sequence &Out, Editor &Edit, const Shadow &Range, ArrayRef<const Item *> Entries, const MCSymbol *Missed,
               Arrival Arrive) {
  size_t Middle = Entries.size() / 2;
  ArrayRef<const Item *> Halves[] = {Entries.take_front(Middle), Entries.drop_front(Middle + 1)};
  const MCSymbol *Names[] = {Halves[0].empty() ? Missed : Edit.newSymbol(),
                             Halves[1].empty() ? Missed : Edit.newSymbol()};
  Out.op("CMP64ri32", Edit.X.R10, Range.distanceTo(*Entries[Middle]));
  Out.jumpIf(Less, Names[0]);
  Out.jumpIf(Greater, Names[1]);
  Arrive(Out, *Entries[Middle]);
  for (auto [Half, Name] : zip(Halves, Names))
    if (!Half.empty()) {
      Out.define(Name);
      addSearch(Out, Edit, Range, Half, Missed, Arrive);
    }
}

} // namespace

std::vector<Shadow> findShadows(const Listing &Code, const X86 &X) {
  DenseMap<const Item *, Fate> Fates;
  for (const Stream &Part : Code.Streams)
    for (const Item &Current : Part.Items)
      if (Current.What == Item::Instruction && Current.HandWritten) {
        auto [Base, Outcome] = traceAddress(Current, Code, X);
        Fates[Base] = std::max(Fates[Base], Outcome);
      }

  std::vector<Shadow> Shadows;
  for (const Stream &Part : Code.Streams)
    for (const Item &Current : Part.Items)
      if (Fate Outcome = Fates.lookup(&Current); Outcome != Fate::Unchanged)
        Shadows.push_back({&Part, &Current, instructionsAround(Current, Part), Outcome == Fate::JumpedTo});
  erase_if(Shadows, [](const Shadow &Range) { return Range.Entries.empty(); });
  return Shadows;
}

void addLookup(Sequence &Out, Editor &Edit, const Shadow &Range, Arrival Arrive) {
  const X86 &X = Edit.X;
  const MCSymbol *Missed = Edit.newSymbol();
  Out.op("LEA64r", X.R10, Edit.addressOf(Range.Landing));
  Out.op("NEG64r", X.R10, X.R10);
  Out.op("ADD64rr", X.R10, X.R10, X.R11);
  addSearch(Out, Edit, Range, Range.Entries, Missed, Arrive);
  Out.define(Missed);
}

} // namespace occlum
