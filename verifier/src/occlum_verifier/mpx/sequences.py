"""The guard sequences, byte for byte."""

from collections.abc import Iterator

from ..disassembly import Disassembly
from ..errors import Rejection, Rule
from ..forms import Form
from ..guards import Guard, matches, sequence

LABEL = bytes.fromhex("0F 1F 84 1B 4F 43 43 4C")

# The head of a bndcl or bndcu against %bnd0 to %bnd2. It has no address-size prefix, which these instructions ignore,
# and no REX.R, which would name a register that does not exist.
BOUND_CHECK = sequence("[F2 F3] [40-43 48-4B]? 0F 1A [00-17 40-57 80-97 C0-D7] .?")

CFI_GUARD = sequence(
    "F3 41 0F 1A D3",  # bndcl %r11,%bnd2
    "F2 41 0F 1A D3",  # bndcu %r11,%bnd2
    "4D 8B 13",  # movq (%r11),%r10
    "F3 41 0F 1A CA",  # bndcl %r10,%bnd1
    "F2 41 0F 1A CA",  # bndcu %r10,%bnd1
    "41 FF [D3 E3]",  # call *%r11, or jmp *%r11
)
CFI_CHECKS_LENGTH = 23  # up to the transfer
GATE = sequence("65 FF 24 25 10 00 01 00")  # jmp *%gs:0x10010

_UPPER_CHECK_PREFIX, _NO_OP = b"\xf2", b"\x90"


def find_guards(disassembly: Disassembly) -> Iterator[Guard]:
    """Memory guards are not among them: the range analysis meets each where it stands."""
    for pattern in (CFI_GUARD, GATE):
        for start, end in matches(disassembly, pattern):
            yield Guard(start, start, end)


def padding(check: Form) -> bytes:
    """What must follow a bound check: a no-op for each byte after its ModRM byte.

    QEMU 7.2 decodes those bytes a second time, and so skips up to as many of the ones that follow.
    """
    return _NO_OP * (check.length - len(check.prefixes) - len(b"\x0f\x1a") - 1)


def check_padding(disassembly: Disassembly) -> None:
    for form, offsets in disassembly.by_form():
        if form.mnemonic in ("bndcl", "bndcu") and (no_ops := padding(form)):
            for offset in offsets:
                if not disassembly.code.startswith(no_ops, offset + form.length):
                    detail = f"this bound check must be followed by {len(no_ops)} one-byte no-ops"
                    raise Rejection(Rule.FORBIDDEN_INSTRUCTION, detail, offset)


def starts_memory_guard(code: bytes, offset: int, length: int) -> bool:
    """Whether the `bndcl` at `offset` is followed by the `bndcu` of the same operand and bounds.

    `length` includes the padding.
    """
    end = offset + length
    return code.startswith(_UPPER_CHECK_PREFIX + code[offset + 1 : end], end)
