// libexec/as: an assembler that adds guards.
//
// It parses its input twice with LLVM's parser. The first reading lists the code and plans: whether a symbol needs a
// label, or a register is free, depends on what comes later. The second writes the object file.

#include "../driver/Command.h"
#include "Directives.h"
#include "Options.h"
#include "Reader.h"
#include "Writer.h"

#include "llvm/MC/MCAsmBackend.h"
#include "llvm/MC/MCAsmInfo.h"
#include "llvm/MC/MCAssembler.h"
#include "llvm/MC/MCCodeEmitter.h"
#include "llvm/MC/MCContext.h"
#include "llvm/MC/MCDisassembler/MCDisassembler.h"
#include "llvm/MC/MCObjectFileInfo.h"
#include "llvm/MC/MCObjectWriter.h"
#include "llvm/MC/MCParser/MCTargetAsmParser.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/TargetSelect.h"

using namespace llvm;
using namespace occlum;

namespace {

/// LLVM's description of x86-64, which both readings share.
struct Machine {
  Triple Name{"x86_64-unknown-linux-musl"};
  std::string LookupError;
  const Target &Factory = *TargetRegistry::lookupTarget(Name, LookupError);
  std::unique_ptr<MCRegisterInfo> Registers{Factory.createMCRegInfo(Name)};
  std::unique_ptr<MCInstrInfo> Instructions{Factory.createMCInstrInfo()};
  std::unique_ptr<MCSubtargetInfo> Subtarget{Factory.createMCSubtargetInfo(Name, "x86-64", "")};
  std::unique_ptr<MCAsmInfo> Syntax{Factory.createMCAsmInfo(*Registers, Name, MCTargetOptions())};
  X86 X{*Instructions, *Registers};
};

/// Names the C source where the input is only the compiler's temporary file.
void printDiagnostic(const SMDiagnostic &Message, const Origin &Source) {
  if (Source.File.empty())
    return Message.print(nullptr, errs());
  errs() << Source.File;
  if (Source.Line)
    errs() << ':' << Source.Line;
  else if (!Source.HandWritten)
    errs() << ": in function '" << Source.Function << "'";
  errs() << (Message.getKind() == SourceMgr::DK_Error ? ": error: " : ": warning: ") << Message.getMessage() << '\n'
         << Message.getLineContents() << '\n';
}

/// One run of the parser over the input, into a Reader or a Writer.
template <typename Streamer> class Reading {
public:
  Reading(const Machine &M, const Options &Opts, MemoryBufferRef Input, Listing &Code, raw_pwrite_stream &Object)
      : Context(M.Name, M.Syntax.get(), M.Registers.get(), M.Subtarget.get(), &Sources, &Settings) {
    // Each warning would come twice otherwise.
    Settings.MCNoWarn = !Opts.Warnings || std::is_same_v<Streamer, Reader>;
    Settings.MCFatalWarnings = Opts.FatalWarnings;
    Settings.X86RelaxRelocations = true;
    Sources.AddNewSourceBuffer(MemoryBuffer::getMemBuffer(Input), SMLoc());
    Sources.setIncludeDirs(Opts.IncludeDirectories);
    Sections.reset(M.Factory.createMCObjectFileInfo(Context, /*PIC=*/true));
    Context.setObjectFileInfo(Sections.get());
    configureDebugInfo(Opts, Input);

    std::unique_ptr<MCAsmBackend> Backend(M.Factory.createMCAsmBackend(*M.Subtarget, *M.Registers, Settings));
    std::unique_ptr<MCObjectWriter> ObjectWriter = Backend->createObjectWriter(Object);
    std::unique_ptr<MCCodeEmitter> Encoder(M.Factory.createMCCodeEmitter(*M.Instructions, Context));
    Out =
        std::make_unique<Streamer>(Code, M.X, Context, std::move(Backend), std::move(ObjectWriter), std::move(Encoder));
    Context.setDiagnosticHandler(
        [this](const SMDiagnostic &Message, auto &&...) { printDiagnostic(Message, Out->Source); });

    Parser.reset(createMCAsmParser(Sources, Context, *Out, *M.Syntax));
    InstructionParser.reset(M.Factory.createMCAsmParser(*M.Subtarget, *Parser, *M.Instructions, Settings));
    Parser->setTargetParser(*InstructionParser);
    OwnDirectives = std::make_unique<Directives>(*Parser, *Out);
    for (const auto &[Name, Value] : Opts.Definitions)
      Context.setSymbolValue(*Out, Name, Value);
  }

  bool parse() { return !Parser->Run(/*NoInitialTextSection=*/false) && !Context.hadError(); }

  MCTargetOptions Settings;
  SourceMgr Sources;
  MCContext Context;
  std::unique_ptr<MCObjectFileInfo> Sections;
  std::unique_ptr<Streamer> Out;
  std::unique_ptr<MCAsmParser> Parser;
  std::unique_ptr<MCTargetAsmParser> InstructionParser;
  std::unique_ptr<Directives> OwnDirectives;

private:
  void configureDebugInfo(const Options &Opts, MemoryBufferRef Input) {
    Context.setDwarfVersion(Opts.DwarfVersion);
    for (const auto &[From, To] : Opts.DebugPrefixMap)
      Context.addDebugPrefixMapEntry(From, To);
    if (SmallString<256> Directory; !sys::fs::current_path(Directory))
      Context.setCompilationDir(Directory);
    // The parser turns this off again if the input brings its own line table.
    Context.setGenDwarfForAssembly(Opts.DebugInfo);
    if (Opts.DebugInfo)
      Context.setGenDwarfRootFile(Input.getBufferIdentifier(), Input.getBuffer());
  }
};

} // namespace

int main(int Argc, char **Argv) {
  Options Opts = parseOptions(Argc, Argv);
  auto Input = MemoryBuffer::getFileOrSTDIN(Opts.Input);
  if (!Input)
    fail("cannot read " + Opts.Input + ": " + Input.getError().message());

  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmParser();
  LLVMInitializeX86Disassembler();
  Machine M;

  Listing Code;
  raw_null_ostream Nowhere;
  Reading<Reader> First(M, Opts, **Input, Code, Nowhere);
  if (!First.parse())
    return 1;
  First.Out->measure();
  std::unique_ptr<MCDisassembler> Disassembler(M.Factory.createMCDisassembler(*M.Subtarget, First.Context));
  decodeBytes(Code, M.X, *Disassembler);
  joinPrefixes(Code, M.X, First.Out->getAssembler().getEmitter(), *M.Subtarget);
  trapUnavailable(Code, M.X);
  nameDistances(Code, M.X, First.Context);
  carryValues(Code, M.X, First.Context);
  substitute(Code, M.X, First.Context);
  plan(Code, M.X);

  SmallString<0> Object;
  raw_svector_ostream ObjectStream(Object);
  Reading<Writer> Second(M, Opts, **Input, Code, ObjectStream);
  Second.Out->start(*Second.Parser, Opts.CreateGuards);
  if (!Second.parse())
    return 1;

  if (Error Failure = writeToOutput(Opts.Output, [&](raw_ostream &File) {
        File << Object;
        return Error::success();
      }))
    fail(toString(std::move(Failure)));
}
