// The assembler's own directives. docs/reference/toolchain.md describes them.
#pragma once

#include "CodeStreamer.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/MC/MCParser/MCAsmParserExtension.h"

namespace occlum {

class Directives final : public llvm::MCAsmParserExtension {
public:
  Directives(llvm::MCAsmParser &Parser, CodeStreamer &Out) : Out(Out) {
    Initialize(Parser);
    for (StringRef Name : {".occlum_asm", ".occlum_compiled", ".occlum_noreturn", ".occlum_return_label"})
      Parser.addDirectiveHandler(Name, {this, HandleDirective<Directives, &Directives::parse>});
  }

private:
  /// Returns true after an error, as LLVM's parsers do.
  bool parse(StringRef Name, llvm::SMLoc) {
    if (Name == ".occlum_asm") {
      std::string File;
      int64_t Line = 0;
      if (getParser().parseEscapedString(File) || getParser().parseComma() || getParser().parseAbsoluteExpression(Line))
        return true;
      if (!llvm::tryGetFromHex(File, Out.Source.File))
        return TokError("expected a file name in hex");
      Out.Source.Line = Line;
      Out.Source.HandWritten = true;
    } else if (Name == ".occlum_compiled") {
      Out.Source.Line = 0;
      Out.Source.HandWritten = false;
    } else {
      Out.emitMarker(Name == ".occlum_noreturn" ? Item::NoReturn : Item::ReturnLabel);
    }
    return getParser().parseEOL();
  }

  CodeStreamer &Out;
};

} // namespace occlum
