#include "Flags.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

using namespace llvm;

namespace occlum {
namespace {

struct Refusal {
  const char *Patterns;
  const char *Reason;
};

const Refusal Refusals[] = {
    {"-flto -flto=* -emit-llvm", "code generated at link time would have no guards; build without it"},
    {"-m16 -m32 -mx32 -miamcu -mcmodel=kernel", "only 64-bit user programs run in the enclave; build without it"},
    {"-target --target=* --sysroot --sysroot=* -specs=* --specs=*",
     "the target and its C library are fixed; build without it"},
    {"-fsanitize=* -p -pg --coverage -fprofile-arcs -fprofile-generate* -fprofile-instr-generate* -fopenmp -fopenmp=* "
     "-fsplit-stack -fxray-instrument",
     "its run-time library is not built with guards; build without it"},
    {"-mretpoline* -mindirect-branch=thunk* -mfunction-return=thunk* -mlvi-* -mspeculative-load-hardening",
     "it rewrites the calls and returns that the guards check; build without it"},
};

/// Extensions that the verifier does not accept. Turning one off takes with it those that build on it.
const char MissingExtensions[] =
    "avx512f avx10.1 amx-tile apxf avxvnni avxvnniint8 avxvnniint16 avxifma avxneconvert "
    "gfni vaes vpclmulqdq sha512 sm3 sm4 sse4a xop fma4 tbm lwp rtm cmpccxadd raoint movrs";

/// These choose something that the toolchain fixes, and a program behaves the same either way.
const char Dropped[] = "-fno-pie -fno-PIE -pie -no-pie -nopie -static-libgcc -shared-libgcc -fplt -fno-plt -fuse-ld=* "
                       "--ld-path=* -fintegrated-as -integrated-as -ftls-model=* -mtls-dialect=* "
                       "-mtls-direct-seg-refs -mstack-protector-guard* -fcf-protection* -mgather -mscatter "
                       "-mcmodel=small -mcmodel=medium -mcmodel=large -static-libstdc++ -stdlib=* "
                       "--target=x86_64-linux-musl --target=x86_64-unknown-linux-musl";

/// The argument after one of these is a value, whatever it looks like.
const char TakesValue[] = "-o -x -D -U -I -L -l -T -u -z -e -B -MF -MT -MQ -include -imacros -isystem -iquote "
                          "-idirafter -Xlinker -Xassembler -Xpreprocessor -Xclang -mllvm --param";

const char AffectsStubs[] = "-I* -D* -U* -isystem* -iquote* -idirafter* -fvisibility=* -fsigned-char -funsigned-char "
                            "-fshort-enums -fshort-wchar -fpack-struct* -fstack-protector* -ffile-prefix-map=* -g*";

/// Patterns are separated by spaces, and a final * matches any rest.
bool matches(StringRef Flag, StringRef Patterns) {
  return any_of(split(Patterns, ' '), [&](StringRef Pattern) {
    return Pattern.consume_back("*") ? Flag.starts_with(Pattern) : Flag == Pattern;
  });
}

void refuseIfUnsupported(StringRef Flag) {
  for (const Refusal &Refused : Refusals)
    if (matches(Flag, Refused.Patterns))
      fail("'" + Flag + "' is not supported: " + Refused.Reason);
  if (matches(Flag, "-mavx512* -mavx10* -mamx* -mapx*") ||
      (Flag.starts_with("-m") && matches(Flag.drop_front(2), MissingExtensions)))
    fail("'" + Flag + "' is not supported: the verifier accepts instructions up to x86-64-v3; use -march=x86-64-v3");
}

/// A build may give a flag twice, as it does with both CFLAGS and LDFLAGS.
void addOnce(Arguments &Headers, StringRef Header) {
  if (!is_contained(Headers, Header))
    Headers.push_back(Header.str());
}

bool takeShieldFlag(StringRef Arg, UserFlags &Flags) {
  if (matches(Arg, "--shield --use-shield --emit-stubs --shield= --use-shield= --emit-stubs="))
    fail("'" + Arg + "' needs a path; write " + Arg.rtrim('=') + "=PATH");
  if (Arg.consume_front("--shield="))
    addOnce(Flags.Shields, Arg);
  else if (Arg.consume_front("--use-shield="))
    addOnce(Flags.UsedShields, Arg);
  else if (Arg.consume_front("--emit-stubs="))
    Flags.StubDirectory = Arg.str();
  else
    return false;
  return true;
}

} // namespace

UserFlags translateFlags(const Arguments &Args) {
  UserFlags Flags;
  for (size_t I = 0; I < Args.size(); ++I) {
    StringRef Arg = Args[I];
    if (matches(Arg, TakesValue)) {
      if (++I == Args.size())
        fail("missing argument to '" + Arg + "'");
      append_values(Flags.ForClang, Arg.str(), Args[I]);
      if (matches(Arg, AffectsStubs))
        append_values(Flags.ForStubs, Arg.str(), Args[I]);
      Flags.HasInputs |= Arg == "-l";
      continue;
    }
    if (matches(Arg, Dropped) || takeShieldFlag(Arg, Flags))
      continue;
    refuseIfUnsupported(Arg);
    if (Arg.consume_front("--guards=")) {
      Flags.Guards = Arg.str();
      continue;
    }
    if (matches(Arg, "-fpic -fPIC -fpie -fPIE -fno-pic -fno-PIC")) {
      Flags.PositionIndependent = Arg.equals_insensitive("-fpic");
      continue;
    }
    if (matches(Arg, "-static --static -static-pie")) {
      Flags.Static = true;
      continue;
    }
    Flags.Shared |= matches(Arg, "-shared --shared");
    Flags.HasInputs |= !Arg.starts_with("-") || matches(Arg, "- -l*");
    Flags.StopsBeforeLink |= matches(Arg, "-c -S -E -M -MM -fsyntax-only -r");
    Flags.SelectsCpu |= Arg.starts_with("-march=");
    Flags.WarningsAreErrors |= Arg == "-Werror" || Arg == "-pedantic-errors";
    Flags.WantsHelp |= Arg == "--help";
    Flags.ForClang.push_back(Arg.str());
    if (matches(Arg, AffectsStubs))
      Flags.ForStubs.push_back(Arg.str());
  }
  Flags.Static |= !Flags.Shields.empty();
  Flags.PositionIndependent |= Flags.Shared;
  return Flags;
}

Arguments instructionSetLimits() {
  Arguments Limits;
  for (StringRef Extension : split(MissingExtensions, ' '))
    Limits.push_back(("-mno-" + Extension).str());
  return Limits;
}

} // namespace occlum
