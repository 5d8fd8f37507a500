// Fits a module to the ABI, and marks for the assembler which parts of the output are written by hand.

#include "Passes.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/IR/DebugInfoMetadata.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Module.h"
#include "llvm/Pass.h"
#include "llvm/Support/CommandLine.h"

using namespace llvm;

namespace {

cl::opt<bool> AbsolutePointers("occlum-absolute-pointers", cl::desc("Pointers are not offsets into a window"));

enum class Destination { StaticProgram, Program, AnyObject };
cl::opt<Destination>
    LinkedInto("occlum-linked-into", cl::desc("What the code may become part of"), cl::init(Destination::Program),
               cl::values(clEnumValN(Destination::StaticProgram, "static-program", "a static program"),
                          clEnumValN(Destination::Program, "program", "a static or dynamic program"),
                          clEnumValN(Destination::AnyObject, "any-object", "a program or a shared object")));

/// Whether the linker is sure to place the symbol in the same object as this code, so that it needs no GOT.
bool isInSameObject(const GlobalValue &Global) {
  if (LinkedInto == Destination::AnyObject || Global.hasExternalWeakLinkage())
    return false;
  if (LinkedInto == Destination::StaticProgram || !Global.isDeclarationForLinker())
    return true;
  // As with gcc, a program gets its own copy of a library's variable.
  return isa<GlobalVariable>(Global) && !Global.isThreadLocal();
}

void adaptSymbol(GlobalValue &Global) {
  if (isInSameObject(Global))
    Global.setDSOLocal(true);
  // The linker rewrites the dynamic models' sequences by their bytes, so those cannot hold guards.
  if (Global.isThreadLocal()) {
    bool IsFixed =
        LinkedInto == Destination::StaticProgram || (LinkedInto == Destination::Program && Global.isDSOLocal());
    Global.setThreadLocalMode(IsFixed ? GlobalValue::LocalExecTLSModel : GlobalValue::InitialExecTLSModel);
  }
}

/// A call through the GOT would take a CFI guard even where the callee turns out to be in the same object.
void callDirectly(Module &M) {
  for (Function &F : M)
    F.removeFnAttr(Attribute::NonLazyBind);
  if (M.getRtLibUseGOT())
    M.setModuleFlag(Module::Max, "RtLibUseGOT", uint32_t{0});
}

/// Brackets assembly with the directives that give its origin. The name is in hex, so that no character of it means
/// anything to the assembler or to the operand syntax of inline assembly.
std::string markHandWritten(StringRef Text, StringRef File, unsigned Line) {
  return (".occlum_asm \"" + toHex(File) + "\", " + Twine(Line) + "\n\t" + Text + "\n\t.occlum_compiled").str();
}

void markInlineAsm(CallBase &Call) {
  auto *Asm = cast<InlineAsm>(Call.getCalledOperand());
  if (Asm->getAsmString().empty())
    return;
  const DebugLoc &Where = Call.getDebugLoc();
  std::string Text = Where ? markHandWritten(Asm->getAsmString(), Where->getFilename(), Where.getLine())
                           : markHandWritten(Asm->getAsmString(), Call.getModule()->getSourceFileName(), 0);
  Call.setCalledOperand(InlineAsm::get(Asm->getFunctionType(), Text, Asm->getConstraintString(), Asm->hasSideEffects(),
                                       Asm->isAlignStack(), Asm->getDialect(), Asm->canThrow()));
}

/// These conventions promise to keep %r10, which every return clobbers. They pass arguments as C does, and every
/// caller and callee goes through this pass, so both sides can use C's instead.
template <typename FunctionOrCall> void adaptConvention(FunctionOrCall &Subject) {
  if (is_contained({CallingConv::PreserveMost, CallingConv::PreserveAll}, Subject.getCallingConv()))
    Subject.setCallingConv(CallingConv::C);
}

/// A return address on the stack is absolute, but a pointer is an offset into the window.
void cutReturnAddress(CallBase &Call) {
  IRBuilder<> Builder(Call.getNextNode());
  Value *Offset = Builder.CreatePtrToInt(&Call, Builder.getInt32Ty());
  Call.replaceUsesWithIf(Builder.CreateIntToPtr(Offset, Call.getType()),
                         [&](Use &Where) { return Where.getUser() != Offset; });
}

class AdaptToAbi : public FunctionPass {
public:
  static inline char ID;
  AdaptToAbi() : FunctionPass(ID) {}
  StringRef getPassName() const override { return "Adapt to the Occlum ABI"; }

  bool doInitialization(Module &M) override {
    // Top-level assembly is printed first, so its closing directive covers all that the compiler generates.
    M.setModuleInlineAsm(markHandWritten(M.getModuleInlineAsm(), M.getSourceFileName(), 0));
    for (GlobalValue &Global : M.global_values())
      adaptSymbol(Global);
    callDirectly(M);
    for (Function &F : M)
      adaptConvention(F);
    return true;
  }

  bool runOnFunction(Function &F) override {
    for (Instruction &I : instructions(F)) {
      auto *Call = dyn_cast<CallBase>(&I);
      if (!Call)
        continue;
      adaptConvention(*Call);
      if (Call->isInlineAsm())
        markInlineAsm(*Call);
      else if (Call->getIntrinsicID() == Intrinsic::returnaddress && !AbsolutePointers)
        cutReturnAddress(*Call);
    }
    return true;
  }
};

} // namespace

Pass *occlum::createAdaptToAbiPass() { return new AdaptToAbi; }
