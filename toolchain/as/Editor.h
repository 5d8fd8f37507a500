// Adds instructions to a listing. They get their guards like the program's own, of either kind.
#pragma once

#include "Listing.h"

#include <map>

namespace occlum {

class Editor;

/// The spill words for what an Editor adds. The guards use Scratch, so it holds a value only where they need none.
enum class Spill : int64_t { Scratch = 16, R10 = 24, R11 = 32, Flags = 40 };

/// Items that go into the listing side by side.
class Sequence {
public:
  explicit Sequence(Editor &Edit);

  template <typename... Operands> void op(const llvm::Twine &Name, const Operands &...Values) {
    add({.What = Item::Instruction, .Inst = X.make(Name, Values...)});
  }
  void define(const llvm::MCSymbol *Name) { add({.What = Item::Symbol, .Name = Name}); }
  /// Adds bytes that are never run.
  void fill(size_t Size);
  void jump(const llvm::MCSymbol *Target);
  void jumpIf(Condition When, const llvm::MCSymbol *Target);
  void trapUnless(Condition When);
  void store(Spill Word, MCRegister Reg);
  void load(MCRegister Reg, Spill Word);
  void add(Item New);

private:
  friend class Editor;

  Editor &Edit;
  const X86 &X;
  std::vector<Item> Items;
};

/// It collects changes, and the listing stays as it is until apply.
class Editor {
public:
  Editor(Listing &Code, const X86 &X, llvm::MCContext &Symbols) : X(X), Code(Code), Symbols(Symbols) {}

  const llvm::MCSymbol *newSymbol();
  const llvm::MCExpr *reference(const llvm::MCSymbol *Name, int64_t Offset = 0) const;
  Address addressOf(const llvm::MCSymbol *Name, int64_t Offset = 0) const;
  /// A symbol of our own for \p Place, ahead of whatever is put before it.
  const llvm::MCSymbol *nameOf(const Item &Place);

  Sequence &before(const Item &Place) { return changesAt(Place).Before; }
  Sequence &instead(const Item &Place);
  Sequence &after(const Item &Place) { return changesAt(Place).After; }
  /// For code out of line, into which nothing falls.
  Sequence &atEnd(const Stream &Part);

  /// Moves every item.
  void apply();

  const X86 &X;

private:
  struct Changes {
    Sequence Before, Instead, After;
    const llvm::MCSymbol *Name = nullptr;
    bool Replaces = false;
  };

  Changes &changesAt(const Item &Place);
  void insert(Sequence &New, const Item &Place, std::vector<Item> &Out);

  Listing &Code;
  llvm::MCContext &Symbols;
  std::map<const Item *, Changes> Pending;
};

} // namespace occlum
