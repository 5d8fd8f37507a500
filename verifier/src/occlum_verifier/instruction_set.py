"""Stage 2, instruction set: an allowlist of instructions, registers and prefixes.

What passes here is unprivileged, is legal in an enclave, decodes to the same length and operands on Intel and AMD,
and changes no state but registers, arithmetic flags, DF and the memory operands that Zydis lists for it. Stages 3 and
4 then judge its branches and addresses.
"""

import re

from . import zydis
from .errors import Rejection, Rule
from .forms import Flow, Form


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_CONDITIONS = _names("o no b nb z nz be nbe s ns p np l nl le nle")

# Integer instructions are listed one by one, by Zydis's names: the dangerous ones share their extensions.
# These take a 66 prefix, to work on 16 bits.
_SIZED_INTEGER = _names("""
    mov movzx movsx movbe lea xchg xadd cmpxchg cbw cwd
    add adc sub sbb cmp inc dec neg mul imul div idiv and or xor not test
    shl shr sar rol ror rcl rcr shld shrd bt bts btr btc bsf bsr popcnt lzcnt tzcnt crc32 rdrand rdseed
""") | {f"cmov{condition}" for condition in _CONDITIONS}

_OTHER_INTEGER = _names("""
    movsxd bswap cwde cdqe cdq cqo cmpxchg8b cmpxchg16b adcx adox
    clc stc cmc cld std lahf sahf push pop pushfq
    jmp call ret jrcxz loop loope loopne
    nop pause endbr64 lfence sfence mfence xgetbv int3 ud1 ud2 hlt
    prefetchnta prefetcht0 prefetcht1 prefetcht2 prefetchw clflush clflushopt
""") | {f"{stem}{condition}" for stem in ("j", "set") for condition in _CONDITIONS}

# Floating-point, vector and bit-manipulation extensions only compute, and are taken whole.
_EXTENSIONS = _names("""
    X87 FCMOV SSE3X87 PENTIUMMMX SSE SSEMXCSR SSE2 SSE2MMX SSE3 SSSE3 SSSE3MMX SSE4 SSE42
    AVX AVX2 FMA F16C BMI1 BMI2 AES AVXAES PCLMULQDQ SHA
""")
# Zydis files these under other extensions.
_OTHER_X87 = _names("fcomi fcomip fucomi fucomip")
# These are in no vendor's current manual.
_UNDOCUMENTED_X87 = _names("fstpnce feni8087_nop fdisi8087_nop fsetpm287_nop")

# No guard covers these. They get as far as stage 4, which says what is wrong with their accesses.
_LEFT_TO_STAGE_4 = _names("enter leave xlat")
_GATHERS = "AVX2GATHER"

_STRING_OPCODES = frozenset(b"\xa4\xa5\xa6\xa7\xaa\xab\xac\xad\xae\xaf")

# Most of the opcode space that runs as a no-op today is reserved, and is where MPX and CET were put. So these
# instructions, and those that a stray prefix turns into others, pass only in their documented encodings.
_EXACT_HEADS = {
    "nop": re.compile(rb"\x66?\x90|\x66*\x2e?[\x40-\x4f]?\x0f\x1f[\x00-\x07\x40-\x47\x80-\x87\xc0-\xc7].?", re.DOTALL),
    "pause": re.compile(rb"\xf3\x90"),
    "endbr64": re.compile(rb"\xf3\x0f\x1e\xfa"),
    "lfence": re.compile(rb"\x0f\xae\xe8"),
    "mfence": re.compile(rb"\x0f\xae\xf0"),
    "sfence": re.compile(rb"\x0f\xae\xf8"),
    "xgetbv": re.compile(rb"\x0f\x01\xd0"),
    "prefetchw": re.compile(rb"[^\x0f]*\x0f\x0d[\x08-\x0f\x48-\x4f\x88-\x8f].?", re.DOTALL),
    # Without REX.W, Intel and AMD can read different sizes.
    "movsxd": re.compile(rb"[\x64-\x67]*[\x48-\x4f]\x63.+", re.DOTALL),
}

_REGISTERS = re.compile(
    r"[re]?([abcd]x|[sd]i|[sb]p)|[abcd][lh]|([sd]i|[sb]p)l|r\d+[dwb]?"
    r"|st\d|[xy]?mm\d+|x87(control|status|tag)|mxcsr|[re]?flags|rip|xcr0"
)

