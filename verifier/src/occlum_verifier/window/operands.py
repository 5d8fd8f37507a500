"""Stage 4 for explicit memory operands: the addressing mode alone must keep each in the window or its unmapped ends.

Nothing here depends on a register's value, but for %rsp, which stack.py keeps within STACK_REACH of the window. %rip
is no exception, so the verdict holds wherever the code is loaded.
"""

from ..disassembly import Disassembly
from ..errors import Rejection, Rule
from ..forms import Form, Memory
from ..guards import GuardMap
from ..memory import check_thread_word, explicit_access, is_absolute

# Half of an unmapped end: %rsp may stray this far from the window, and an access this far from %rsp.
STACK_REACH = 32 << 10
# The length of a jump, so that the LibOS can put one in an access's place without touching its neighbours.
MIN_ACCESS_LENGTH = 5


def check(disassembly: Disassembly, guards: GuardMap) -> None:
    for form, offsets in disassembly.by_form():
        operand = explicit_access(form)
        if operand is None:
            continue
        # A 32-bit address wraps before GS adds the window's base.
        if operand.segment == "gs" and form.has_short_address:
            if form.length < MIN_ACCESS_LENGTH:
                detail = f"it is shorter than {MIN_ACCESS_LENGTH} bytes; give it a displacement of zero"
                raise Rejection(Rule.SHORT_ACCESS, detail, offsets[0])
        elif unguarded := guards.outside(offsets):
            _check_displacements(disassembly, form, operand, unguarded)


def is_stack_relative(operand: Memory) -> bool:
    # With an address-size prefix the base would be %esp.
    return operand.base == "rsp" and operand.scaled_index == "none" and operand.segment not in ("fs", "gs")


def _check_displacements(disassembly: Disassembly, form: Form, operand: Memory, offsets: list[int]) -> None:
    code, displacement = disassembly.code, form.displacement.read
    if operand.base in ("rip", "eip"):
        detail = "the code runs outside the window, so a global is reached as %gs:symbol(%eip)"
        raise Rejection(Rule.RIP_ACCESS, detail, offsets[0])
    if operand.segment == "fs":
        for offset in offsets:
            check_thread_word(code, form, operand, offset)
    elif operand.segment == "gs" and is_absolute(form, operand):
        for offset in offsets:
            if displacement(code, offset) < 0:
                raise Rejection(Rule.OUT_OF_RANGE, "the address is below the window", offset)
    elif is_stack_relative(operand):
        for offset in offsets:
            if not -STACK_REACH <= displacement(code, offset) <= STACK_REACH - operand.size:
                raise Rejection(Rule.OUT_OF_RANGE, "the access is not within 32 KiB of %rsp", offset)
    else:
        detail = "the address is neither relative to %gs with 32-bit registers, nor to %rsp"
        raise Rejection(Rule.UNGUARDED_ACCESS, detail, offsets[0])
