"""Stage 4, memory accesses: each one, implicit or not, stays in the domain.

This module refuses the accesses that no kind of guards can confine. The kind then proves the rest.
"""

from .disassembly import Disassembly, Progress
from .errors import Rejection, Rule
from .forms import Form, Memory
from .guards import GuardKind, GuardMap
from .instruction_set import is_string

# Their hidden operand is the word next to %rsp, and they move %rsp by no more than that word.
PUSHES_AND_POPS = frozenset({"push", "pushfq", "pop", "call"})

# These can finish without a fault although their operand is unmapped. An x87 store is skipped when it raises an
# unmasked exception, which is only delivered at the next x87 instruction.
MAY_NOT_FAULT = ("prefetch", "clflush", "vmaskmov", "vpmaskmov", "fst", "fist", "fbstp")

_THREAD_POINTER, _SPILL_WORDS = 0, (16, 24, 32, 40)
_NO_ACCESS = frozenset({"lea", "nop", "ud1", "bndcl", "bndcu"})
_BIT_TESTS = frozenset({"bt", "bts", "btr", "btc"})


def check(disassembly: Disassembly, kind: GuardKind, guards: GuardMap, progress: Progress) -> None:
    for form, offsets in disassembly.by_form():
        if form.memory and not (kind.proves_strings and is_string(form)) and (problem := _unconfinable(form)):
            for offset in guards.outside(offsets):
                raise Rejection(*problem, offset)
    kind.check_addresses(disassembly, guards, progress)


def explicit_access(form: Form) -> Memory | None:
    """The memory operand that the instruction spells out, unless it only computes that address."""
    if form.mnemonic not in _NO_ACCESS:
        for operand in form.memory:
            if not operand.hidden:
                return operand
    return None


def check_thread_word(code: bytes, form: Form, operand: Memory, offset: int) -> None:
    """The rule for an operand relative to FS, which is the same for both kinds."""
    words = _SPILL_WORDS if operand.written else (_THREAD_POINTER, *_SPILL_WORDS)
    if not is_absolute(form, operand) or operand.size != 8 or form.displacement.read(code, offset) not in words:
        detail = "a SIP may only read %fs:0 and use %fs:16, 24, 32 and 40, 8 bytes at a time"
        raise Rejection(Rule.FS_ACCESS, detail, offset)


def is_absolute(form: Form, operand: Memory) -> bool:
    """Whether the address is just the sign-extended displacement, in its segment."""
    return operand.base == operand.scaled_index == "none" and not form.has_short_address


def _unconfinable(form: Form) -> tuple[Rule, str] | None:
    if is_string(form):
        return Rule.UNGUARDED_STRING, "it does not end the string guard for its registers"
    if form.mnemonic not in PUSHES_AND_POPS and any(operand.hidden for operand in form.memory):
        return Rule.IMPLICIT_ACCESS, "no guard covers the memory that it accesses implicitly"
    operand = explicit_access(form)
    if operand is None:
        return None
    if operand.vector_index:
        return Rule.ADDRESSING_MODE, "a gather takes its addresses from a vector, which no guard covers"
    if not form.has_modrm:
        return Rule.ADDRESSING_MODE, "the moffs encoding of an absolute address is not accepted"
    if form.mnemonic in _BIT_TESTS and any(not register.hidden for register in form.registers):
        return Rule.ADDRESSING_MODE, "a bit offset in a register reaches any distance from the operand"
    return None
