// An access teaches the same with or without its guard. So the facts are found first, and then a guard goes wherever
// they fall short.
//
// Hoisting moves a guard from after a branch target to the edges into it that lack its fact, which for a loop is the
// way in. Only an access that is sure to follow is hoisted, so a hoisted guard fails only where that access would have.

#include "RangeAnalysis.h"

#include "FlowGraph.h"

#include <set>

using namespace llvm;

namespace occlum {
namespace {

/// How many instructions after a branch target are searched for guards to hoist.
constexpr unsigned HoistingReach = 64;

struct Hoist {
  Location Place;
  /// How many edges into the branch target bring the fact along, and how many need the guard.
  unsigned Spared = 0, Guarded = 0;
};

class Analysis {
public:
  Analysis(const Listing &Code, const X86 &X, EffectFunction EffectOf)
      : Nodes(buildFlowGraph(Code, X)), Placed(Nodes.size()) {
    for (const Node &Current : Nodes)
      Effects.push_back(EffectOf(Current.Place->Inst));
  }

  DenseMap<const Item *, Checks> run() {
    solve();
    for (auto [Index, Current] : enumerate(Nodes))
      if (Current.IsJoin && !Current.IsEntry)
        proposeHoists(Index);
    solve();
    dropUselessHoists();
    solve();

    DenseMap<const Item *, Checks> ByItem;
    for (auto [Current, Around] : zip(Nodes, Placed))
      ByItem[Current.Place] = std::move(Around);
    return ByItem;
  }

private:
  /// Finds the facts at each branch target, and from them the checks.
  void solve() {
    AtJoin.clear();
    Walked.assign(Nodes.size(), false);
    for (auto [Index, Current] : enumerate(Nodes))
      if (Current.IsEntry)
        Pending.insert(Index);
    settle();
    // Code that nothing leads to may hold a call, whose label makes the rest of it reachable.
    for (int Index = 0; Index < int(Nodes.size()); ++Index)
      if (!Walked[Index]) {
        Pending.insert(Index);
        settle();
      }

    // One more walk counts each edge once.
    for (auto &[Join, Hoists] : Hoisted)
      for (Hoist &Moved : Hoists)
        Moved.Spared = Moved.Guarded = 0;
    for (int Index = 0; Index < int(Nodes.size());)
      Index = walk(Index) + 1;
  }

  void settle() {
    while (!Pending.empty())
      walk(Pending.extract(Pending.begin()).value());
  }

  /// Follows the straight line from \p Index up to the next entry or branch target, and returns its last node.
  int walk(int Index) {
    auto Reached = AtJoin.find(Index);
    Facts Known = Reached == AtJoin.end() ? Facts::atEntry() : Reached->second;
    for (;; ++Index) {
      const Node &Current = Nodes[Index];
      Walked[Index] = true;
      Placed[Index] = checksBefore(Index, Known);
      Effects[Index].apply(Known);
      if (Current.After == Flow::Call || Current.After == Flow::IndirectCall || Current.After == Flow::Gate)
        Known = Facts::atEntry();

      if (isJoin(Current.Target))
        arrive(Current.Target, Known, Current.After == Flow::Jump ? &Placed[Index] : nullptr);
      if (isEntry(Current.Next) && !Known.isStackNear())
        Placed[Index].Leaving.push_back(Location::onStack(0));
      if (isJoin(Current.Next))
        arrive(Current.Next, Known, &Placed[Index]);
      if (Current.Next == Node::Nowhere || isEntry(Current.Next) || isJoin(Current.Next))
        return Index;
    }
  }

  bool isEntry(int Index) const { return Index == Node::OtherFile || (Index >= 0 && Nodes[Index].IsEntry); }
  bool isJoin(int Index) const { return Index >= 0 && Nodes[Index].IsJoin && !Nodes[Index].IsEntry; }

  Checks checksBefore(int Index, const Facts &Known) const {
    const Node &Current = Nodes[Index];
    const Effect &Does = Effects[Index];
    Checks Result;
    Result.Operand = Does.Operand && !(Does.OperandPlace && Known.covers(*Does.OperandPlace));
    bool NeedsNearStack =
        Does.Opaque || Current.After == Flow::IndirectJump || Current.After == Flow::Gate || isEntry(Current.Target);
    if (NeedsNearStack && !Known.isStackNear())
      Result.Stack = Location::onStack(0);
    else if (Does.StackPlace && !Known.covers(*Does.StackPlace))
      Result.Stack = Does.StackPlace;
    return Result;
  }

  /// \p Edge takes the hoisted guards. It is null for a taken branch, which has no room for them.
  void arrive(int Join, Facts Known, Checks *Edge) {
    if (auto Found = Hoisted.find(Join); Found != Hoisted.end())
      for (Hoist &Moved : Found->second) {
        if (Known.survivesRounding(Moved.Place.Registers)) {
          ++Moved.Spared;
        } else if (Edge) {
          ++Moved.Guarded;
          Edge->Leaving.push_back(Moved.Place);
          Known.learn(Moved.Place);
        }
      }
    Known.round();
    auto [Old, IsNew] = AtJoin.try_emplace(Join, Known);
    Facts Joined = Old->second;
    Joined.join(Known);
    if (IsNew || Joined != Old->second) {
      Old->second = std::move(Joined);
      Pending.insert(Join);
    }
  }

  /// Finds the guarded accesses that are sure to follow \p Join, and their addresses in terms of the registers there.
  void proposeHoists(int Join) {
    GprSet Lost = 0;
    std::array<int64_t, NoGpr + 1> Added{};
    int Index = Join;
    for (unsigned Steps = 0; Steps < HoistingReach && Index >= 0 && !Nodes[Index].IsEntry; ++Steps) {
      const Effect &Does = Effects[Index];
      if (Placed[Index].Operand && Does.OperandPlace && Does.AlwaysAccesses) {
        auto [Value, Displacement] = *Does.OperandPlace;
        Displacement += Added[Value.Base] + Added[Value.Index] * Value.Scale;
        if (!Value.uses(Lost) && isInt<32>(Displacement))
          Hoisted[Join].push_back({{Value, Displacement}});
      }
      const Node &Current = Nodes[Index];
      if (Does.Opaque || (Current.After != Flow::Next && Current.After != Flow::Jump))
        return;
      GprSet Moved = Does.addsConstant() ? 1 << Does.Result.Destination : 0;
      if (Moved)
        Added[Does.Result.Destination] += Does.Result.Constant;
      Lost |= Does.Written & ~Moved;
      Index = Current.After == Flow::Jump ? Current.Target : Current.Next;
    }
  }

  /// A hoist must make its fact hold, save a guard on some path, and not multiply it.
  void dropUselessHoists() {
    for (auto &[Join, Hoists] : Hoisted) {
      Facts Known = AtJoin.lookup(Join);
      erase_if(Hoists, [&](const Hoist &Moved) {
        return !Known.survivesRounding(Moved.Place.Registers) || Moved.Spared == 0 || Moved.Guarded > 2;
      });
    }
  }

  std::vector<Node> Nodes;
  std::vector<Effect> Effects;
  std::vector<Checks> Placed;
  std::vector<bool> Walked;
  DenseMap<int, Facts> AtJoin;
  DenseMap<int, SmallVector<Hoist, 2>> Hoisted;
  std::set<int> Pending;
};

} // namespace

DenseMap<const Item *, Checks> placeChecks(const Listing &Code, const X86 &X, EffectFunction EffectOf) {
  return Analysis(Code, X, EffectOf).run();
}

} // namespace occlum
