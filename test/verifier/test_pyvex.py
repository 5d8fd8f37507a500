"""The range analysis' account of each instruction against PyVEX, which lifts it to what it computes.

The registers that it writes must be among those that the analysis forgets or updates. Where the analysis follows the
new value, or the address of an access, evaluating VEX's code on random registers must give the same.
"""

import operator
import random
import re

import pytest
import pyvex
from occlum_verifier.forms import Flow
from occlum_verifier.mpx import effects
from occlum_verifier.mpx.effects import Operation
from verifier.binaries import CODE_ADDRESS
from verifier.proofs.shapes import is_unconfinable
from verifier.second_opinion import GENERAL_REGISTERS, Instruction

from verifier import generator

WORD = 2**64
REGISTER_AT = {pyvex.ARCH_AMD64.get_register_offset(name) + byte: name for name in GENERAL_REGISTERS for byte in (0, 1)}
ARITHMETIC = {
    "Add": operator.add,
    "Sub": operator.sub,
    "And": operator.and_,
    "Shl": operator.lshift,
    "Shr": operator.rshift,
}


class Lifted:
    """Evaluates an instruction's VEX code, as far as that is plain integer arithmetic. None is any other value."""

    def __init__(self, block, registers):
        self.before, self.written, self.addresses, self._temporaries = registers, {}, [], {}
        for statement in block.statements:
            if isinstance(statement, pyvex.stmt.WrTmp):
                self._temporaries[statement.tmp] = self._evaluate(statement.data)
            elif isinstance(statement, pyvex.stmt.Store | pyvex.stmt.CAS):
                self.addresses.append(self._evaluate(statement.addr))
            elif isinstance(statement, pyvex.stmt.Put) and statement.offset in REGISTER_AT:
                is_whole = statement.data.result_size(block.tyenv) == 64
                self.written[REGISTER_AT[statement.offset]] = self._evaluate(statement.data) if is_whole else None

    def _evaluate(self, expression):
        match expression:
            case pyvex.expr.Const():
                return expression.con.value
            case pyvex.expr.RdTmp():
                return self._temporaries.get(expression.tmp)
            case pyvex.expr.Get() if (name := REGISTER_AT.get(expression.offset)) and name not in self.written:
                return (self.before[name] >> 8 * (expression.offset % 8)) % 2 ** int(
                    expression.ty.removeprefix("Ity_I")
                )
            case pyvex.expr.Load():
                self.addresses.append(self._evaluate(expression.addr))
                # The largest that it can be.
                return 2 ** pyvex.get_type_size(expression.ty) - 1
            case pyvex.expr.Unop() | pyvex.expr.Binop():
                arguments = [self._evaluate(argument) for argument in expression.args]
                return None if None in arguments else _apply(expression.op, arguments)
        return None


def _apply(name, arguments):
    if match := re.fullmatch(r"Iop_\d+U?to(\d+)", name):
        return arguments[0] % 2 ** int(match[1])
    if match := re.fullmatch(r"Iop_(Add|Sub|And|Shl|Shr)(\d+)", name):
        return ARITHMETIC[match[1]](*arguments) % 2 ** int(match[2])
    return None


def value_of(address, registers):
    return registers.get(address.base, 0) + registers.get(address.index, 0) * address.scale


def check_result(effect, constant, lifted, next_address):
    old, new = lifted.before[effect.destination], lifted.written[effect.destination]
    source = value_of(effect.source, lifted.before)
    match effect.operation:
        case Operation.ADD:
            assert new == (old + constant) % WORD
        case Operation.ADDRESS | Operation.COPY:
            assert new == (source + constant) % WORD
        case Operation.FIXED_ADDRESS:
            assert new == (next_address + constant) % WORD
        case Operation.COPY_32:
            assert new == source % 2**32
        case Operation.AT_MOST:
            assert constant < 0 or new <= constant
        case Operation.SHIFT_LEFT:
            assert not 0 < constant < 32 or new in ((old << constant) % 2**32, (old << constant) % WORD)
        case Operation.SHIFT_RIGHT_32:
            assert not 0 < constant < 32 or new == old % 2**32 >> constant
        case unknown:
            raise AssertionError(f"{unknown} has no meaning here")


