// What the range analysis knows at one point of the code. docs/internals/mpx.md gives the rules.
//
// The verifier proves each omitted guard again, so nothing here may know more than it does. It may know less.
#pragma once

#include "llvm/ADT/SmallVector.h"

#include <array>
#include <cstdint>
#include <optional>

namespace occlum {

/// A general register by its number in the encoding.
using Gpr = uint8_t;
constexpr Gpr StackPointer = 4, NoGpr = 16;
/// One bit for each Gpr.
using GprSet = uint16_t;

/// Base + Index * Scale.
struct Sum {
  Gpr Base = NoGpr, Index = NoGpr;
  uint8_t Scale = 1;

  bool operator==(const Sum &) const = default;
  bool uses(GprSet Registers) const { return Registers & (1 << Base | 1 << Index); }
  /// How far the sum moves when \p Reg grows by one.
  int64_t weight(Gpr Reg) const { return (Base == Reg) + (Index == Reg) * Scale; }
};

struct Location {
  Sum Registers;
  int64_t Displacement = 0;

  static Location onStack(int64_t Displacement) { return {{.Base = StackPointer}, Displacement}; }
};

/// A value is at least the data region's first byte plus Low, and at most its last byte plus High.
struct Range {
  int64_t Low, High;

  bool operator==(const Range &) const = default;
  Range operator+(int64_t Constant) const { return {Low + Constant, High + Constant}; }
  bool isWithin(int64_t Distance) const { return Low >= -Distance && High <= Distance; }
};

class Facts {
public:
  /// All that is known at a label or a call's target.
  static Facts atEntry();

  bool operator==(const Facts &) const = default;

  std::optional<Range> locate(Sum Value) const;
  /// Whether an access there can reach only the data region and its margins.
  bool covers(Location Place) const;
  /// Whether %rsp is as close to the data region as it must be at an entry.
  bool isStackNear() const { return isWithin({.Base = StackPointer}, Near); }
  /// Whether a branch target would keep a range for \p Value.
  bool survivesRounding(Sum Value) const { return isWithin(Value, Far); }
  std::optional<int64_t> maximum(Gpr Reg) const { return Reg == NoGpr ? std::nullopt : Maxima[Reg]; }

  /// The byte at \p Place is in the data region.
  void learn(Location Place);
  void narrow(Sum Value, Range Known);
  void limit(Gpr Reg, int64_t Maximum);
  void forget(GprSet Registers);
  void add(Gpr Reg, int64_t Constant);

  /// Weakens each fact to one of two strengths, as at a branch target. That makes the fixed point unique and short.
  void round();
  /// Keeps what also holds in \p Other. Both must be rounded.
  void join(const Facts &Other);

private:
  static constexpr int64_t Near = 128 << 10, Far = 512 << 10;

  bool isWithin(Sum Value, int64_t Distance) const;
  std::optional<Range> find(Sum Value) const;

  llvm::SmallVector<std::pair<Sum, Range>, 4> Ranges;
  /// Of registers that hold small unsigned numbers.
  std::array<std::optional<int32_t>, NoGpr> Maxima;
};

} // namespace occlum
