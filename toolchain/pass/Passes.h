// The passes of the clang plugin. They make the compiler's output fit for the assembler, which adds the guards.
#pragma once

namespace llvm {
class Pass;
}

namespace occlum {

/// Runs on IR, before instruction selection: fits symbols, TLS and calling conventions to docs/internals/abi.md.
llvm::Pass *createAdaptToAbiPass();

/// Runs on machine code, before register allocation: keeps the guards' scratch registers free.
llvm::Pass *createReserveScratchPass();

/// Runs on machine code, once its layout is final: marks the calls that need no return label.
llvm::Pass *createMarkNoReturnPass();

} // namespace occlum
