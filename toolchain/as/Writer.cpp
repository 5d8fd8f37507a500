#include "Writer.h"

#include "llvm/BinaryFormat/ELF.h"
#include "llvm/MC/MCAsmInfo.h"
#include "llvm/MC/MCContext.h"
#include "llvm/MC/MCParser/MCAsmParser.h"
#include "llvm/MC/MCSectionELF.h"
#include "llvm/Support/Casting.h"

using namespace llvm;

namespace occlum {

static constexpr uint32_t AbiVersion = 2;
static constexpr uint32_t NoteType = 1;

void Writer::start(MCAsmParser &NewParser, GuardFactory CreateGuards) {
  Parser = &NewParser;
  Guard = CreateGuards(
      {*this, *getContext().getSubtargetInfo(), X, Code, [this](const Twine &Message) { refuse(Message); }});
  ItemsByEvent.resize(Code.Events);
  for (const Stream &Part : Code.Streams)
    for (const Item &Planned : Part.Items)
      ItemsByEvent[Planned.Event].push_back(&Planned);
}

void Writer::refuse(const Twine &Message) { Parser->printError(getStartTokLoc(), Message); }

/// The parser has taken another path than in the first reading, so the rest of the plan is void.
void Writer::abandon() {
  refuse("guards change the size of instructions, so no condition or count may depend on it");
  exit(1);
}

void Writer::handle(Item Event, PassOn Unchanged) {
  if (Event.Event >= ItemsByEvent.size())
    abandon();
  for (const Item *Planned : ItemsByEvent[Event.Event]) {
    if (Planned->Error) {
      refuse(Planned->Error);
      if (Event.What == Item::Symbol)
        Unchanged();
      continue;
    }
    if (Planned->Warning)
      Parser->Warning(getStartTokLoc(), Planned->Warning);
    if (Planned->NeedsLabel)
      Guard->emitLabel();

    if (Planned->What == Item::End)
      writeEnd(*Planned);
    else if (Planned->Added)
      writeAdded(*Planned);
    else if (Planned->What != Event.What || Planned->Inst.getOpcode() != Event.Inst.getOpcode())
      abandon();
    else if (Planned->What == Item::Instruction)
      writeInstruction(Event.Inst, *Planned);
    else if (Planned->What == Item::ReturnLabel)
      Guard->emitReturnLabel();
    else if (Planned->What == Item::NoReturn)
      writeStop();
    else
      Unchanged();
  }
}

MCSymbol *Writer::counterpart(const MCSymbol *Added) {
  MCSymbol *&Own = AddedSymbols[Added];
  if (!Own)
    Own = getContext().createTempSymbol();
  return Own;
}

/// Replaces each symbol for which \p Replace has another.
const MCExpr *Writer::rewrite(const MCExpr *Value, function_ref<const MCSymbol *(const MCSymbol &)> Replace) {
  if (const auto *Reference = dyn_cast<MCSymbolRefExpr>(Value)) {
    const MCSymbol *Added = Replace(Reference->getSymbol());
    return Added ? MCSymbolRefExpr::create(counterpart(Added), Reference->getSpecifier(), getContext()) : Value;
  }
  if (const auto *Unary = dyn_cast<MCUnaryExpr>(Value))
    return MCUnaryExpr::create(Unary->getOpcode(), rewrite(Unary->getSubExpr(), Replace), getContext(),
                               Value->getLoc());
  if (const auto *Binary = dyn_cast<MCBinaryExpr>(Value))
    return MCBinaryExpr::create(Binary->getOpcode(), rewrite(Binary->getLHS(), Replace),
                                rewrite(Binary->getRHS(), Replace), getContext(), Value->getLoc());
  return Value;
}

const MCExpr *Writer::handleValue(const MCExpr *Value) {
  if (Code.Landings.empty())
    return Value;
  return rewrite(Value, [&](const MCSymbol &Name) { return Code.Landings.lookup(Name.getName()); });
}

void Writer::writeAdded(const Item &Added) {
  if (Added.What == Item::Symbol)
    return emitLabel(counterpart(Added.Name), {});
  if (Added.What == Item::Bytes)
    return emitBytes(Added.Contents);
  auto LandingOrSelf = [&](const MCSymbol &Name) {
    const MCSymbol *Landing = Code.Landings.lookup(Name.getName());
    return Landing ? Landing : &Name;
  };
  MCInst Inst = Added.Inst;
  for (MCOperand &Operand : Inst)
    if (Operand.isExpr())
      Operand.setExpr(rewrite(Operand.getExpr(), LandingOrSelf));
  writeInstruction(Inst, Added);
}

void Writer::writeInstruction(MCInst Inst, const Item &Place) {
  if (const char *Reason = whyForbidden(Inst, X))
    return refuse(Reason);
  Inst.setFlags(Place.Inst.getFlags());
  for (MCOperand &Operand : Inst)
    if (Operand.isExpr() && !isDirect(X.flow(Inst)))
      Operand.setExpr(handleValue(Operand.getExpr()));
  // A direct branch to address 0 would leave the code. The stub's guarded jump faults only if it is taken.
  if (Place.TargetMayBeNull) {
    MCSymbol *&Stub = WeakStubs[getCurrentSection()][branchSymbol(Inst)];
    if (!Stub)
      Stub = getContext().createTempSymbol();
    Inst.getOperand(0).setExpr(MCSymbolRefExpr::create(Stub, getContext()));
  }
  Guard->emitGuarded(Inst, Place);
}

void Writer::writeStop() { emitInstruction(X.make("TRAP"), *getContext().getSubtargetInfo()); }

void Writer::writeEnd(const Item &End) {
  if (End.FallenInto)
    writeStop();
  MCContext &Context = getContext();
  uint32_t ThroughGot = *Context.getAsmInfo()->getSpecifierForName("GOTPCREL");
  for (auto [Weak, Stub] : WeakStubs[getCurrentSection()]) {
    emitLabel(Stub, {});
    Guard->emitJumpThrough(
        {.Base = X.RIP, .Displacement = MCOperand::createExpr(MCSymbolRefExpr::create(Weak, ThroughGot, Context))});
  }
}

/// The group leaves one note in a program, and --gc-sections must not take that.
void Writer::writeNote() {
  const StringRef Owner("Occlum", sizeof "Occlum");
  switchSection(getContext().getELFSection(".note.occlum", ELF::SHT_NOTE,
                                           ELF::SHF_ALLOC | ELF::SHF_GROUP | ELF::SHF_GNU_RETAIN, 0,
                                           "occlum.note." + Twine(AbiVersion) + "." + Twine(Guard->kind()), true));
  emitInt32(Owner.size());
  emitInt32(2 * sizeof(uint32_t));
  emitInt32(NoteType);
  emitBytes(Owner);
  emitValueToAlignment(Align(4), 0, 1, 0);
  emitInt32(AbiVersion);
  emitInt32(Guard->kind());
}

void Writer::handleEndOfFile() {
  Guard->emitSharedCode();
  writeNote();
}

} // namespace occlum
