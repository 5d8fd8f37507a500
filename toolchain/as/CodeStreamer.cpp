#include "CodeStreamer.h"

#include "llvm/BinaryFormat/ELF.h"
#include "llvm/MC/MCAsmBackend.h"
#include "llvm/MC/MCCodeEmitter.h"
#include "llvm/MC/MCObjectWriter.h"
#include "llvm/MC/MCSectionELF.h"
#include "llvm/Support/Casting.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace llvm;

namespace occlum {

/// MCELFStreamer's finishImpl is final, but a target streamer is told first.
class CodeStreamer::EndOfFileHook final : public MCTargetStreamer {
public:
  explicit EndOfFileHook(CodeStreamer &Owner) : MCTargetStreamer(Owner), Owner(Owner) {}

  void finish() override {
    Owner.Handling = true;
    Owner.handleEndOfFile();
  }

private:
  CodeStreamer &Owner;
};

CodeStreamer::CodeStreamer(MCContext &Context, std::unique_ptr<MCAsmBackend> Backend,
                           std::unique_ptr<MCObjectWriter> ObjectWriter, std::unique_ptr<MCCodeEmitter> Encoder)
    : MCELFStreamer(Context, std::move(Backend), std::move(ObjectWriter), std::move(Encoder)) {
  new EndOfFileHook(*this); // It hands itself to the streamer, which owns it.
}

void CodeStreamer::dispatch(Item Event, PassOn Unchanged) {
  if (Handling || !getCurrentSectionOnly()->isText())
    return Unchanged();
  SaveAndRestore Nested(Handling, true);
  if (Event.What == Item::Symbol && !Event.Name->isTemporary())
    Source.Function = Event.Name->getName();
  Event.Event = Events++;
  Event.HandWritten = Source.HandWritten;
  handle(std::move(Event), Unchanged);
}

void CodeStreamer::emitLabel(MCSymbol *Name, SMLoc Loc) {
  // A section's own symbol is defined during the switch to it.
  if (Name == getCurrentSectionOnly()->getBeginSymbol())
    return MCELFStreamer::emitLabel(Name, Loc);
  dispatch({.What = Item::Symbol, .Name = Name}, [&] { MCELFStreamer::emitLabel(Name, Loc); });
}

void CodeStreamer::emitInstruction(const MCInst &Inst, const MCSubtargetInfo &Subtarget) {
  dispatch({.What = Item::Instruction, .Inst = Inst}, [&] { MCELFStreamer::emitInstruction(Inst, Subtarget); });
}

void CodeStreamer::emitBytes(StringRef Contents) {
  AfterShortAdvance = Contents == "\x02" && getCurrentSectionOnly()->getName() == ".eh_frame";
  if (!Contents.empty())
    dispatch({.What = Item::Bytes, .Contents = Contents.str()}, [&] { MCELFStreamer::emitBytes(Contents); });
}

std::pair<const MCSymbol *, const MCSymbol *> splitDifference(const MCExpr &Value) {
  const auto *Difference = dyn_cast<MCBinaryExpr>(&Value);
  if (!Difference || Difference->getOpcode() != MCBinaryExpr::Sub || !isa<MCSymbolRefExpr>(Difference->getLHS()) ||
      !isa<MCSymbolRefExpr>(Difference->getRHS()))
    return {};
  return {&cast<MCSymbolRefExpr>(Difference->getLHS())->getSymbol(),
          &cast<MCSymbolRefExpr>(Difference->getRHS())->getSymbol()};
}

/// Debugging and unwinding tables describe code without ever jumping to it.
const MCExpr *CodeStreamer::filterValue(const MCExpr *Value) {
  const auto *Section = static_cast<const MCSectionELF *>(getCurrentSectionOnly());
  return Section->getFlags() & ELF::SHF_ALLOC && Section->getName() != ".eh_frame" ? handleValue(Value) : Value;
}

void CodeStreamer::emitValueImpl(const MCExpr *Value, unsigned Size, SMLoc Loc) {
  // With guards the distance may not fit in a byte. So this advance is by nothing, and a DW_CFA_advance_loc4 follows.
  if (std::exchange(AfterShortAdvance, false) && Size == 1 && splitDifference(*Value).first) {
    MCELFStreamer::emitBytes(StringRef("\x00\x04", 2));
    Size = 4;
  }
  Value = filterValue(Value);
  dispatch({.What = Item::Data}, [&] { MCELFStreamer::emitValueImpl(Value, Size, Loc); });
}

void CodeStreamer::emitULEB128Value(const MCExpr *Value) {
  Value = filterValue(Value);
  dispatch({.What = Item::Data}, [&] { MCELFStreamer::emitULEB128Value(Value); });
}

void CodeStreamer::emitFill(const MCExpr &Size, uint64_t Value, SMLoc Loc) {
  constexpr uint64_t Nop = 0x90;
  dispatch({.What = Value == Nop ? Item::Padding : Item::Data}, [&] { MCELFStreamer::emitFill(Size, Value, Loc); });
}

void CodeStreamer::emitValueToAlignment(Align Boundary, int64_t Fill, uint8_t FillSize, unsigned Limit) {
  dispatch({.What = Item::Padding}, [&] { MCELFStreamer::emitValueToAlignment(Boundary, Fill, FillSize, Limit); });
}

void CodeStreamer::emitCodeAlignment(Align Boundary, const MCSubtargetInfo *Subtarget, unsigned Limit) {
  dispatch({.What = Item::Padding}, [&] { MCELFStreamer::emitCodeAlignment(Boundary, Subtarget, Limit); });
}

/// This defines a symbol if nothing was emitted for the line before, which the two readings may disagree on.
void CodeStreamer::emitDwarfLocDirective(unsigned File, unsigned Line, unsigned Column, unsigned Flags, unsigned Isa,
                                         unsigned Discriminator, StringRef FileName, StringRef Comment) {
  SaveAndRestore NoEvents(Handling, true);
  MCELFStreamer::emitDwarfLocDirective(File, Line, Column, Flags, Isa, Discriminator, FileName, Comment);
}

/// For `cc -g ./a.c` the compiler gives the main file a second number. LLVM's line table takes that for file 0 and
/// leaves the number unassigned, unless the name is spelt differently.
Expected<unsigned> CodeStreamer::tryEmitDwarfFileDirective(unsigned Number, StringRef Directory, StringRef Name,
                                                           std::optional<MD5::MD5Result> Checksum,
                                                           std::optional<StringRef> Text, unsigned Unit) {
  Expected<unsigned> Assigned = MCELFStreamer::tryEmitDwarfFileDirective(Number, Directory, Name, Checksum, Text, Unit);
  if (!Assigned || *Assigned == Number || Number == 0)
    return Assigned;
  std::string Path = ((Directory.empty() ? "." : Directory) + "/" + Name).str();
  return MCELFStreamer::tryEmitDwarfFileDirective(Number, "", Path, Checksum, Text, Unit);
}

void CodeStreamer::emitMarker(Item::Kind What) {
  dispatch({.What = What}, [] {});
}

} // namespace occlum
