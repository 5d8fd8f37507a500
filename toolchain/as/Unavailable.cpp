// Code that a correct program never runs in a SIP. It becomes `ud2`, so it gives SIGILL if it does run.
//
// Nearly all of it is for extensions that the LibOS's cpuid never reports and the verifier does not accept. Libraries
// keep such code behind a check of cpuid, in assembly or in functions with a target attribute.

#include "Listing.h"

using namespace llvm;

namespace occlum {
namespace {

/// The extensions that have no encoding of their own, by LLVM's names.
const char Extensions[] =
    // AVX-512's masks, AMX and APX
    "K* TILE* TDP* TCMM* TMMUL* LDTILECFG STTILECFG PUSHP64r POPP64r JMPABS* "
    // Later vector extensions
    "VAESENCY* VAESENCLASTY* VAESDECY* VAESDECLASTY* VPCLMULQDQY* GF2P8* VGF2P8* VPDP* VPMADD52* VBCSTNE* VCVTNE* "
    "VSHA512* VSM3* VSM4* "
    // AMD's SSE4a, FMA4, the rest of XOP, and 3DNow!
    "EXTRQ* INSERTQ* MOVNTSD MOVNTSS VFMADDP* VFMADDSD4* VFMADDSS4* VFMSUBP* VFMSUBSD4* VFMSUBSS4* VFNMADDP* VFNMADDS* "
    "VFNMSUBP* VFNMSUBS* VFMADDSUBP* VFMSUBADDP* VPERMIL2* FEMMS PF* PI2F* PAVGUSB* PMULHRWr* PSWAPD* "
    // VIA's PadLock, Key Locker and TSX
    "XCRYPT* XSHA* XSTORE MONTMUL LOADIWKEY ENCODEKEY* AESENC128KL AESENC256KL AESDEC128KL AESDEC256KL AESENCWIDE* "
    "AESDECWIDE* XBEGIN* XEND XABORT XTEST XSUSLDTRK XRESLDTRK "
    // Shadow stacks and user interrupts
    "INCSSP* WRSS* WRUSS* RSTORSSP SAVEPREVSSP SETSSBSY CLRSSBSY UIRET TESTUI CLUI STUI SENDUIPI "
    // Single instructions
    "XSETBV AADD# AAND# AOR# AXOR# CMPCCXADD* MOVRS* MOVDIR* ENQCMD* CLWB CLZERO* "
    "MONITORX* MWAIT* UMONITOR* UMWAIT TPAUSE SERIALIZE RDPID* RDPRU RDPKRU* PTWRITE*";

/// A CPU without their extensions takes these for no-ops.
const char Hints[] = "RDSSP* CLDEMOTE PREFETCH PREFETCHWT1 PREFETCHIT* PREFETCHRST2";

/// The encoding field of MCInstrDesc::TSFlags is private to LLVM, so it shows through the bits that set known
/// instructions apart.
bool isEvexOrXop(const MCInst &Inst, const X86 &X) {
  auto FlagsOf = [&](StringRef Name) { return X.describe(X.make(Name)).TSFlags; };
  static const uint64_t LowBit = uint64_t{1} << countr_zero(FlagsOf("VADDPSrr") ^ FlagsOf("ADDPSrr")),
                        Field = LowBit | LowBit << 1, Evex = FlagsOf("VADDPSZ128rr") & Field,
                        Xop = FlagsOf("VPROTDri") & Field;
  return is_contained({Evex, Xop}, X.describe(Inst).TSFlags & Field);
}

/// The opcode that stands in for this one, or null.
const char *standIn(const MCInst &Inst, const X86 &X) {
  static DenseMap<unsigned, const char *> ByOpcode;
  auto [Known, IsNew] = ByOpcode.try_emplace(Inst.getOpcode());
  if (IsNew)
    Known->second = isEvexOrXop(Inst, X) || X.is(Inst, Extensions) ? "TRAP" : X.is(Inst, Hints) ? "NOOP" : nullptr;
  return Known->second;
}

/// APX adds %r16 to %r31.
bool namesExtraRegister(const MCInst &Inst, const X86 &X) {
  static DenseMap<unsigned, bool> ByRegister;
  return any_of(Inst, [&](const MCOperand &Operand) {
    if (!Operand.isReg())
      return false;
    MCRegister Reg = Operand.getReg();
    auto [Known, IsNew] = ByRegister.try_emplace(Reg.id());
    if (IsNew)
      Known->second = X.bits(Reg) && !X.number(Reg) && !X.overlap(Reg, X.RIP);
    return Known->second;
  });
}

/// Code that reads beyond its section by a fixed distance is a pattern, as libffi's trampolines are: it works only in a
/// copy that is mapped next to its data, and a SIP cannot map code.
bool isPattern(const Item &Current, const Stream &Part, const X86 &X) {
  std::optional<unsigned> First = Current.HandWritten ? X.findAddress(Current.Inst) : std::nullopt;
  if (!First || X.is(Current.Inst, "LEA# NOOP* PREFETCH*"))
    return false;
  Address Memory = Address::read(Current.Inst, *First);
  return Memory.Base == X.RIP && Memory.Displacement.isImm() &&
         Current.NativeEnd + Memory.Displacement.getImm() >= Part.NativeSize;
}

} // namespace

void trapUnavailable(Listing &Code, const X86 &X) {
  for (Stream &Part : Code.Streams)
    for (Item &Current : Part.Items) {
      if (Current.What != Item::Instruction)
        continue;
      bool Traps = namesExtraRegister(Current.Inst, X) || isPattern(Current, Part, X);
      if (const char *Name = Traps ? "TRAP" : standIn(Current.Inst, X)) {
        Current.Inst = X.make(Name);
        Current.Added = true;
      }
    }
}

} // namespace occlum
