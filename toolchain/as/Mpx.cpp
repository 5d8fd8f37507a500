// MPX guards: the sequences of docs/internals/mpx.md. LLVM no longer knows the bound checks, so they are emitted as
// bytes.

#include "Expander.h"
#include "RangeAnalysis.h"

#include "llvm/MC/MCContext.h"
#include "llvm/MC/MCValue.h"

using namespace llvm;

namespace occlum {
namespace {

class MpxGuards final : public Expander {
public:
  explicit MpxGuards(GuardContext NewContext) : Expander(std::move(NewContext)) {
    Placed = placeChecks(Context.Code, X, [&](const MCInst &Inst) { return effectOf(Inst, classify(Inst), X); });
  }

  uint32_t kind() const override { return 2; }
  void emitReturnLabel() override { emitLabel(); }
  void emitSharedCode() override {}

  void emitGuarded(const MCInst &Inst, const Item &NewPlace) override {
    Place = &NewPlace;
    const Checks &Around = Placed.at(Place);
    if (Around.Stack)
      emitMemoryGuard(toAddress(*Around.Stack, X));
    bool Jumps = X.flow(Inst) == Flow::Jump;
    if (!Jumps)
      expand(Inst, Around.Operand);
    for (Location Ahead : Around.Leaving)
      emitMemoryGuard(toAddress(Ahead, X));
    if (Jumps)
      emitDirect(Inst);
  }

  void emitJumpThrough(const Address &Pointer) override {
    op("MOV64rm", X.R11, Pointer);
    emitCfiGuard("JMP64r");
  }

private:
  Expansion classify(const MCInst &Inst) const {
    if (X.isString(Inst))
      return Expansion::String;
    if (X.isBitString(Inst))
      return Expansion::BitString;
    std::optional<unsigned> First = X.findAddress(Inst);
    if (First && !X.is(Inst, "LEA# NOOP*")) {
      Address Memory = Address::read(Inst, *First);
      if (Memory.Segment == X.FS && !isPlainThreadWord(Inst, Memory))
        return Expansion::ThreadLocal;
      if (X.is(Inst, "VMASKMOV* VPMASKMOV*"))
        return Expansion::MaskedMove;
    }
    return spellsLabel(Inst) ? Expansion::SpellsLabel : Expansion::Plain;
  }

  /// Only a large constant can supply enough of a label's bytes. The next instruction might supply the last.
  bool spellsLabel(const MCInst &Inst) const {
    auto IsLarge = [](const MCOperand &Operand) { return Operand.isImm() && !isInt<16>(Operand.getImm()); };
    return X.flow(Inst) == Flow::Next && !X.is(Inst, "NOOP*") && any_of(Inst, IsLarge) &&
           encode(Inst).str().contains("\x0F\x1F\x84\x1B\x4F\x43\x43");
  }

  bool namesDataInCode(const MCInst &Lea) const {
    MCValue Value;
    MCOperand Displacement = Address::read(Lea, 1).Displacement;
    if (!Displacement.isExpr() || !Displacement.getExpr()->evaluateAsRelocatable(Value, nullptr) || Value.getSubSym())
      return false;
    const Item *Named = Context.Code.Definitions.lookup(Value.getAddSym());
    return Named && (Named->contents().What == Item::Bytes || Named->contents().What == Item::Data);
  }

  void expand(const MCInst &Inst, bool GuardOperand) {
    Flow After = X.flow(Inst);
    switch (After) {
    case Flow::Next:
      return expandPlain(Inst, GuardOperand);
    case Flow::Gate:
      return emitGate(Inst, "LEA64r", X.reg("RCX"));
    case Flow::Return:
      op("POP64r", X.R11);
      return emitCfiGuard("JMP64r");
    case Flow::Stop:
      return X.is(Inst, "HLT") ? emitTrap() : op("TRAP");
    case Flow::IndirectJump:
    case Flow::IndirectCall:
      if (std::optional<unsigned> First = X.findAddress(Inst))
        expandPlain(X.make("MOV64rm", X.R11, Address::read(Inst, *First)), GuardOperand);
      else if (Inst.getOperand(0).getReg() != X.R11)
        op("MOV64rr", X.R11, Inst.getOperand(0));
      emitCfiGuard(After == Flow::IndirectCall ? "CALL64r" : "JMP64r");
      break;
    case Flow::Jump:
    case Flow::Branch:
    case Flow::Call:
      emitDirect(Inst);
    }
    if (isCall(After) && !neverReturns(*Place))
      emitLabel();
  }

