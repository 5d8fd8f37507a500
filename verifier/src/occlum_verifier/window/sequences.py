"""The guard sequences, byte for byte.

The LibOS finds a guard by these same bytes when it interrupts a SIP, and restarts or finishes it. So an equivalent
sequence in another encoding is not a guard: a signal handler could edit a register in the middle of it.
"""

import re
from collections.abc import Callable, Iterator

from ..disassembly import Disassembly
from ..forms import Form
from ..guards import Guard, matches, sequence

LABEL = bytes.fromhex("0F 1F 84 1B 4F 43 43 4C")
RETURN_LABEL = bytes.fromhex("4C 89 D4 0F 1F 44 1B 7E")


_LOAD_BASE = "65 4C 8B 1C 25 00 00 01 00"  # movq %gs:0x10000,%r11
_ADD_CODE_BASE = "64 4C 03 1C 25 30 00 00 00"  # addq %fs:48,%r11
_LOAD_LABEL = "4D 8B 13"  # movq (%r11),%r10
_JNE = "(?: 75 . | 0F 85 . . . . )"
_CONFINE_RSI = "89 F6 4A 8D 34 1E"  # movl %esi,%esi; leaq (%rsi,%r11),%rsi
_CONFINE_RDI = "89 FF 4A 8D 3C 1F"  # movl %edi,%edi; leaq (%rdi,%r11),%rdi


def _string_instruction(byte_opcodes: str, wider_opcodes: str) -> str:
    return f"(?: [F2 F3]? (?: [{byte_opcodes}] | [66 48]? [{wider_opcodes}] ) | 66 [F2 F3] [{wider_opcodes}] )"


_CFI_GUARD = sequence(
    _ADD_CODE_BASE,
    _LOAD_LABEL,
    "65 4C 3B 14 25 08 00 01 00",  # cmpq %gs:0x10008,%r10
    _JNE,
    "41 FF [D3 E3]",  # call *%r11, or jmp *%r11
)
_STACK_GUARDS = (
    sequence("65 48 03 24 25 00 00 01 00"),  # addq %gs:0x10000,%rsp
    sequence(_LOAD_BASE, "4A 8D 24 1C"),  # leaq (%rsp,%r11),%rsp
)
_SELF_CONTAINED = (
    sequence(
        "44 8B 1C 24",  # movl (%rsp),%r11d
        _ADD_CODE_BASE,
        _LOAD_LABEL,
        "65 4C 3B 14 25 18 00 01 00",  # cmpq %gs:0x10018,%r10
        _JNE,
        "4C 8D 54 24 08",  # leaq 8(%rsp),%r10
        "64 48 8B 24 25 08 00 00 00",  # movq %fs:8,%rsp
        "4C 89 1C 24",  # movq %r11,(%rsp)
        "C3",  # ret
    ),
    sequence(RETURN_LABEL.hex().upper()),
    sequence("65 FF 24 25 10 00 01 00"),  # jmp *%gs:0x10010, the gate
    sequence(_LOAD_BASE, _CONFINE_RSI, _CONFINE_RDI, _string_instruction("A4 A6", "A5 A7")),  # movs, cmps
    sequence(_LOAD_BASE, _CONFINE_RDI, _string_instruction("AA AE", "AB AF")),  # stos, scas
    sequence(_LOAD_BASE, _CONFINE_RSI, _string_instruction("AC", "AD")),  # lods
)


def cuts_r11(form: Form) -> bool:
    """Whether the instruction always clears the upper half of %r11. Not every write to %r11d does: bsf may not."""
    return form.mnemonic in ("mov", "lea") and form.writes("r11d")


def cuts_rsp(form: Form) -> bool:
    return form.mnemonic in ("mov", "lea", "add", "sub", "and") and form.writes("esp")


def find_guards(disassembly: Disassembly) -> Iterator[Guard]:
    for pattern in _SELF_CONTAINED:
        for body, end in matches(disassembly, pattern):
            yield Guard(body, body, end)
    yield from _after_cut(disassembly, cuts_r11, _CFI_GUARD)
    for pattern in _STACK_GUARDS:
        yield from _after_cut(disassembly, cuts_rsp, pattern)


def _after_cut(disassembly: Disassembly, cuts: Callable[[Form], bool], pattern: re.Pattern[bytes]) -> Iterator[Guard]:
    for body, end in matches(disassembly, pattern):
        start = disassembly.falls_into(body)
        if start is not None and cuts(disassembly.form_at(start)):
            yield Guard(start, body, end)
