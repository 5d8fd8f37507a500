"""Each guard that the verifier's patterns match is safe from any registers and memory, and none has a line to spare."""

import re
from functools import cache

import pytest
import z3
from occlum_verifier import mpx, window
from verifier.binaries import LABEL, UD2
from verifier.kinds import KINDS, WINDOW
from verifier.proofs.domains import DOMAINS, within
from verifier.proofs.machine import Disproved, Machine
from verifier.proofs.programs import expand, prove_from_labels
from verifier.second_opinion import GENERAL_REGISTERS, Instruction
from verifier.soundness.programs import assemble, new_line, split

from verifier import generator

CUTS = {"no cut": b"", "movl %eax,%r11d": bytes.fromhex("4189c3"), "movl %eax,%esp": bytes.fromhex("89c4")}


def patterns(value):
    if isinstance(value, re.Pattern):
        return [value]
    return [pattern for item in value for pattern in patterns(item)] if isinstance(value, tuple | list) else []


def guards_of(kind):
    """The byte strings of each pattern in the kind's sequences.py, but for the one that is only part of stage 2."""
    module = {"window": window.sequences, "mpx": mpx.sequences}[kind.name]
    found = dict.fromkeys(patterns(list(vars(module).values())))
    return [expand(pattern) for pattern in found if pattern is not mpx.sequences.BOUND_CHECK]


GUARDS = [
    pytest.param(kind, variants, id=f"{kind.name}-{number}")
    for kind in KINDS.values()
    for number, variants in enumerate(guards_of(kind))
]


def program(lines, at_label=True):
    """`lines` go to a trap if they branch, and end in a jump to a label, at which the stack must be in place."""
    trap, label = new_line(UD2), new_line(LABEL)
    body = [line._replace(target=(trap.name, 0)) if line.target else line for line in lines]
    jump_to_label = new_line(b"\xe9\0\0\0\0", (label.name, 0))
    return assemble([trap, label, *([] if at_label else [new_line(UD2)]), *body, jump_to_label])


def accepted_setting(kind, guard):
    """The lines of the guard after the cut, if any, with which it is accepted, and whether they can follow a label."""
    settings = [(split(cut + guard), True) for cut in CUTS.values()] + [(split(guard), False)]
    accepted = [setting for setting in settings if kind.accepts(program(*setting))]
    assert accepted, f"the verifier accepts {guard.hex()} nowhere"
    return accepted[0]


def prove(kind, code):
    assert prove_from_labels(Machine(DOMAINS[kind.name], code)), "no path is possible, so the proof is empty"


@pytest.mark.parametrize(("kind", "variants"), GUARDS)
def test_guard_is_safe(kind, variants):
    for guard in variants:
        prove(kind, program(*accepted_setting(kind, guard)))


def broken_variants(lines):
    for index, line in enumerate(lines):
        instruction = Instruction(line.code, 0)
        # Without its transfer or its access, a guard does nothing at all.
        is_purpose = index == len(lines) - 1 and instruction.written_registers() != {"rsp"}
        if instruction.mnemonic not in ("nop", "call", "ret") and not is_purpose:
            yield lines[:index] + lines[index + 1 :]
        # This turns jne into je, and makes a guard use the word that follows the right one.
        if line.target or (instruction.accesses() and instruction.accesses()[0].segment):
            code = bytearray(line.code)
            position, change = (len(code) // 5, -1) if line.target else (len(code) - 4, 8)
            code[position] += change
            yield [*lines[:index], line._replace(code=bytes(code)), *lines[index + 1 :]]


@pytest.mark.parametrize(("kind", "variants"), GUARDS)
def test_broken_guard_is_disproved(kind, variants):
    lines, at_label = accepted_setting(kind, variants[0])
    # The return label is broken by running into it.
    broken = list(broken_variants(lines)) if at_label else [lines]
    assert broken
    for variant in broken:
        with pytest.raises(Disproved):
            prove_from_labels(Machine(DOMAINS[kind.name], program(variant)))


@cache
def writers_of(register):
    """An encoding of each listed instruction that writes the register, with and without a memory operand."""
    found = {}
    for code in generator.encodings_naming(GENERAL_REGISTERS.index(register)):
        instruction = Instruction(code, 0)
        if register in instruction.written_registers():
            found[instruction.iced.code, tuple(instruction.operand_kinds)] = code[: instruction.length]
    return list(found.values())


def prove_cuts(register):
    """Proves the guards that start with a cut of the register, after each instruction that is accepted as one."""
    kind, proved = WINDOW, 0
    for variants in guards_of(kind):
        (cut, *guard), _ = accepted_setting(kind, variants[0])
        if cut.code in CUTS.values() and Instruction(cut.code, 0).written_registers() == {register}:
            for code in (program([new_line(writer), *guard]) for writer in writers_of(register)):
                if kind.accepts(code):
                    prove_from_labels(Machine(DOMAINS[kind.name], code))
                    proved += 1
    return proved


@pytest.mark.parametrize("register", ["r11", "rsp"])
def test_every_accepted_cut_is_one(register):
    assert len(writers_of(register)) > 300
    assert prove_cuts(register) >= 6


def test_wide_move_as_a_cut_is_disproved(monkeypatch):
    monkeypatch.setattr(window.sequences, "cuts_r11", lambda form: form.writes("r11d") or form.writes("r11"))
    with pytest.raises(Disproved):
        prove_cuts("r11")


@pytest.mark.parametrize("domain", DOMAINS.values(), ids=DOMAINS)
@pytest.mark.parametrize(("stride", "holds"), [(8, True), (1 << 21, False)])
def test_string_instruction_faults_before_it_leaves(domain, stride, holds):
    """The proofs cover a string instruction's first element. This is the step from each element to the next."""
    address, step = z3.Ints("address step")
    solver = z3.Solver()
    solver.add(domain.layout, within(address, 1, *domain.reach), domain.judge(address, 1, False)[0])
    solver.add(z3.Abs(step) <= stride, z3.Not(within(address + step, 8, *domain.reach)))
    assert solver.check() == (z3.unsat if holds else z3.sat)