  void expandPlain(const MCInst &Inst, bool GuardOperand) {
    Expansion How = classify(Inst);
    // A prefetch may name any address, so a guard could make a correct program fault. It is only a hint.
    if (X.is(Inst, "ENDBR*") || (X.is(Inst, "PREFETCH*") && (GuardOperand || How != Expansion::Plain)))
      return;
    if (X.is(Inst, "LEA#") && namesDataInCode(Place->Inst))
      return Context.Refuse("with MPX guards no pointer can reach data in a code section; move it to .rodata");
    if (X.is(Inst, "LEAVE64")) {
      op("MOV64rr", X.RSP, X.reg("RBP"));
      return op("POP64r", X.reg("RBP"));
    }
    switch (How) {
    case Expansion::Plain:
      return emitAccess(Inst, GuardOperand);
    case Expansion::String:
      return emitString(Inst);
    case Expansion::BitString:
      return emitBitString(Inst);
    case Expansion::MaskedMove:
      return emitMaskedMove(Inst);
    case Expansion::ThreadLocal:
    case Expansion::SpellsLabel:
      return X.findAddress(Inst) ? accessThroughScratch(Inst) : emitInvertedConstant(Inst);
    }
  }

  void emitAccess(MCInst Inst, bool Guard) {
    std::optional<unsigned> First = X.findAddress(Inst);
    if (!First || X.is(Inst, "LEA# NOOP*"))
      return emit(Inst);
    Address Memory = Address::read(Inst, *First);
    if (Memory.Segment != X.FS)
      Memory.Segment = {};
    Memory.write(Inst, *First);
    if (X.bits(Memory.Base) == 32 || X.bits(Memory.Index) == 32)
      return Context.Refuse("with MPX guards a pointer does not fit in 32 bits; use 64-bit registers in the address");
    if (Memory.Base == X.RIP && Memory.Displacement.isImm())
      return Context.Refuse("guards change the size of instructions, so an offset from %rip must name a symbol");
    if (Guard && Memory.Base != X.RIP) {
      std::optional<Location> Known = effectOf(Inst, Expansion::Plain, X).OperandPlace;
      emitMemoryGuard(Known ? toAddress(*Known, X) : Memory);
    }
    emit(Inst);
  }

  /// On Linux %fs points at the thread's own block. Here the LibOS keeps that pointer in %fs:0.
  void accessThroughScratch(MCInst Inst) {
    unsigned First = *X.findAddress(Inst);
    Address Memory = Address::read(Inst, First);
    if (Memory.Segment == X.FS && X.overlap(Memory.Base, X.RIP))
      return Context.Refuse("an address cannot be relative to both %fs and %rip");
    withScratch(Inst, [&](MCRegister Scratch) {
      if (Memory.Segment == X.FS) {
        op("MOV64rm", Scratch, threadWord(ThreadPointer));
        if (Memory.Base)
          op("LEA64r", Scratch, Address{.Base = Memory.Base, .Index = Scratch});
        Memory.Base = Scratch;
      }
      Memory.Segment = {};
      op("LEA64r", Scratch, Memory);
      Address::at(Scratch).write(Inst, First);
      emitAccess(Inst, /*Guard=*/true);
    });
  }

