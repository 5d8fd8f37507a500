// The first reading of a file: it fills a listing, and writes nothing.
#pragma once

#include "CodeStreamer.h"

#include <map>

namespace occlum {

class Reader final : public CodeStreamer {
public:
  template <typename... StreamerArguments>
  Reader(Listing &Code, const X86 &X, StreamerArguments &&...Arguments)
      : CodeStreamer(std::forward<StreamerArguments>(Arguments)...), Code(Code), X(X) {}

  void emitAssignment(llvm::MCSymbol *Name, const llvm::MCExpr *Value) override;
  bool emitSymbolAttribute(llvm::MCSymbol *Name, llvm::MCSymbolAttr Attribute) override;
  /// Gives the items their places in the code with no guards, once the parser has finished.
  void measure();

private:
  void handle(Item Event, PassOn Unchanged) override;
  const llvm::MCExpr *handleValue(const llvm::MCExpr *Value) override;
  const llvm::MCSymbol *markPlace();
  void noteExceptionTableEntry(const llvm::MCExpr &Value);
  void noteSymbols(const llvm::MCExpr &Value, llvm::DenseSet<const llvm::MCSymbol *> &Into);
  void noteOperands(const MCInst &Inst);

  Listing &Code;
  const X86 &X;
  std::map<llvm::MCSectionSubPair, Stream *> Streams;
  /// By event, symbols before and after each hand-written item.
  std::vector<std::pair<const llvm::MCSymbol *, const llvm::MCSymbol *>> Extents;
  /// The symbol of the last entry of an exception table, if nothing else had taken its address.
  const llvm::MCSymbol *MaybeLandingPad = nullptr;
  /// That symbol in any case.
  const llvm::MCSymbol *LastInExceptionTable = nullptr;
};

} // namespace occlum
