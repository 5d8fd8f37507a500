#include "Editor.h"

#include "llvm/BinaryFormat/ELF.h"
#include "llvm/MC/MCContext.h"
#include "llvm/MC/MCSymbolELF.h"

using namespace llvm;

namespace occlum {

Sequence::Sequence(Editor &Edit) : Edit(Edit), X(Edit.X) {}

void Sequence::add(Item New) {
  New.Added = true;
  Items.push_back(std::move(New));
}

void Sequence::fill(size_t Size) {
  constexpr char Breakpoint = '\xCC';
  add({.What = Item::Bytes, .Contents = std::string(Size, Breakpoint)});
}

void Sequence::jump(const MCSymbol *Target) { op("JMP_1", Edit.reference(Target)); }

void Sequence::jumpIf(Condition When, const MCSymbol *Target) { op("JCC_1", Edit.reference(Target), int64_t{When}); }

void Sequence::trapUnless(Condition When) {
  const MCSymbol *Fine = Edit.newSymbol();
  jumpIf(When, Fine);
  op("TRAP");
  define(Fine);
}

void Sequence::store(Spill Word, MCRegister Reg) {
  op("MOV64mr", Address::at({}, int64_t(Word), X.FS), Reg);
  Items.back().Inst.setFlags(ReachesSpillWord);
}

void Sequence::load(MCRegister Reg, Spill Word) {
  op("MOV64rm", Reg, Address::at({}, int64_t(Word), X.FS));
  Items.back().Inst.setFlags(ReachesSpillWord);
}

const MCSymbol *Editor::newSymbol() {
  MCSymbol *Name = Symbols.createTempSymbol();
  static_cast<MCSymbolELF *>(Name)->setBinding(ELF::STB_LOCAL);
  return Name;
}

const MCExpr *Editor::reference(const MCSymbol *Name, int64_t Offset) const {
  const MCExpr *Plain = MCSymbolRefExpr::create(Name, Symbols);
  return Offset ? MCBinaryExpr::createAdd(Plain, MCConstantExpr::create(Offset, Symbols), Symbols) : Plain;
}

Address Editor::addressOf(const MCSymbol *Name, int64_t Offset) const {
  return {.Base = X.RIP, .Displacement = MCOperand::createExpr(reference(Name, Offset))};
}

Editor::Changes &Editor::changesAt(const Item &Place) {
  return Pending.try_emplace(&Place, Changes{Sequence(*this), Sequence(*this), Sequence(*this)}).first->second;
}

const MCSymbol *Editor::nameOf(const Item &Place) {
  const MCSymbol *&Name = changesAt(Place).Name;
  if (!Name)
    Name = newSymbol();
  return Name;
}

Sequence &Editor::instead(const Item &Place) {
  changesAt(Place).Replaces = true;
  return changesAt(Place).Instead;
}

Sequence &Editor::atEnd(const Stream &Part) {
  const Item &End = Part.Items.back();
  Sequence &Tail = before(End);
  if (Tail.Items.empty() && Part.ContinuesInNextFile) {
    const MCSymbol *Onwards = newSymbol();
    Tail.jump(Onwards);
    changesAt(End).Instead.define(Onwards);
  } else if (Tail.Items.empty()) {
    Tail.op("TRAP");
  }
  return Tail;
}

void Editor::insert(Sequence &New, const Item &Place, std::vector<Item> &Out) {
  for (Item &Added : New.Items) {
    Added.Event = Place.Event;
    if (Added.What == Item::Instruction && isDirect(X.flow(Added.Inst)))
      Code.BranchTargets.insert(branchSymbol(Added.Inst));
    Out.push_back(std::move(Added));
  }
}

void Editor::apply() {
  if (Pending.empty())
    return;
  for (Stream &Part : Code.Streams) {
    std::vector<Item> Out;
    for (const Item &Current : Part.Items) {
      auto Found = Pending.find(&Current);
      if (Found == Pending.end()) {
        Out.push_back(Current);
        continue;
      }
      Changes &Here = Found->second;
      if (Here.Name)
        Out.push_back({.What = Item::Symbol, .Event = Current.Event, .Name = Here.Name, .Added = true});
      insert(Here.Before, Current, Out);
      insert(Here.Instead, Current, Out);
      if (!Here.Replaces || Current.Error)
        Out.push_back(Current);
      insert(Here.After, Current, Out);
      Pending.erase(Found);
    }
    Part.Items = std::move(Out);
  }
  Code.index();
}

} // namespace occlum
