// The streamer that both readings of a file derive from. It numbers what the parser puts into code sections and hands
// it to the subclass; everything else goes straight to the object file.
#pragma once

#include "Listing.h"

#include "llvm/MC/MCELFStreamer.h"

namespace occlum {

/// Where the statement at hand comes from, by the directives that the pass leaves in the compiler's output.
struct Origin {
  bool HandWritten = true;
  /// Empty if the input is itself the source.
  std::string File;
  unsigned Line = 0;
  StringRef Function;
};

/// The two symbols of `a - b`, or nulls if \p Value is anything else.
std::pair<const llvm::MCSymbol *, const llvm::MCSymbol *> splitDifference(const llvm::MCExpr &Value);

class CodeStreamer : public llvm::MCELFStreamer {
public:
  CodeStreamer(llvm::MCContext &Context, std::unique_ptr<llvm::MCAsmBackend> Backend,
               std::unique_ptr<llvm::MCObjectWriter> ObjectWriter, std::unique_ptr<llvm::MCCodeEmitter> Encoder);

  using PassOn = llvm::function_ref<void()>;

  void emitLabel(llvm::MCSymbol *Name, llvm::SMLoc Loc) final;
  void emitInstruction(const MCInst &Inst, const llvm::MCSubtargetInfo &Subtarget) final;
  void emitBytes(StringRef Contents) final;
  void emitValueImpl(const llvm::MCExpr *Value, unsigned Size, llvm::SMLoc Loc) final;
  void emitULEB128Value(const llvm::MCExpr *Value) final;
  void emitFill(const llvm::MCExpr &Size, uint64_t Value, llvm::SMLoc Loc) final;
  void emitValueToAlignment(llvm::Align Boundary, int64_t Fill, uint8_t FillSize, unsigned Limit) final;
  void emitCodeAlignment(llvm::Align Boundary, const llvm::MCSubtargetInfo *Subtarget, unsigned Limit) final;
  void emitDwarfLocDirective(unsigned File, unsigned Line, unsigned Column, unsigned Flags, unsigned Isa,
                             unsigned Discriminator, StringRef FileName, StringRef Comment) final;
  llvm::Expected<unsigned> tryEmitDwarfFileDirective(unsigned Number, StringRef Directory, StringRef Name,
                                                     std::optional<llvm::MD5::MD5Result> Checksum,
                                                     std::optional<StringRef> Text, unsigned Unit) final;
  /// For our own directives.
  void emitMarker(Item::Kind What);

  Origin Source;

protected:
  /// \p Unchanged emits the item as the parser gave it. What a handler emits makes no further events.
  virtual void handle(Item Event, PassOn Unchanged) = 0;
  /// Reports an expression that is stored as data for the program to use, and returns what to store.
  virtual const llvm::MCExpr *handleValue(const llvm::MCExpr *Value) = 0;
  /// Runs after the last statement. What it emits makes no events.
  virtual void handleEndOfFile() {}

private:
  class EndOfFileHook;

  void dispatch(Item Event, PassOn Unchanged);
  const llvm::MCExpr *filterValue(const llvm::MCExpr *Value);

  unsigned Events = 0;
  bool Handling = false;
  /// The last thing emitted is DW_CFA_advance_loc1, in an unwinding table that is written out by hand.
  bool AfterShortAdvance = false;
};

} // namespace occlum
