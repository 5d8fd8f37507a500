#include "Options.h"

#include "../driver/Command.h"

#include "llvm/Config/llvm-config.h"

using namespace llvm;

namespace occlum {

Options parseOptions(int Argc, char **Argv) {
  Options Result;
  Arguments Args = readArguments(Argc, Argv);
  for (size_t I = 0; I < Args.size(); ++I) {
    StringRef Arg = Args[I];
    // A value is attached, attached with =, or the next argument.
    auto TakeValue = [&](StringRef Option) {
      if (!Arg.consume_front(Option))
        return false;
      if (!Arg.empty())
        Arg.consume_front("=");
      else if (++I < Args.size())
        Arg = Args[I];
      else
        fail("missing argument to the assembler's '" + Option + "'");
      return true;
    };

    if (TakeValue("-o")) {
      Result.Output = Arg;
    } else if (TakeValue("-I")) {
      Result.IncludeDirectories.push_back(Arg.str());
    } else if (TakeValue("--guards")) {
      if (Arg != "window" && Arg != "mpx")
        fail("the assembler has no guard kind '" + Arg + "'; use --guards=window or --guards=mpx");
      Result.CreateGuards = Arg == "mpx" ? createMpxGuards : createWindowGuards;
    } else if (TakeValue("--defsym") || TakeValue("-defsym")) {
      auto [Name, Text] = Arg.split('=');
      int64_t Value;
      if (Text.getAsInteger(0, Value))
        fail("--defsym takes NAME=INTEGER, not '" + Arg + "'");
      Result.Definitions.emplace_back(Name, Value);
    } else if (TakeValue("--debug-prefix-map")) {
      Result.DebugPrefixMap.emplace_back(Arg.split('='));
    } else if (Arg == "-g" || Arg == "--gen-debug") {
      Result.DebugInfo = true;
    } else if (Arg.consume_front("-gdwarf-") || Arg.consume_front("--gdwarf-")) {
      Result.DebugInfo = true;
      if (Arg.getAsInteger(10, Result.DwarfVersion) || Result.DwarfVersion < 2 || Result.DwarfVersion > 5)
        fail("there is no DWARF version '" + Arg + "'; use 2 to 5");
    } else if (Arg == "-W" || Arg == "--no-warn") {
      Result.Warnings = false;
    } else if (Arg == "--fatal-warnings") {
      Result.FatalWarnings = true;
    } else if (Arg == "--version") {
      outs() << "Occlum assembler (LLVM " LLVM_VERSION_STRING ")\n";
      exit(0);
    } else if (Arg == "--64" || Arg == "--noexecstack" || Arg.starts_with("-mrelax-relocations=") ||
               Arg.starts_with("--compress-debug-sections")) {
      // None of these can change the linked program.
    } else if (Arg.starts_with("-") && Arg != "-") {
      fail("the assembler does not support '" + Arg + "'; build without it");
    } else {
      Result.Input = Arg;
    }
  }
  return Result;
}

} // namespace occlum