  /// It moves one element at a time, so from a start in the data region it meets a margin before anything else. With a
  /// count of zero its pointers may be anything.
  void emitString(const MCInst &Inst) {
    MCSymbol *Done = Context.Out.getContext().createTempSymbol();
    if (Inst.getFlags() & (Repeat | RepeatWhileNotEqual))
      op("JRCXZ", reference(Done));
    for (MCRegister Pointer : X.stringPointers(Inst))
      guardPointer(Pointer);
    emit(withoutPrefixes(Inst));
    Context.Out.emitLabel(Done);
  }

  /// With an empty mask its address may be anything, as when the compiler vectorizes `if (c[i]) x += p[i]`.
  void emitMaskedMove(const MCInst &Inst) {
    bool Loads = X.describe(Inst).getNumDefs() > 0;
    const MCOperand &Mask = Inst.getOperand(Loads ? 1 : 5);
    StringRef Width = X.name(Inst).contains('Y') ? "Y" : "";
    StringRef Element = X.is(Inst, "VMASKMOVPD* VPMASKMOVQ*") ? "PD" : "PS";
    MCRegister RCX = X.reg("RCX");
    MCSymbol *Empty = Context.Out.getContext().createTempSymbol(), *Done = Context.Out.getContext().createTempSymbol();

    op("MOV64mr", threadWord(SpillWord), RCX);
    op("VMOVMSK" + Element + Width + "rr", low(RCX), Mask);
    op("JRCXZ", reference(Empty));
    op("MOV64rm", RCX, threadWord(SpillWord));
    emitAccess(Inst, /*Guard=*/true);
    op("JMP_1", reference(Done));
    Context.Out.emitLabel(Empty);
    op("MOV64rm", RCX, threadWord(SpillWord));
    if (Loads)
      op("VXORPS" + Width + "rr", Inst.getOperand(0), Mask, Mask);
    Context.Out.emitLabel(Done);
  }

  Address guardPointer(MCRegister Pointer) override {
    emitMemoryGuard(Address::at(Pointer));
    return Address::at(Pointer);
  }

  /// `bndcl m,%bnd0` and `bndcu m,%bnd0` are encoded as `movss` and `movsd` into %xmm0, but for one opcode byte. Older
  /// QEMUs read the bytes after a check's ModRM byte twice, so as many no-ops follow it.
  void emitMemoryGuard(Address Memory) {
    constexpr char BoundCheck = '\x1A', NoOp = '\x90';
    const MCOperand Displacement = Memory.Displacement;
    if (Displacement.isExpr())
      Memory.Displacement = MCOperand::createImm(INT32_MAX);
    for (StringRef Twin : {"MOVSSrm", "MOVSDrm"}) {
      SmallString<16> Bytes = encode(X.make(Twin, X.reg("XMM0"), Memory));
      size_t Opcode = Bytes.find('\x0F') + 1;
      Bytes[Opcode] = BoundCheck;
      Context.Out.emitBytes(Bytes.str().drop_back(Displacement.isExpr() ? 4 : 0));
      if (Displacement.isExpr())
        Context.Out.emitValue(Displacement.getExpr(), 4);
      Context.Out.emitBytes(std::string(Bytes.size() - (Opcode + 2), NoOp));
    }
  }

  void emitCfiGuard(StringRef Transfer) {
    Context.Out.emitBytes("\xF3\x41\x0F\x1A\xD3"   // bndcl %r11,%bnd2
                          "\xF2\x41\x0F\x1A\xD3"); // bndcu %r11,%bnd2
    op("MOV64rm", X.R10, Address::at(X.R11));
    Context.Out.emitBytes("\xF3\x41\x0F\x1A\xCA"   // bndcl %r10,%bnd1
                          "\xF2\x41\x0F\x1A\xCA"); // bndcu %r10,%bnd1
    op(Transfer, X.R11);
  }

  DenseMap<const Item *, Checks> Placed;
};

} // namespace

std::unique_ptr<Guards> createMpxGuards(GuardContext Context) {
  return std::make_unique<MpxGuards>(std::move(Context));
}

} // namespace occlum
