#include "FlowGraph.h"

using namespace llvm;

namespace occlum {

/// Adds the stream's instructions, and records the one that each of its symbols names.
static void addStream(const Stream &Part, const Listing &Code, const X86 &X, std::vector<Node> &Nodes,
                      DenseMap<const Item *, int> &Named) {
  SmallVector<const Item *> Symbols;
  bool IsEntry = true, Falls = false;
  for (const Item &Current : Part.Items) {
    IsEntry |= Current.NeedsLabel || Current.What == Item::ReturnLabel;
    if (Current.What == Item::Symbol) {
      Symbols.push_back(&Current);
    } else if (Current.What == Item::Instruction) {
      int Index = Nodes.size();
      if (Falls)
        Nodes.back().Next = Index;
      bool IsJoin = any_of(Symbols, [&](const Item *Symbol) { return Code.BranchTargets.contains(Symbol->Name); });
      Nodes.push_back({&Current, X.flow(Current.Inst), IsEntry, IsJoin});
      for (const Item *Symbol : Symbols)
        Named[Symbol] = Index;
      Symbols.clear();
      IsEntry = false;
      Falls = fallsThrough(Nodes.back().After);
    } else if (Current.What == Item::End && Falls) {
      Nodes.back().Next = Node::OtherFile;
    } else if (Current.What != Item::Padding) {
      Falls = false;
    }
  }
}

std::vector<Node> buildFlowGraph(const Listing &Code, const X86 &X) {
  std::vector<Node> Nodes;
  DenseMap<const Item *, int> Named;
  for (const Stream &Part : Code.Streams)
    addStream(Part, Code, X, Nodes, Named);

  for (Node &Current : Nodes) {
    if (!isDirect(Current.After))
      continue;
    int Target = Named.lookup_or(Code.target(*Current.Place), Node::OtherFile);
    if (Current.After != Flow::Call)
      Current.Target = Target;
    else if (Target != Node::OtherFile)
      Nodes[Target].IsEntry = true;
  }
  return Nodes;
}

} // namespace occlum
