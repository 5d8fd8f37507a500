// Follows control flow through a listing to find whether a value in %r10, %r11 or the flags is still wanted.
#pragma once

#include "Listing.h"

namespace occlum {

/// A set of the places that guards clobber.
using Values = unsigned;
constexpr Values InR10 = 1, InR11 = 2, InCarry = 4, InOverflow = 8, InOtherFlags = 16,
                 InFlags = InCarry | InOverflow | InOtherFlags, AllValues = InR10 | InR11 | InFlags;

class Liveness {
public:
  /// A search gives up after \p Limit items, and returns the answer that is safe.
  Liveness(const Listing &Code, const X86 &X, unsigned Limit) : Code(Code), X(X), Limit(Limit) {}

  /// True only if no path from \p Place on uses the value that \p Reg has after it. \p Reg is %r11 or the flags.
  bool isDeadAfter(const Item &Place, MCRegister Reg) const;
  /// Includes every value that the code from \p Start on uses.
  Values mayRead(const Item &Start) const { return search(Start, AllValues, Doubt::Live); }
  /// Includes only values that some path from \p Start reads before it writes any part of them.
  Values surelyReads(const Item &Start) const { return search(Start, AllValues, Doubt::Dead); }

  /// What returns and indirect transfers hand on. By the ABI that is nothing.
  llvm::DenseMap<const Item *, Values> Carried;

private:
  /// The answer to give when in doubt.
  enum class Doubt { Live, Dead };

  Values search(const Item &Start, Values Asked, Doubt Assume) const;
  Values reads(const MCInst &Inst, Doubt Assume) const;
  Values readsFlags(const MCInst &Inst) const;
  Values overwrites(const MCInst &Inst, Doubt Assume) const;
  Values overwritesFlags(const MCInst &Inst, Doubt Assume) const;
  Values valueIn(const MCOperand &Operand) const;

  const Listing &Code;
  const X86 &X;
  unsigned Limit;
};

} // namespace occlum
