// Guards clobber %r10, %r11 and the flags at each return and indirect transfer. Where hand-written code still wants
// them on the other side, they cross in the spill words: the transfer saves them, and the arrival restores them.
//
// After a call the arrival is in line. A symbol whose address is taken gets a *landing* out of line, which becomes its
// value, so that direct branches and straight-line code pay nothing. Compiled code is left as it is.

#include "ComputedJumps.h"
#include "Liveness.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"

using namespace llvm;

namespace occlum {
namespace {

/// The ways in which a call can come back.
struct Exits {
  /// The hand-written returns of this file.
  SetVector<const Item *> Returns;
  /// It may also come back from other code, which saves nothing.
  bool Elsewhere = false;
};

class Carrier {
public:
  Carrier(Listing &Code, const X86 &X, MCContext &Symbols)
      : Code(Code), X(X), Edit(Code, X, Symbols), Live(Code, X, UINT_MAX), ByTheAbi(Code, X, UINT_MAX) {}

  void run() {
    collect();
    solve();
    for (Item *Call : Calls)
      finishCall(*Call);
    for (Item *Branch : Branches)
      bindIfPrivate(*Branch);
    addLandings();
    for (auto [Place, Wanted] : Live.Carried)
      save(Edit.before(*Place), Wanted);
    for (const Item *Return : Signed)
      sign(Edit.before(*Return));
    addDispatchers();
    Edit.apply();
  }

private:
  void collect() {
    for (Stream &Part : Code.Streams)
      for (Item &Current : Part.Items) {
        if (Current.What != Item::Instruction || !Current.HandWritten)
          continue;
        Flow After = X.flow(Current.Inst);
        if (isCall(After) && !neverReturns(Current))
          Calls.push_back(&Current);
        if (isDirect(After))
          Branches.push_back(&Current);
        if (isIndirect(After))
          Transfers[&Current] = &Part;
      }
    if (Transfers.empty())
      return;

    for (const Stream &Part : Code.Streams)
      collectTargets(Part);
    for (Shadow &Range : findShadows(Code, X))
      if (canMove(*Range.Base))
        Shadows.push_back(std::move(Range));
      else if (Range.IsJumpedTo)
        refuse(*Range.Base, "guards change the size of instructions, so a jump to a distance from here needs a "
                            "symbol that is local and has no alias; count from a local label at the same place");
  }

  void collectTargets(const Stream &Part) {
    bool AfterData = false;
    for (const Item &Current : Part.Items) {
      if (Current.What != Item::Symbol) {
        AfterData = Current.What == Item::Bytes || Current.What == Item::Data;
        continue;
      }
      if (!Code.AddressTaken.contains(Current.Name) || Current.contents().What != Item::Instruction)
        continue;
      // `asm goto` may jump to one of the compiler's labels.
      if (Current.HandWritten || (Current.Name->isTemporary() && ByTheAbi.surelyReads(Current)))
        Targets[&Current] = &Part;
      if (AfterData && Current.next().What != Item::Instruction && !isFunction(*Current.Name))
        TableEnds.insert(&Current);
    }
  }

  /// Whether each use of the symbol as a value is in this file, goes by its name, and means the code after it.
  bool canMove(const Item &Symbol) const {
    return isLocal(*Symbol.Name) && !Symbol.Name->getName().empty() && !Code.Aliased.contains(Symbol.Name) &&
           !TableEnds.contains(&Symbol);
  }

  static void refuse(const Item &Place, const char *Reason) { const_cast<Item &>(Place).Error = Reason; }

  /// Where an indirect transfer can arrive in this file.
  std::vector<const Item *> arrivals() const {
    std::vector<const Item *> Places;
    append_range(Places, Targets.keys());
    for (const Shadow &Range : Shadows)
      append_range(Places, Range.Entries);
    return Places;
  }

  const Exits &exitsOf(const Item &Call) {
    bool IsDirect = X.flow(Call.Inst) == Flow::Call;
    const Item *Callee = IsDirect ? Code.target(Call) : nullptr;
    auto [Known, IsNew] = ExitsByCallee.try_emplace({Callee, IsDirect});
    if (IsNew)
      Known->second = findExits(Call);
    return Known->second;
  }

  /// The returns of deeper calls count too, since one may drop its own return address and use its caller's.
  Exits findExits(const Item &Call) const {
    Exits Found;
    DenseSet<std::pair<const Item *, unsigned>> Seen;
    SmallVector<std::pair<const Item *, bool>> Pending;
    auto Enter = [&](const Item &Transfer, bool Deeper) {
      bool IsDirect = isDirect(X.flow(Transfer.Inst));
      const Item *Target = IsDirect ? Code.target(Transfer) : nullptr;
      Found.Elsewhere |= !Deeper && (!Target || isWeak(*Target->Name));
      for (const Item *Place : IsDirect ? std::vector{Target} : arrivals())
        if (Place)
          Pending.emplace_back(Place, Deeper);
    };
    for (Enter(Call, false); !Pending.empty();) {
      auto [Current, Deeper] = Pending.pop_back_val();
      Current = &Current->contents();
      if (!Seen.insert({Current, Deeper}).second)
        continue;
      if (Current->What != Item::Instruction || !Current->HandWritten) {
        Found.Elsewhere |= !Deeper;
        continue;
      }
      Flow After = X.flow(Current->Inst);
      if (After == Flow::Return)
        Found.Returns.insert(Current);
      if (isDirect(After) || isIndirect(After))
        Enter(*Current, Deeper || isCall(After));
      if (fallsThrough(After))
        Pending.emplace_back(&Current->next(), Deeper);
    }
    return Found;
  }

