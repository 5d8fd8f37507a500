// The second reading of a file: it follows the plan in the listing, and writes the object file.
#pragma once

#include "CodeStreamer.h"
#include "Guards.h"

#include "llvm/ADT/MapVector.h"

#include <map>

namespace llvm {
class MCAsmParser;
}

namespace occlum {

class Writer final : public CodeStreamer {
public:
  template <typename... StreamerArguments>
  Writer(const Listing &Code, const X86 &X, StreamerArguments &&...Arguments)
      : CodeStreamer(std::forward<StreamerArguments>(Arguments)...), Code(Code), X(X) {}

  void start(llvm::MCAsmParser &Parser, GuardFactory CreateGuards);

private:
  void handle(Item Event, PassOn Unchanged) override;
  void handleEndOfFile() override;
  const llvm::MCExpr *handleValue(const llvm::MCExpr *Value) override;
  llvm::MCSymbol *counterpart(const llvm::MCSymbol *Added);
  const llvm::MCExpr *rewrite(const llvm::MCExpr *Value,
                              llvm::function_ref<const llvm::MCSymbol *(const llvm::MCSymbol &)> Replace);
  void writeAdded(const Item &Added);
  void writeInstruction(MCInst Inst, const Item &Place);
  void writeEnd(const Item &End);
  void writeNote();
  void writeStop();
  void refuse(const llvm::Twine &Message);
  [[noreturn]] void abandon();

  const Listing &Code;
  const X86 &X;
  llvm::MCAsmParser *Parser = nullptr;
  std::unique_ptr<Guards> Guard;
  /// The items that each event stands for: none if it merged into a later one, several if bytes were decoded or code
  /// was added.
  std::vector<llvm::SmallVector<const Item *, 1>> ItemsByEvent;
  /// This reading's symbol for each that was added to the listing.
  llvm::DenseMap<const llvm::MCSymbol *, llvm::MCSymbol *> AddedSymbols;
  /// For each subsection, the stubs through which it reaches weak symbols.
  std::map<llvm::MCSectionSubPair, llvm::MapVector<const llvm::MCSymbol *, llvm::MCSymbol *>> WeakStubs;
};

} // namespace occlum
