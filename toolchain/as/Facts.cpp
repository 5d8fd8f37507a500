#include "Facts.h"

#include "llvm/ADT/STLExtras.h"

using namespace llvm;

namespace occlum {

static constexpr int64_t Margin = 1 << 20, Limit = int64_t{1} << 32;
static constexpr int64_t LargestAccess = 108; // fnsave

static Range meet(Range A, Range B) { return {std::max(A.Low, B.Low), std::min(A.High, B.High)}; }

Facts Facts::atEntry() {
  Facts Known;
  Known.narrow({.Base = StackPointer}, {-Near, Near});
  return Known;
}

std::optional<Range> Facts::find(Sum Value) const {
  for (const auto &[Key, Known] : Ranges)
    if (Key == Value)
      return Known;
  return std::nullopt;
}

std::optional<Range> Facts::locate(Sum Value) const {
  std::optional<Range> Whole = find(Value);
  std::optional<int64_t> Index = maximum(Value.Index);
  std::optional<Range> Base = Index && Value.Base != NoGpr ? find({.Base = Value.Base}) : std::nullopt;
  if (!Base)
    return Whole;
  Range FromParts{Base->Low, Base->High + *Index * Value.Scale};
  return Whole ? meet(*Whole, FromParts) : FromParts;
}

bool Facts::covers(Location Place) const {
  std::optional<Range> Known = locate(Place.Registers);
  return Known && (*Known + Place.Displacement).isWithin(Margin - LargestAccess);
}

bool Facts::isWithin(Sum Value, int64_t Distance) const {
  std::optional<Range> Known = find(Value);
  return Known && Known->isWithin(Distance);
}

void Facts::learn(Location Place) {
  auto [Value, Displacement] = Place;
  narrow(Value, {-Displacement, -Displacement});
  if (std::optional<int64_t> Index = maximum(Value.Index); Index && Value.Base != NoGpr)
    narrow({.Base = Value.Base}, {-Displacement - *Index * Value.Scale, -Displacement});
}

void Facts::narrow(Sum Value, Range Known) {
  if (!Known.isWithin(Limit))
    return;
  for (auto &[Key, Old] : Ranges)
    if (Key == Value) {
      Old = meet(Old, Known);
      return;
    }
  Ranges.emplace_back(Value, Known);
}

void Facts::limit(Gpr Reg, int64_t Maximum) {
  if (Maximum >= 0 && Maximum <= Margin)
    Maxima[Reg] = Maximum;
}

void Facts::forget(GprSet Registers) {
  erase_if(Ranges, [&](const auto &Fact) { return Fact.first.uses(Registers); });
  for (auto [Reg, Maximum] : enumerate(Maxima))
    if (Registers >> Reg & 1)
      Maximum.reset();
}

void Facts::add(Gpr Reg, int64_t Constant) {
  for (auto &[Key, Known] : Ranges)
    Known = Known + Key.weight(Reg) * Constant;
  erase_if(Ranges, [](const auto &Fact) { return !Fact.second.isWithin(Limit); });
  Maxima[Reg].reset();
}

void Facts::round() {
  erase_if(Ranges, [](const auto &Fact) { return !Fact.second.isWithin(Far); });
  for (auto &[Key, Known] : Ranges)
    Known = Known.isWithin(Near) ? Range{-Near, Near} : Range{-Far, Far};
  for (std::optional<int32_t> &Maximum : Maxima)
    if (Maximum && *Maximum > UINT16_MAX)
      Maximum.reset();
    else if (Maximum)
      Maximum = *Maximum > UINT8_MAX ? UINT16_MAX : UINT8_MAX;
}

void Facts::join(const Facts &Other) {
  erase_if(Ranges, [&](const auto &Fact) { return !Other.find(Fact.first); });
  for (auto &[Key, Known] : Ranges)
    if (Range Theirs = *Other.find(Key); Theirs.High > Known.High)
      Known = Theirs;
  for (auto [Mine, Theirs] : zip(Maxima, Other.Maxima))
    Mine = Mine && Theirs ? std::max(Mine, Theirs) : std::nullopt;
}

} // namespace occlum
