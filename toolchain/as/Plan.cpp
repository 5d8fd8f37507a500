// Decides where labels go, and refuses branches whose meaning the guards would change.
//
// A label stands at each symbol that another file can name or that this file uses as a value. That covers functions
// whose address is taken, jump tables, computed gotos and landing pads, in compiled and hand-written code alike.

#include "Listing.h"

using namespace llvm;

namespace occlum {
namespace {

class Planner {
public:
  Planner(Listing &Code, const X86 &X) : Code(Code), X(X) {}

  void run() {
    for (Stream &Part : Code.Streams) {
      placeLabels(Part);
      for (Item &Current : Part.Items)
        if (Current.What == Item::Instruction && isDirect(X.flow(Current.Inst)))
          checkBranch(Current);
    }
  }

private:
  /// A label goes after the last of the symbols that name its address, so they all share it.
  void placeLabels(Stream &Part) {
    bool Falls = false, WantsLabel = false, AfterGate = false;
    for (Item &Current : Part.Items) {
      if (Current.What == Item::Symbol) {
        WantsLabel |= Code.mayBeReachedIndirectly(*Current.Name);
        Falls |= Code.BranchTargets.contains(Current.Name);
        continue;
      }
      Current.NeedsLabel = AfterGate || (WantsLabel && startsCode(Current));
      Current.FallenInto = Falls |= Current.NeedsLabel;
      WantsLabel = AfterGate = false;

      if (Current.What == Item::Instruction) {
        Flow After = X.flow(Current.Inst);
        Falls = fallsThrough(After);
        AfterGate = After == Flow::Gate;
      } else if (Current.What == Item::ReturnLabel) {
        if (Falls)
          Current.Error = "only a return may reach a return label, but control falls or jumps into this one";
        Falls = true;
      } else if (Current.What != Item::Padding) {
        Falls = false;
      }
    }
    if (Part.ContinuesInNextFile)
      Part.Items.back().FallenInto = false;
  }

  static bool startsCode(const Item &Start) {
    return Start.contents().What == Item::Instruction || Start.contents().What == Item::End;
  }

  static void checkBranch(Item &Branch) {
    if (const MCSymbol *Target = branchSymbol(Branch.Inst))
      Branch.TargetMayBeNull = Target->isUndefined() && isWeak(*Target);
    else
      Branch.Error = "guards change the size of instructions, so a branch must name a symbol, with no offset";
  }

  Listing &Code;
  const X86 &X;
};

} // namespace

void plan(Listing &Code, const X86 &X) { Planner(Code, X).run(); }

} // namespace occlum
