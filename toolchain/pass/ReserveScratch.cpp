// Keeps %r10, %r11 and the flags free wherever a guard clobbers them.
//
// The C convention already gives them up at calls and returns. An indirect jump gets them as dead definitions, so the
// register allocator keeps nothing in them across it, and can use them everywhere else. A convention that needs them
// at a call or return is refused.

#include "Passes.h"

#include "llvm/CodeGen/MachineFunctionPass.h"
#include "llvm/CodeGen/MachineInstrBuilder.h"
#include "llvm/CodeGen/TargetRegisterInfo.h"
#include "llvm/CodeGen/TargetSubtargetInfo.h"
#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/Function.h"

using namespace llvm;

namespace {

/// LLVM does not install the X86 register numbers.
MCRegister findRegister(const TargetRegisterInfo &Registers, StringRef Name) {
  for (unsigned Number = 1; Number < Registers.getNumRegs(); ++Number)
    if (Name == Registers.getName(Number))
      return Number;
  report_fatal_error("the Occlum pass needs an x86-64 target");
}

void refuse(const MachineInstr &MI, const Twine &Message) {
  const Function &F = MI.getMF()->getFunction();
  F.getContext().diagnose(DiagnosticInfoUnsupported(F, Message, MI.getDebugLoc()));
}

class ReserveScratch : public MachineFunctionPass {
public:
  static inline char ID;
  ReserveScratch() : MachineFunctionPass(ID) {}
  StringRef getPassName() const override { return "Reserve the guards' scratch registers"; }

  bool runOnMachineFunction(MachineFunction &MF) override {
    Registers = MF.getSubtarget().getRegisterInfo();
    if (!R10) {
      R10 = findRegister(*Registers, "R10");
      R11 = findRegister(*Registers, "R11");
      Flags = findRegister(*Registers, "EFLAGS");
    }
    for (MachineBasicBlock &Block : MF)
      for (MachineInstr &MI : Block) {
        if (MI.isCall())
          checkCall(MI);
        else if (MI.isReturn())
          checkReturn(MI);
        else if (MI.isIndirectBranch())
          for (MCRegister Scratch : {R10, R11, Flags})
            MachineInstrBuilder(MF, MI).addReg(Scratch, RegState::ImplicitDefine | RegState::Dead);
      }
    return true;
  }

private:
  bool isScratch(const MachineOperand &Operand) const {
    return Operand.isReg() && Operand.getReg().isPhysical() &&
           (Registers->regsOverlap(Operand.getReg(), R10) || Registers->regsOverlap(Operand.getReg(), R11));
  }

  void checkCall(const MachineInstr &Call) const {
    const MachineOperand &Callee = Call.getOperand(0);
    bool HasCfiGuard = Callee.isReg() || Callee.isFI() || (Callee.isGlobal() && !Callee.getGlobal()->isDSOLocal());
    for (const MachineOperand &Operand : Call.operands()) {
      if (Operand.isRegMask() && !(Operand.clobbersPhysReg(R10) && Operand.clobbersPhysReg(R11)))
        return refuse(Call, "this call expects %r10 or %r11 to be kept, but the return guard clobbers them; use the "
                            "default calling convention");
      if (isScratch(Operand) && Operand.isUse() && HasCfiGuard)
        return refuse(Call, "this call passes a static chain or an argument in %r10 or %r11, which the CFI guard of an "
                            "indirect call or of the PLT clobbers; pass it as an ordinary argument");
    }
  }

  void checkReturn(const MachineInstr &Return) const {
    if (Return.getMF()->getFunction().hasFnAttribute("no_caller_saved_registers") ||
        any_of(Return.operands(), [&](const MachineOperand &Operand) { return isScratch(Operand); }))
      refuse(Return, "this function keeps or returns a value in %r10 or %r11, which the return guard clobbers; use "
                     "the default calling convention");
  }

  const TargetRegisterInfo *Registers = nullptr;
  MCRegister R10, R11, Flags;
};

} // namespace

Pass *occlum::createReserveScratchPass() { return new ReserveScratch; }