  /// What is wanted on one side of a transfer is wanted on the other, so this goes on until nothing is added.
  void solve() {
    for (bool Changed = true; std::exchange(Changed, false);) {
      auto Carry = [&](const Item *Place, Values Wanted) {
        if (Wanted & ~Live.Carried.lookup(Place)) {
          Live.Carried[Place] |= Wanted;
          Changed = true;
        }
      };
      Values OnArrival = 0;
      for (const Item *Place : arrivals())
        if (Place->What != Item::Symbol || canMove(*Place))
          OnArrival |= Live.mayRead(*Place);
      for (const Item *Transfer : Transfers.keys())
        Carry(Transfer, OnArrival);
      for (const Item *Call : Calls)
        if (const Exits &Ways = exitsOf(*Call); !Ways.Returns.empty())
          for (Values Wanted = Live.mayRead(Call->next()); const Item *Return : Ways.Returns)
            Carry(Return, Wanted);
    }
  }

  void finishCall(Item &Call) {
    const Item &Next = Call.next();
    bool IsDirect = X.flow(Call.Inst) == Flow::Call;
    if (IsDirect && Code.target(Call) == &Next && Next.Name->isTemporary())
      return refuse(Call, "a call to the next instruction does not push that instruction's address; use lea with %rip");

    const Exits &Ways = exitsOf(Call);
    Values AtRisk = Ways.Elsewhere ? ByTheAbi.surelyReads(Next) : 0;
    if (Ways.Returns.empty()) {
      if (AtRisk)
        takeAsNotReturning(Call);
      return;
    }
    if (AtRisk) {
      Signed.insert_range(Ways.Returns);
      checkSignature(Edit.after(Call));
      UsedAfterIndirectCalls |= IsDirect ? 0 : AtRisk;
    }
    restore(Edit.after(Call), Live.mayRead(Next));
  }

  /// Code that wants the values and that is also reached in another way follows a call such as `call abort`.
  void takeAsNotReturning(Item &Call) {
    const Item &Following = Call.next().contents();
    if (!Following.HandWritten ||
        std::none_of(&Call.next(), &Following, [&](const Item &Place) { return Code.isEntry(Place); }))
      return refuse(Call, "%r10, %r11 or the flags are used after this call, but a return from another file or from "
                          "compiled code clobbers them; keep the value elsewhere, or in inline assembly list \"r10\", "
                          "\"r11\" and \"cc\" as clobbered");
    Edit.after(Call).op("TRAP");
    const MCSymbol *Callee = X.flow(Call.Inst) == Flow::Call ? branchSymbol(Call.Inst) : nullptr;
    if (!Callee ||
        !is_contained({"abort", "exit", "_exit", "_Exit", "__assert_fail", "__stack_chk_fail"}, Callee->getName()))
      Call.Warning = "this call traps if it returns, since the code after it uses %r10, %r11 or the flags, which a "
                     "return from another file clobbers; put ud2 after it, or keep the value elsewhere";
  }

  /// A return that has saved the values leaves its target in a spill word as well.
  void sign(Sequence &Out) {
    Out.op("MOV32rm", X.resize(X.R11, 32), Address::at(X.RSP));
    Out.store(Spill::Scratch, X.R11);
  }

  /// Traps after any other return, and clears the word for the next call.
  void checkSignature(Sequence &Out) {
    constexpr int64_t ReturnLabelSize = 8;
    const MCSymbol *Here = Edit.newSymbol();
    Out.define(Here);
    Out.op("LEA64_32r", X.resize(X.R11, 32), Edit.addressOf(Here, -ReturnLabelSize));
    Out.load(X.R10, Spill::Scratch);
    Out.op("SUB64rr", X.R11, X.R11, X.R10);
    Out.store(Spill::Scratch, X.R11);
    Out.trapUnless(Equal);
  }

  /// In a shared object a branch to a global symbol goes through the PLT, which is an indirect jump.
  void bindIfPrivate(const Item &Branch) {
    const Item *Target = Code.target(Branch);
    if (!Target || isLocal(*Target->Name) || isWeak(*Target->Name) || !Live.surelyReads(*Target))
      return;
    Item Bound{.What = Item::Instruction, .Inst = Branch.Inst, .Warning = Branch.Warning};
    Bound.Inst.getOperand(0).setExpr(Edit.reference(Edit.nameOf(*Target)));
    Edit.instead(Branch).add(Bound);
  }

