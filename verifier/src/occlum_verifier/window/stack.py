"""Stage 4 for %rsp: it is anchored (in the window) or loose (within STACK_REACH of it) wherever it is used.

%rsp is anchored wherever a jump lands, unless the instruction there anchors it. So only a constant adjustment starts
a loose stretch, and the stretch runs straight on from there: no fixed point is needed. Stretches cannot share an
instruction, so the time is linear. A signal changes nothing, since the LibOS resumes a SIP with %rsp in the window.
"""

from enum import Enum, auto

from ..disassembly import Disassembly
from ..errors import Rejection, Rule
from ..forms import Flow, Form
from ..guards import GuardMap
from ..memory import MAY_NOT_FAULT, PUSHES_AND_POPS, explicit_access
from .operands import STACK_REACH, is_stack_relative
from .sequences import cuts_rsp


class Effect(Enum):
    """What an instruction does to %rsp."""

    NONE = auto()
    TOUCH = auto()  # faults unless %rsp is in the window
    ADJUST = auto()  # adds a constant
    CUT = auto()  # leaves 32 bits, for a stack guard to rebase
    OTHER_WRITE = auto()


_STACK_POINTER = frozenset({"rsp", "esp", "sp", "spl"})


def effect_of(form: Form) -> Effect:
    pushes_or_pops = form.mnemonic in PUSHES_AND_POPS
    for register in form.registers:
        if register.written and register.name in _STACK_POINTER and not (register.hidden and pushes_or_pops):
            if cuts_rsp(form):
                return Effect.CUT
            return Effect.ADJUST if register.name == "rsp" and _adds_constant(form) else Effect.OTHER_WRITE
    operand = explicit_access(form)
    if pushes_or_pops or (operand and is_stack_relative(operand) and not form.mnemonic.startswith(MAY_NOT_FAULT)):
        return Effect.TOUCH
    return Effect.NONE


def _adds_constant(form: Form) -> bool:
    if form.mnemonic == "lea":
        return is_stack_relative(form.memory[0])
    return form.mnemonic in ("add", "sub") and form.immediate.end > 0


def check(disassembly: Disassembly, guards: GuardMap) -> None:
    effects = {form: effect_of(form) for form, _ in disassembly.by_form()}
    for form, offsets in disassembly.by_form():
        if effects[form] in (Effect.NONE, Effect.TOUCH):
            continue
        for offset in guards.outside(offsets):
            if effects[form] is Effect.ADJUST:
                _check_adjustment(disassembly, form, offset)
                _check_loose_stretch(disassembly, effects, offset)
            elif effects[form] is Effect.OTHER_WRITE:
                raise Rejection(Rule.STACK_WRITE, "it is neither a small adjustment nor part of a stack guard", offset)
            # The only guard that can start with a cut of %rsp is a stack guard.
            elif not guards.past_start[offset + form.length]:
                raise Rejection(Rule.STACK_WRITE, "no stack guard follows this write to %esp", offset)


def _check_adjustment(disassembly: Disassembly, form: Form, offset: int) -> None:
    constant = form.displacement if form.mnemonic == "lea" else form.immediate
    if abs(constant.read(disassembly.code, offset)) > STACK_REACH:
        raise Rejection(Rule.STACK_WRITE, "it moves %rsp by more than 32 KiB without a stack guard", offset)


def _check_loose_stretch(disassembly: Disassembly, effects: dict[Form, Effect], adjustment: int) -> None:
    def loose(what: str, offset: int) -> Rejection:
        address = disassembly.address + adjustment
        return Rejection(
            Rule.LOOSE_STACK, f"{what}, but the stack is untouched since %rsp moved at {address:#x}", offset
        )

    offset, form = adjustment, disassembly.form_at(adjustment)
    while form.falls_through:
        offset += form.length
        form = disassembly.form_at(offset)
        if effects[form] in (Effect.TOUCH, Effect.CUT):
            return
        if effects[form] is Effect.ADJUST:
            raise loose("it moves %rsp again", offset)
        if form.flow is Flow.INDIRECT:
            raise loose("it jumps", offset)
        if form.is_direct_branch:
            target = disassembly.form_at(form.target(disassembly.code, offset))
            if effects[target] is not Effect.TOUCH:
                raise loose("it jumps", offset)
