"""The guard sequences, byte for byte."""

from collections.abc import Iterator

from ..disassembly import Disassembly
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
GATE = sequence("65 FF 24 25 10 00 01 00")  # jmp *%gs:0x10010

_UPPER_CHECK_PREFIX = b"\xf2"


def find_guards(disassembly: Disassembly) -> Iterator[Guard]:
    """Memory guards are not among them: the range analysis meets each where it stands."""
    for pattern in (CFI_GUARD, GATE):
        for start, end in matches(disassembly, pattern):
            yield Guard(start, start, end)


def starts_memory_guard(code: bytes, offset: int, length: int) -> bool:
    """Whether the `bndcl` at `offset` is followed by the `bndcu` of the same operand and bounds."""
    end = offset + length
    return code.startswith(_UPPER_CHECK_PREFIX + code[offset + 1 : end], end)