  void addLandings() {
    for (auto [Symbol, Part] : Targets) {
      if (!canMove(*Symbol)) {
        if (ByTheAbi.surelyReads(*Symbol) || Live.surelyReads(*Symbol) & UsedAfterIndirectCalls)
          refuse(*Symbol, "%r10, %r11 or the flags are wanted here, but an indirect jump or call keeps them only for a "
                          "symbol that is local and has no alias; take the address of a local label at the same place");
        continue;
      }
      auto Range = find_if(Shadows, [&](const Shadow &Candidate) { return Candidate.Base == Symbol; });
      bool HasShadow = Range != Shadows.end();
      if (!HasShadow && !Live.mayRead(*Symbol))
        continue;

      const MCSymbol *Landing = Code.Landings[Symbol->Name->getName()] = Edit.newSymbol();
      Code.AddressTaken.erase(Symbol->Name);
      Code.AddressTaken.insert(Landing);
      Sequence &Out = Edit.atEnd(*Part);
      if (HasShadow)
        Out.fill(std::max<int64_t>(0, -Range->distanceTo(*Range->Entries.front())));
      Out.define(Landing);
      arrive(Out, *Symbol);
      if (HasShadow) {
        Out.fill(std::max<int64_t>(0, Range->distanceTo(*Range->Entries.back())));
        Range->Landing = Landing;
      }
    }
  }

  /// Sends the indirect transfers of a stream with shadows through code that looks their targets up.
  void addDispatchers() {
    DenseMap<const Stream *, const MCSymbol *> Dispatchers;
    for (const Stream &Part : Code.Streams) {
      auto Own = make_filter_range(Shadows, [&](const Shadow &Range) { return Range.Part == &Part && Range.Landing; });
      if (Own.empty())
        continue;
      Sequence &Out = Edit.atEnd(Part);
      Out.define(Dispatchers[&Part] = Edit.newSymbol());
      for (const Shadow &Range : Own)
        addLookup(Out, Edit, Range, [&](Sequence &Found, const Item &Place) { arrive(Found, Place); });
      Out.op("JMP64r", X.R11);
    }

    for (auto [Transfer, Part] : Transfers) {
      const MCInst &Inst = Transfer->Inst;
      const MCSymbol *Dispatcher = Dispatchers.lookup(Part);
      if (!Dispatcher || !X.is(Inst, "JMP64* CALL64*") || any_of(Inst, std::mem_fn(&MCOperand::isExpr)))
        continue;
      Sequence &Out = Edit.instead(*Transfer);
      if (std::optional<unsigned> First = X.findAddress(Inst))
        Out.op("MOV64rm", X.R11, Address::read(Inst, *First));
      else
        Out.op("MOV64rr", X.R11, Inst.getOperand(0));
      StringRef Opcode = isCall(X.flow(Inst)) ? "CALL64pcrel32" : "JMP_1";
      Out.add({.What = Item::Instruction,
               .Inst = X.make(Opcode, Edit.reference(Dispatcher)),
               .Warning = Transfer->Warning});
    }
  }

  void arrive(Sequence &Out, const Item &Place) {
    restore(Out, Live.mayRead(Place));
    Out.jump(Edit.nameOf(Place));
  }

  /// The flags go as %ah and, for the overflow flag, %al.
  void save(Sequence &Out, Values Wanted) const {
    if (Wanted & InR10)
      Out.store(Spill::R10, X.R10);
    if (Wanted & InR11)
      Out.store(Spill::R11, X.R11);
    if (!(Wanted & InFlags))
      return;
    Out.store(Spill::Scratch, X.RAX);
    Out.op("LAHF");
    if (Wanted & InOverflow)
      Out.op("SETCCr", X.reg("AL"), int64_t{Overflow});
    Out.store(Spill::Flags, X.RAX);
    Out.load(X.RAX, Spill::Scratch);
  }

  void restore(Sequence &Out, Values Wanted) const {
    if (Wanted & InFlags) {
      Out.op("MOV64rr", X.R11, X.RAX);
      Out.load(X.RAX, Spill::Flags);
      if (Wanted & InOverflow)
        Out.op("ADD8i8", int64_t{INT8_MAX});
      Out.op("SAHF");
      Out.op("MOV64rr", X.RAX, X.R11);
    }
    if (Wanted & InR10)
      Out.load(X.R10, Spill::R10);
    if (Wanted & InR11)
      Out.load(X.R11, Spill::R11);
  }

  Listing &Code;
  const X86 &X;
  Editor Edit;
  /// With what the transfers carry, and as if they carried nothing.
  Liveness Live, ByTheAbi;

  std::vector<Item *> Calls, Branches;
  /// The hand-written indirect transfers, and the symbols at which they may arrive.
  MapVector<const Item *, const Stream *> Transfers, Targets;
  std::vector<Shadow> Shadows;
  std::map<std::pair<const Item *, bool>, Exits> ExitsByCallee;
  DenseSet<const Item *> TableEnds, Signed;
  Values UsedAfterIndirectCalls = 0;
};

} // namespace

void carryValues(Listing &Code, const X86 &X, MCContext &Symbols) { Carrier(Code, X, Symbols).run(); }

} // namespace occlum
