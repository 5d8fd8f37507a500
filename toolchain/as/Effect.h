// What one instruction means to the range analysis, once the MPX guards have expanded it.
#pragma once

#include "Facts.h"
#include "X86.h"

namespace occlum {

/// A register's new value, where the analysis can follow it.
struct Assignment {
  enum Kind {
    None,
    Copy,        ///< Source.Base
    Offset,      ///< Source + Constant
    DataAddress, ///< Constant, from a symbol in the data region
    AtMost,      ///< a number in 0..Constant
    Multiple,    ///< Source.Base * Constant, if that is a small number
  };

  Kind How = None;
  Gpr Destination = NoGpr;
  Sum Source = {};
  int64_t Constant = 0;
};

struct Effect {
  /// The memory operand, unless it is safe as it stands or the expansion is opaque.
  std::optional<Address> Operand;
  /// The same, if its displacement is a number.
  std::optional<Location> OperandPlace;
  /// Whether the operand's first byte is accessed whatever happens.
  bool AlwaysAccesses = true;
  /// The word that it pushes or pops.
  std::optional<Location> StackPlace;
  /// The expansion brings its own guards. It needs, and leaves, just what an entry does.
  bool Opaque = false;
  GprSet Written = 0;
  Assignment Result;

  bool addsConstant() const {
    return Result.How == Assignment::Offset && Result.Source == Sum{.Base = Result.Destination};
  }
  void apply(Facts &Known) const;
};

/// Which instructions the guards expand, and how.
enum class Expansion { Plain, String, BitString, MaskedMove, ThreadLocal, SpellsLabel };

Effect effectOf(const MCInst &Inst, Expansion How, const X86 &X);
Address toAddress(Location Place, const X86 &X);

} // namespace occlum