_OPERAND_SIZE, _ADDRESS_SIZE, _FS, _GS, _LOCK, _REPNE, _REP = 0x66, 0x67, 0x64, 0x65, 0xF0, 0xF2, 0xF3
_REX = range(0x40, 0x50)

_ADVICE = {
    "syscall": "system calls go through the gate; build this code with occlum-gcc",
    "cpuid": "it is illegal in an enclave; occlum-gcc turns it into a gate call",
    "rdtsc": "it is illegal in some enclaves; occlum-gcc turns it into a gate call",
    "rdtscp": "it is illegal in some enclaves; occlum-gcc turns it into a gate call",
    "popfq": "it could set the trap and alignment-check flags; use sahf",
}


def check_form(form: Form, offset: int) -> None:
    if not _is_listed(form):
        raise Rejection(Rule.FORBIDDEN_INSTRUCTION, _why_not_listed(form), offset)
    for register in form.registers:
        if not _REGISTERS.fullmatch(register.name):
            raise Rejection(Rule.FORBIDDEN_REGISTER, f"a SIP may not use %{register.name}", offset)
    # A no-op's prefixes are padding, and its exact head has been checked.
    if form.prefixes and form.mnemonic != "nop" and (problem := _prefix_problem(form)):
        raise Rejection(Rule.FORBIDDEN_PREFIX, problem, offset)


def is_string(form: Form) -> bool:
    # By opcode, since movsd and cmpsd also name SSE instructions.
    return form.head[len(form.prefixes)] in _STRING_OPCODES


def _is_listed(form: Form) -> bool:
    if form.encoding not in (zydis.INSTRUCTION_ENCODING_LEGACY, zydis.INSTRUCTION_ENCODING_VEX) or form.far:
        return False
    name = form.mnemonic
    if name in _EXACT_HEADS and not _EXACT_HEADS[name].fullmatch(form.head):
        return False
    if name in _SIZED_INTEGER or name in _OTHER_INTEGER or name in _OTHER_X87 or is_string(form):
        # Zydis also knows the Xeon Phi's VEX encodings of popcnt, lzcnt and tzcnt.
        return form.encoding == zydis.INSTRUCTION_ENCODING_LEGACY
    if form.extension in _EXTENSIONS:
        return name not in _UNDOCUMENTED_X87
    return name in _LEFT_TO_STAGE_4 or form.extension == _GATHERS


def _why_not_listed(form: Form) -> str:
    if form.extension.startswith("AVX512"):
        return "AVX-512 is not available; build for -march=x86-64-v3 or below"
    if form.mnemonic in _EXACT_HEADS:
        return f"{form.head.hex(' ')} is not a listed encoding of {form.mnemonic}"
    return _ADVICE.get(form.mnemonic, "it is not on the list of instructions that a SIP may run")


def _prefix_problem(form: Form) -> str | None:
    """CPUs differ on prefixes that conflict or do nothing, and give them new meanings. So each must have one job."""
    prefixes = form.prefixes
    if form.is_direct_branch or (form.flow is Flow.INDIRECT and not set(prefixes) <= {_FS, _GS, _ADDRESS_SIZE, *_REX}):
        return "a branch may not have this prefix"
    if prefixes[-1] in _REX:
        prefixes = prefixes[:-1]
    if len(set(prefixes)) < len(prefixes):
        return "a prefix is repeated"
    if (_FS in prefixes and _GS in prefixes) or (_REP in prefixes and _REPNE in prefixes):
        return "two prefixes conflict"
    for prefix in prefixes:
        if prefix not in form.mandatory_prefixes and not _has_job(prefix, form):
            return f"prefix {prefix:02x} has no permitted use here"
    return None


def _has_job(prefix: int, form: Form) -> bool:
    if prefix in (_FS, _GS, _ADDRESS_SIZE):
        return any(not operand.hidden for operand in form.memory)
    if prefix in (_REP, _REPNE):
        return is_string(form)
    if prefix == _OPERAND_SIZE:
        return (form.mnemonic in _SIZED_INTEGER or is_string(form)) and _works_on_words(form)
    # Zydis does not decode a lock prefix where the CPU refuses one.
    return prefix == _LOCK


def _works_on_words(form: Form) -> bool:
    if form.prefixes[-1] in range(0x48, 0x50):  # REX.W overrides 66
        return False
    return any(operand.size == 2 for operand in form.memory) or any(
        register.bits == 16 and not register.name.endswith("flags") for register in form.registers
    )
