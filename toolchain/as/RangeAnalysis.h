// Decides where MPX memory guards go: it leaves out those that earlier accesses make redundant, and hoists others.
#pragma once

#include "Effect.h"
#include "Listing.h"

namespace occlum {

/// The memory guards around one instruction.
struct Checks {
  bool Operand = false;
  /// Before it, for a push or pop or to show that %rsp is near.
  std::optional<Location> Stack;
  /// On the way to the next instruction, or to the target of an unconditional jump.
  llvm::SmallVector<Location, 0> Leaving;
};

using EffectFunction = llvm::function_ref<Effect(const MCInst &)>;

llvm::DenseMap<const Item *, Checks> placeChecks(const Listing &Code, const X86 &X, EffectFunction EffectOf);

} // namespace occlum
