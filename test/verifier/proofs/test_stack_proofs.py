"""Window guards: the addressing modes and the stack rule keep every access in the window or its unmapped ends.

The first proof is the inductive step, for each instruction. The second is about how steps are strung together.
"""

from functools import cache
from itertools import product

import pytest
import z3
from occlum_verifier import memory
from occlum_verifier.window import operands, stack
from occlum_verifier.window.stack import Effect
from verifier.binaries import LABEL, UD2
from verifier.generator import MANY_VARIANTS
from verifier.kinds import WINDOW
from verifier.proofs import shapes
from verifier.proofs.domains import DOMAINS
from verifier.proofs.machine import Disproved, Machine
from verifier.proofs.programs import accepting, assemble_all, prove_from_labels, prove_templates
from verifier.soundness.removal import all_checks, removed


def prove_step(form, encoding):
    """Returns whether the verifier accepts the instruction with any constants, so that there was something to prove."""
    machine = accepting(WINDOW, LABEL + encoding + UD2, shapes.constant_fields(form, len(LABEL)))
    if machine is None:
        return False
    anchored, loose = 0, operands.STACK_REACH
    effect, before = stack.effect_of(form), machine.registers["rsp"]
    machine.assume(machine.domain.near_window(before, anchored if effect is Effect.ADJUST else loose))
    machine.step(len(LABEL))
    machine.require(z3.Not(z3.Or([machine.domain.in_code(at) for at in machine.accessed])), "it reads the code space")
    after = machine.registers["rsp"]
    if effect is Effect.NONE:
        machine.require(after == before, "it changes %rsp")
    else:
        distance = {Effect.TOUCH: anchored, Effect.ADJUST: loose}[effect]
        machine.require(machine.domain.near_window(after, distance), f"%rsp is astray for a {effect}")
    return True


@cache
def instructions():
    """Of the sizes of access, the least, the greatest, and those of a word and of a masked move."""
    sized = shapes.representatives(stack.effect_of)
    return [(form, code) for form, code in sized if all(operand.size in (1, 8, 32, 108) for operand in form.memory)]


def test_each_instruction_keeps_the_invariant():
    assert sum(prove_step(*instruction) for instruction in instructions()) > 60


@pytest.mark.slow
def test_each_shape_of_instruction_keeps_the_invariant():
    many = shapes.representatives(stack.effect_of, variants=MANY_VARIANTS)
    proved = sum(prove_step(*instruction) for instruction in many)
    print(f"{proved} proofs")
    assert proved > 200


@pytest.mark.parametrize(
    ("modules", "name", "value"),
    [((operands, stack), "STACK_REACH", operands.STACK_REACH + 1), ((stack,), "MAY_NOT_FAULT", ("prefetch",))],
    ids=["reach-one-byte-longer", "masked-move-as-a-touch"],
)
def test_broken_step_is_disproved(modules, name, value, monkeypatch):
    on_stack = [(form, code) for form, code in instructions() if any(m.base == "rsp" for m in form.memory)]
    for module in modules:
        monkeypatch.setattr(module, name, value)
    with pytest.raises(Disproved):
        for instruction in on_stack:
            prove_step(*instruction)


GLOBALS = [
    "movq %gs:ANY(%eip), %rax; vmovdqu %ymm0, %gs:ANY(%eip)",
    "movq %fs:ANY, %rax; movq %rax, %fs:ANY",
    "movl %gs:ANY(%eip), %r11d; cfi_check; jmp *%r11",
    "leal ANY(%rip), %r11d; cfi_check; jmp *%r11",
]


def test_globals_and_thread_words_are_safe_wherever_the_code_lies():
    assert prove_templates(WINDOW, GLOBALS) == GLOBALS


def test_code_base_as_a_spill_word_is_disproved(monkeypatch):
    monkeypatch.setattr(memory, "_SPILL_WORDS", (*memory._SPILL_WORDS, 48))
    with pytest.raises(Disproved):
        prove_templates(WINDOW, GLOBALS)


@pytest.mark.parametrize("access", ["movb %al, 0(%rip)", "movb 0(%rip), %al", "movb %gs:0(%rip), %al", "incb 0(%eip)"])
def test_access_through_rip_is_refused_and_disproved(access):
    (code,) = assemble_all(WINDOW, [access])
    assert not WINDOW.accepts(code)
    with pytest.raises(Disproved):
        prove_from_labels(Machine(DOMAINS["window"], code))


STEPS = [
    "addq $ANY, %rsp",
    "movq ANY(%rsp), %rax",
    "prefetcht0 ANY(%rsp)",
    "jz 1f; ud2; 1:",
    "jz 2f",
    "movl %eax, %esp; stack_guard",
]
ENDINGS = ["jmp start", "jmp *%gs:0x10010", "movl %eax, %r11d; cfi_check; jmp *%r11", "guarded_ret"]


def stack_programs(length):
    """An adjustment, every sequence of so many steps, then each way to go on. A branch may also skip to a touch."""
    sequences = product(product(STEPS, repeat=length), ENDINGS)
    return [f"addq $ANY, %rsp; {'; '.join((*steps, ending))}; 2: popq %rax; jmp start" for steps, ending in sequences]


@pytest.mark.parametrize("length", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_accepted_sequences_keep_the_invariant(length):
    templates = stack_programs(length)
    assert len(prove_templates(WINDOW, templates)) > len(templates) / 3


@pytest.mark.parametrize("check", [c for c in all_checks() if c.function == "_check_loose_stretch"], ids=str)
def test_sequences_without_a_check_are_disproved(check):
    with removed(check), pytest.raises(Disproved):
        prove_templates(WINDOW, stack_programs(2 if check.number == 1 else 0))
