// Instructions that have no guarded form.

#include "Guards.h"

using namespace llvm;

namespace occlum {
namespace {

struct Rule {
  const char *Opcodes;
  const char *Reason;
};

const Rule Rules[] = {
    {"VGATHER* VPGATHER*", "gathers and scatters cannot be guarded; access each element alone"},
    {"MASKMOVDQU* VMASKMOVDQU* MMX_MASKMOVQ* XLAT ENTER MONITOR*",
     "this instruction's implicit memory access cannot be guarded; use plain moves"},
    {"MOV8ao* MOV16ao* MOV32ao* MOV64ao* MOV8o* MOV16o* MOV32o* MOV64o*",
     "a 64-bit absolute address cannot be guarded; load it into a register first"},
    {"RETI* RET16 RET32 LRET* IRET* FARCALL* FARJMP* CALL16* CALL32* CALLpcrel* JMP16* JMP32*",
     "this kind of transfer cannot be guarded; use a near call, jmp or plain ret"},
    {"INT INTO SYSENTER SYSEXIT* SYSRET*", "an enclave cannot enter the kernel this way; use syscall"},
    {"RDFSBASE* RDGSBASE* WRFSBASE* WRGSBASE* SWAPGS PUSHFS* PUSHGS* POPFS* POPGS* LFS* LGS* LSS* WRPKRU* XRSTOR* "
     "ENCL*",
     "this instruction reaches state that belongs to the LibOS"},
    {"POPF16", "a 16-bit popf cannot be guarded; use popfq"},
    {"FXSAVE* FXRSTOR* XSAVE*", "the verifier does not accept this instruction; save each register that you need"},
    {"IN8* IN16* IN32* INSB INSW INSL OUT8* OUT16* OUT32* OUTS* CLI STI RDMSR WRMSR RDPMC",
     "an enclave cannot execute port I/O or privileged instructions"},
    {"DATA16_PREFIX ADDR16_PREFIX ADDR32_PREFIX REX64_PREFIX FS_PREFIX GS_PREFIX",
     "this prefix changes the instruction after it, which cannot be guarded then; write the instruction that they make "
     "together"},
};

} // namespace

const char *whyForbidden(const MCInst &Inst, const X86 &X) {
  static DenseMap<unsigned, const char *> ByOpcode;
  auto [Known, IsNew] = ByOpcode.try_emplace(Inst.getOpcode());
  if (IsNew) {
    const Rule *Found = find_if(Rules, [&](const Rule &Candidate) { return X.is(Inst, Candidate.Opcodes); });
    if (Found != std::end(Rules))
      Known->second = Found->Reason;
  }
  if (!Known->second && (X.hasOperand(Inst, X.FS) || X.mentions(Inst, X.GS)))
    return "%gs and the value of %fs belong to the LibOS";
  return Known->second;
}

} // namespace occlum
