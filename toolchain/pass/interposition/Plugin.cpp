// A plugin for the optimizer, which gives -fPIC the meaning that it has in gcc: another object may replace an exported
// function, so its callers may assume nothing about its body.
//
// Clang by default inlines such a function, and with -fsemantic-interposition does not even inline templates. Here
// the ordinary functions alone pass for weak ones while the optimizer runs.

#include "llvm/IR/Module.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Plugins/PassPlugin.h"

using namespace llvm;

namespace {

const char Mark[] = "occlum-replaceable";

/// As in gcc, the replacement of a function that is declared inline must behave alike.
bool isReplaceable(const Function &F) {
  return !F.isDeclaration() && F.hasExternalLinkage() && !F.isDSOLocal() && !F.hasFnAttribute(Attribute::InlineHint) &&
         !F.hasFnAttribute(Attribute::AlwaysInline);
}

struct Weaken : PassInfoMixin<Weaken> {
  PreservedAnalyses run(Module &M, ModuleAnalysisManager &) {
    for (Function &F : M)
      if (isReplaceable(F)) {
        F.setLinkage(GlobalValue::WeakAnyLinkage);
        F.addFnAttr(Mark);
      }
    return PreservedAnalyses::none();
  }
  static bool isRequired() { return true; }
};

struct Restore : PassInfoMixin<Restore> {
  PreservedAnalyses run(Module &M, ModuleAnalysisManager &) {
    // A part that the optimizer has split off inherits the mark, but is local.
    for (Function &F : M)
      if (F.hasFnAttribute(Mark) && F.hasWeakAnyLinkage())
        F.setLinkage(GlobalValue::ExternalLinkage);
    return PreservedAnalyses::none();
  }
  static bool isRequired() { return true; }
};

void addPasses(PassBuilder &Builder) {
  Builder.registerPipelineStartEPCallback([](ModulePassManager &Passes, auto...) { Passes.addPass(Weaken()); });
  Builder.registerOptimizerLastEPCallback([](ModulePassManager &Passes, auto...) { Passes.addPass(Restore()); });
}

} // namespace

extern "C" PassPluginLibraryInfo llvmGetPassPluginInfo() {
  return {LLVM_PLUGIN_API_VERSION, "interposition", "1", addPasses};
}
