"""Sorts the generator's encodings into classes that one proof covers, since each would take a solver too long."""

from occlum_verifier import memory
from occlum_verifier.forms import Flow
from occlum_verifier.instruction_set import is_string
from occlum_verifier.mpx.effects import Operation, effect_of
from occlum_verifier.mpx.operands import is_left_to_analysis
from occlum_verifier.window.operands import MIN_ACCESS_LENGTH
from verifier.second_opinion import Instruction

from verifier import generator


def _role(register):
    """Registers are alike but for the stack pointer, the instruction pointer and their width."""
    return register if register in (None, "none", "rsp", "esp", "rip", "eip") else "other"


def _shape(form, instruction):
    """All that either decoder says about the instruction's accesses and its effect on the stack pointer."""
    theirs = tuple(
        access._replace(base=_role(access.base), index=_role(access.index), scale=1, displacement=0)
        for access in instruction.accesses()
    )
    ours = tuple(
        operand._replace(base=_role(operand.base), scaled_index=_role(operand.scaled_index), scale=1)
        for operand in form.memory
    )
    is_special = "rsp" in instruction.written_registers() or form.mnemonic.startswith("bt")
    identity = (instruction.iced.code, tuple(instruction.operand_kinds)) if is_special else None
    # No accepted instruction may hide behind a refused one.
    treatment = is_unconfinable(form), memory.explicit_access(form) is None, form.has_short_address
    treatment += (form.has_short_address and form.length < MIN_ACCESS_LENGTH,)
    return theirs, ours, identity, treatment, form.displacement.end > 0


def is_unconfinable(form):
    """Whether stage 4 refuses it with both kinds of guards, wherever it stands."""
    return bool(form.memory and not is_string(form) and memory._unconfinable(form))


def _by_width_of_constants(variants):
    return sorted(generator.listed_encodings(variants).items(), key=lambda item: item[1].length - len(item[1].head))


def representatives(distinguish, variants=1):
    """A (form, encoding) of each shape and each value of `distinguish(form)`, with the widest constants."""
    found = {}
    for code, form in _by_width_of_constants(variants):
        if form.flow is Flow.NEXT:
            found[_shape(form, Instruction(code, 0)), distinguish(form)] = form, code
    return list(found.values())


def constant_fields(form, offset):
    """{offset: size} of the displacement and the immediate, if the instruction lies at `offset`."""
    return {offset + start: end - start for start, end, _ in (form.displacement, form.immediate) if end}


def _aliasing(effect):
    """The effect with its registers numbered as they appear, so that only which are the same one counts."""
    numbers = {"none": "none", "rsp": "rsp"}
    sums = [effect.source, *(access.address for access in effect.accesses)]
    named = [effect.destination, *(register for address in sums for register in (address.base, address.index))]
    pattern = tuple(numbers.setdefault(register, len(numbers)) for register in named)
    return pattern, tuple(register in effect.clobbers for register in named)


def analysed_instructions():
    """One encoding of each shape that the range analysis follows or has to prove, with MPX guards."""
    found = {}
    for code, form in _by_width_of_constants(generator.MANY_VARIANTS):
        operand = memory.explicit_access(form)
        if form.flow is not Flow.NEXT or is_unconfinable(form) or (operand and not is_left_to_analysis(form, operand)):
            continue
        effect, instruction = effect_of(form), Instruction(code, 0)
        if effect.checks or effect.operation is Operation.FIXED_ADDRESS:
            continue
        ours = [(access.offset, access.size, access.must_fault) for access in effect.accesses]
        theirs = [(access.size, access.must_fault) for access in instruction.accesses()]
        identity = effect.operation and instruction.iced.code
        found[tuple(ours), tuple(theirs), identity, _aliasing(effect)] = code
    return list(found.values())
