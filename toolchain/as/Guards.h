// The seam between the assembler and a guard kind.
#pragma once

#include "Liveness.h"

#include "llvm/MC/MCObjectStreamer.h"

#include <memory>

namespace occlum {

/// What a guard kind works with.
struct GuardContext {
  llvm::MCObjectStreamer &Out;
  const llvm::MCSubtargetInfo &Subtarget;
  const X86 &X;
  const Listing &Code;
  /// Reports an error at the statement at hand.
  std::function<void(const llvm::Twine &)> Refuse;
};

class Guards {
public:
  virtual ~Guards() = default;

  /// The guard kind's number in the ELF note.
  virtual uint32_t kind() const = 0;
  virtual void emitLabel() = 0;
  virtual void emitReturnLabel() = 0;
  /// Emits \p Inst with its guards. \p Place is the same instruction in the listing.
  virtual void emitGuarded(const MCInst &Inst, const Item &Place) = 0;
  /// Emits a guarded jump to the address in \p Pointer.
  virtual void emitJumpThrough(const Address &Pointer) = 0;
  /// Emits the code that guards share, into sections of which the linker keeps one copy.
  virtual void emitSharedCode() = 0;
};

using GuardFactory = std::unique_ptr<Guards> (*)(GuardContext);

std::unique_ptr<Guards> createWindowGuards(GuardContext Context);
std::unique_ptr<Guards> createMpxGuards(GuardContext Context);

/// Why no guard kind can make \p Inst safe, or null. The verifier has the last word; this only gives an earlier
/// error, with a file and line.
const char *whyForbidden(const MCInst &Inst, const X86 &X);

} // namespace occlum