def compare(code, form, rng):
    """Returns False if VEX does not know the instruction."""
    block = pyvex.lift(code, CODE_ADDRESS, pyvex.ARCH_AMD64, max_inst=1, opt_level=0, skip_stmts=False)
    if block.size != len(code) or block.jumpkind == "Ijk_NoDecode":
        return False
    effect = effects.effect_of(form)
    lifted = Lifted(block, {name: rng.getrandbits(64) for name in GENERAL_REGISTERS})
    assert set(lifted.written) <= effect.clobbers | {effect.destination}
    displacement, immediate = form.displacement.read(code, 0), form.immediate.read(code, 0)
    if effect.operation:
        constant = effect.fixed + effect.per_displacement * displacement + effect.per_immediate * immediate
        check_result(effect, constant, lifted, CODE_ADDRESS + len(code))
    if len(effect.accesses) == len(form.memory) and not form.mnemonic.startswith("clflush"):
        starts = [value_of(a.address, lifted.before) + a.offset + a.displaced * displacement for a in effect.accesses]
        ranges = list(zip(starts, (access.size for access in effect.accesses), strict=True))
        for address in filter(None, lifted.addresses):
            assert any((address - start) % WORD < size for start, size in ranges)
    return True


def analysed(encodings, per_instruction):
    """Those that get as far as the range analysis: all that write %rsp, and some of each other instruction."""
    groups = {}
    for code, form in encodings.items():
        # VEX tests a bit of a register by way of the stack, which no CPU does.
        is_on_vex_stack = form.mnemonic.startswith("bt") and not form.immediate.end
        if form.flow is not Flow.TRAP and not is_unconfinable(form) and not is_on_vex_stack:
            key = form.mnemonic, bool(form.memory), form.writes("rsp"), *(register.bits for register in form.registers)
            groups.setdefault(key, []).append((code, form))
    # The first is the plainest. VEX refuses many a prefix that a CPU ignores.
    return [encoding for first, *others in groups.values() for encoding in (first, *others[-per_instruction:])]


def compare_all(encodings):
    rng, unknown, known, disagreements = random.Random(1), set(), set(), {}
    for code, form in encodings:
        try:
            (known if compare(code, form, rng) else unknown).add(form.mnemonic)
        except AssertionError as error:
            disagreements[form.mnemonic] = f"{Instruction(code, CODE_ADDRESS)}: {error}"
    assert not disagreements, "\n".join(disagreements.values())
    return known, unknown - known


@pytest.mark.parametrize(
    ("variants", "per_instruction"), [(1, 1), pytest.param(generator.MANY_VARIANTS, 10, marks=pytest.mark.slow)]
)
def test_effects_agree(variants, per_instruction):
    encodings = analysed(generator.listed_encodings(variants), per_instruction)
    known, unknown = compare_all(encodings)
    print(f"{len(encodings)} encodings of {len(known)} mnemonics; VEX lacks {' '.join(sorted(unknown))}")
    assert len(known) > 700


@pytest.mark.parametrize(
    ("encoding", "name", "broken"),
    [
        ("ae", "is_string", lambda _: False),
        ("4883e808", "_WITH_IMMEDIATE", {("sub", 64): effects._WITH_IMMEDIATE["add", 64]}),
        ("8f442408", "_WORD", 4),
    ],
    ids=["scas-keeps-rdi", "sub-adds", "pop-of-four-bytes"],
)
def test_wrong_effect_is_noticed(encoding, name, broken, monkeypatch):
    encodings = generator.listed([bytes.fromhex(encoding)]).items()
    compare_all(encodings)
    monkeypatch.setattr(effects, name, broken)
    with pytest.raises(AssertionError):
        compare_all(encodings)
