// What the first reading of a file learns about its code, and the plan that the second reading follows.
//
// The parser reports the same events in both readings, so an event's number ties the two together. Symbols and
// expressions here belong to the first reading, and are never emitted.
#pragma once

#include "X86.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/MC/MCSymbol.h"

#include <deque>
#include <vector>

namespace llvm {
class MCCodeEmitter;
class MCDisassembler;
class MCSubtargetInfo;
} // namespace llvm

namespace occlum {

/// One element of a code section.
struct Item {
  enum Kind {
    Symbol,
    Instruction,
    Bytes,       ///< Constants, which may turn out to be instructions.
    Data,        ///< Values that cannot be instructions.
    Padding,     ///< Alignment.
    ReturnLabel, ///< The .occlum_return_label directive.
    NoReturn,    ///< The .occlum_noreturn directive, after a call.
    End,
  };

  Kind What;
  unsigned Event = 0;
  bool HandWritten = true;
  const llvm::MCSymbol *Name = nullptr;
  MCInst Inst = {};
  std::string Contents = {};
  /// Where hand-written code would start and end in its section if there were no guards.
  int64_t NativeStart = 0, NativeEnd = 0;

  /// It is decoded from Bytes, or is our own, so the parser does not report it. It names only symbols of our own.
  bool Added = false;
  /// Control can arrive here from the item before.
  bool FallenInto = false;
  bool NeedsLabel = false;
  /// The instruction branches to a weak symbol that this file does not define.
  bool TargetMayBeNull = false;
  const char *Error = nullptr, *Warning = nullptr;

  /// Items of a stream lie side by side, and the last is End.
  const Item &next() const { return this[1]; }
  /// The first item from here on that is neither a symbol nor padding.
  const Item &contents() const { return What == Symbol || What == Padding ? next().contents() : *this; }
};

/// The items of one subsection.
struct Stream {
  std::vector<Item> Items;
  /// The linker joins pieces of .init and .fini into one function.
  bool ContinuesInNextFile = false;
  /// The size that the whole section would have with no guards.
  int64_t NativeSize = 0;
};

struct Listing {
  std::deque<Stream> Streams;
  unsigned Events = 0;
  llvm::DenseSet<const llvm::MCSymbol *> BranchTargets;
  /// Symbols that the running program may use as values.
  llvm::DenseSet<const llvm::MCSymbol *> AddressTaken;
  /// Symbols in the definitions of others.
  llvm::DenseSet<const llvm::MCSymbol *> Aliased;
  llvm::DenseMap<const llvm::MCSymbol *, const Item *> Definitions;
  /// Wherever the program uses a symbol of this name as a value, it gets that symbol of our own instead.
  llvm::StringMap<const llvm::MCSymbol *> Landings;
  /// Whether any hand-written instruction names the register.
  bool HandUsesR10 = false, HandUsesR11 = false;

  /// Fills Definitions anew.
  void index();
  bool mayBeReachedIndirectly(const llvm::MCSymbol &Name) const;
  /// Whether control can arrive at this item from elsewhere.
  bool isEntry(const Item &Place) const;
  /// Where a direct branch goes, if that is in this file's code.
  const Item *target(const Item &Branch) const;
};

/// The symbol that a direct branch names, or null if its operand is anything but a plain symbol.
const llvm::MCSymbol *branchSymbol(const MCInst &Branch);

bool isLocal(const llvm::MCSymbol &Name);
bool isWeak(const llvm::MCSymbol &Name);
bool isFunction(const llvm::MCSymbol &Name);

/// Whether the pass marks this call as one that never returns.
bool neverReturns(const Item &Call);

// The steps between the readings, in their order.

/// Turns the Bytes that get executed into instructions.
void decodeBytes(Listing &Code, const X86 &X, const llvm::MCDisassembler &Disassembler);

/// Joins each lone prefix to its instruction, or drops it if it has no effect there.
void joinPrefixes(Listing &Code, const X86 &X, const llvm::MCCodeEmitter &Encoder,
                  const llvm::MCSubtargetInfo &Subtarget);

/// Puts a trap in the place of each instruction that a correct program never runs here.
void trapUnavailable(Listing &Code, const X86 &X);

/// Turns `lea 0(%rip)`, and the same with another number, into a use of a symbol at the instruction that it means.
void nameDistances(Listing &Code, const X86 &X, llvm::MCContext &Symbols);

/// Makes hand-written calls, returns and indirect jumps keep %r10, %r11 and the flags, and computed jumps land right.
void carryValues(Listing &Code, const X86 &X, llvm::MCContext &Symbols);

/// Rewrites `popf`, and the branches that have only a short form.
void substitute(Listing &Code, const X86 &X, llvm::MCContext &Symbols);

/// Decides where labels go, and finds what the guards would break.
void plan(Listing &Code, const X86 &X);

} // namespace occlum
