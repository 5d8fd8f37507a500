// Jumps to `symbol + distance`, where the distance counts the bytes of the code as it is written.
//
// Guards move the code, so the symbol's value becomes an address in a *shadow*: a range of filler as large as the
// function would be with no guards. An address in it can mean only one instruction, and each indirect transfer first
// looks its target up there. One that is missed finds no label, and faults.
#pragma once

#include "Editor.h"

namespace occlum {

struct Shadow {
  const Stream *Part;
  const Item *Base;
  /// The instructions of the function around Base, in order.
  std::vector<const Item *> Entries;
  /// The sum is seen to reach an indirect transfer.
  bool IsJumpedTo = false;
  /// The value that stands for Base.
  const llvm::MCSymbol *Landing = nullptr;

  int64_t distanceTo(const Item &Entry) const { return Entry.NativeStart - Base->NativeStart; }
};

/// Finds the symbols in the code on whose addresses hand-written code does arithmetic.
std::vector<Shadow> findShadows(const Listing &Code, const X86 &X);

/// Adds what goes on at an instruction, once the guards' registers are free again.
using Arrival = llvm::function_ref<void(Sequence &, const Item &)>;

/// Adds code that goes to the instruction for which %r11 stands, and falls through if %r11 is not in the shadow. It
/// clobbers %r10 and the flags.
void addLookup(Sequence &Out, Editor &Edit, const Shadow &Range, Arrival Arrive);

} // namespace occlum
