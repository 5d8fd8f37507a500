// A listing's instructions, with the ways in which control passes between them.
#pragma once

#include "Listing.h"

namespace occlum {

struct Node {
  /// Values of Next and Target that are not a node's index.
  static constexpr int Nowhere = -1, OtherFile = -2;

  const Item *Place;
  Flow After;
  /// It has a label, or is called, or may follow another file's code.
  bool IsEntry = false;
  /// A direct branch names it.
  bool IsJoin = false;
  int Next = Nowhere;
  /// Where a direct jump or conditional branch goes.
  int Target = Nowhere;
};

std::vector<Node> buildFlowGraph(const Listing &Code, const X86 &X);

} // namespace occlum
