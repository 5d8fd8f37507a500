"""Stage 4 for the operands that no register's value bears on, and for those that no bound check can cover."""

from ..disassembly import Disassembly
from ..errors import Rejection, Rule
from ..forms import Form, Memory
from ..guards import GuardMap
from ..memory import check_thread_word, explicit_access
from . import ranges


def check(disassembly: Disassembly, guards: GuardMap) -> None:
    for form, offsets in disassembly.by_form():
        operand = explicit_access(form)
        if operand is None or is_left_to_analysis(form, operand):
            continue
        for offset in guards.outside(offsets):
            if operand.segment == "gs" or form.has_short_address:
                raise Rejection(Rule.UNGUARDED_ACCESS, "a bound check sees neither %gs nor a 32-bit address", offset)
            if operand.segment == "fs":
                check_thread_word(disassembly.code, form, operand, offset)
            else:
                _check_fixed_address(disassembly, form, operand, offset)


def is_left_to_analysis(form: Form, operand: Memory) -> bool:
    """Whether the address is just a sum of 64-bit general registers and a displacement."""
    return operand.segment not in ("fs", "gs") and operand.base != "rip" and not form.has_short_address


def _check_fixed_address(disassembly: Disassembly, form: Form, operand: Memory, offset: int) -> None:
    target = offset + form.length + form.displacement.read(disassembly.code, offset)
    if not operand.written and 0 <= target <= len(disassembly.code) - operand.size:
        return
    data = disassembly.data
    if not ranges.covers(ranges.of_address(disassembly.address + target, data.start, data.stop), 0, operand.size):
        raise Rejection(Rule.OUT_OF_RANGE, "it neither reads the code nor stays in the data and its margins", offset)
