"""MPX guards: whatever the range analysis derives is true, and each access that it lets through stays in the domain.

The transfer rules run on unknown facts, so these proofs are the inductive steps: across an instruction, across a guard,
and into a branch target. The last ones are about how the search strings steps together.
"""

from itertools import product

import pytest
import z3
from occlum_verifier.forms import FormTable
from occlum_verifier.mpx import effects, facts, ranges
from occlum_verifier.mpx.effects import REGISTER, Operation, effect_of, sum_of
from occlum_verifier.mpx.facts import Facts
from occlum_verifier.mpx.sequences import padding
from verifier.binaries import LABEL, UD2
from verifier.kinds import MPX
from verifier.proofs import shapes
from verifier.proofs.domains import DOMAINS
from verifier.proofs.machine import WORD, Disproved, Machine
from verifier.proofs.programs import assemble_all, prove_templates, unknown_constants
from verifier.proofs.symbolic import Unknown, paths, term

DOMAIN = DOMAINS["mpx"]
START = len(UD2 + LABEL)
# Of shifts: every one that the rules follow, and some that the CPU masks.
_COUNTS = (*range(34), 63, 64, 65, 128, 255)


def value_of(address, registers):
    return registers.get(address.base, 0) + registers.get(address.index, 0) * address.scale + z3.IntVal(0)


def are_true(known, registers):
    """The meaning that ranges.py gives to facts."""
    claims = [registers[register] <= term(maximum) for register, maximum in known.maxima.items()]
    for address, (low, high) in known.ranges.items():
        lowest, highest = DOMAIN.first + term(low), DOMAIN.last + term(high)
        claims.append((value_of(address, registers) - lowest) % WORD <= highest - lowest)
    return z3.And(claims)


def are_bounded(known):
    """The rest of the invariant, without which a sum could wrap."""
    claims = [z3.And(term(maximum) >= 0, term(maximum) <= ranges.MARGIN) for maximum in known.maxima.values()]
    claims += [z3.And(term(low) >= -ranges.LIMIT, term(high) <= ranges.LIMIT) for low, high in known.ranges.values()]
    return z3.And(claims)


def any_facts(sums, small_registers):
    def unknown(name):
        return Unknown(z3.FreshInt(name))

    known_ranges = {address: (unknown("low"), unknown("high")) for address in sums}
    return Facts(known_ranges, {register: unknown("maximum") for register in small_registers})


def situations(effect, written):
    """The sets of facts that the rules can draw on, and then those that they must drop or keep up to date."""
    used = {access.address for access in effect.accesses} | ({effect.checks, effect.source} - {None, REGISTER["none"]})
    parts, indices = {REGISTER[address.base] for address in used}, {address.index for address in used} - {"none"}
    yield any_facts(used, ())
    if effect.operation in (Operation.COPY, Operation.COPY_32):
        yield any_facts((), {effect.source.base})
    if indices:
        yield any_facts(parts, indices)
        yield any_facts(used | parts, indices)
    for register in sorted(written):
        yield any_facts(used | {REGISTER[register], sum_of("r15", register, 4)}, ())
        yield any_facts(used, {register})


def prove_step(code):
    """For the instruction or the memory guard at START. Returns how many of the rules' paths were proved."""
    form = FormTable().at(code, START)
    effect, fields = effect_of(form), shapes.constant_fields(form, START)
    if effect.operation in (Operation.SHIFT_LEFT, Operation.SHIFT_RIGHT_32):
        fields = {}
    constants, limits = unknown_constants(code, fields)
    displacement, immediate = (
        Unknown(constants[START + field.start]) if field.end and fields else field.read(code, START)
        for field in (form.displacement, form.immediate)
    )
    # The two halves of a guard have the same bytes.
    distance = form.length + len(padding(form)) if effect.checks else 0
    constants |= {offset + distance: constant for offset, constant in constants.items()}

    def transfer(before):
        after = before.copy()
        if effect.checks:
            after.learn(effect.checks, displacement)
        return after if effect.checks or after.step(effect, displacement, immediate) else None

    machine, proved = Machine(DOMAIN, code, constants), 0
    for before in situations(effect, machine.decode(START).written_registers()):
        assumptions = [*limits, are_bounded(before)]
        outcomes = [(condition, after) for condition, after in paths(lambda: transfer(before), assumptions) if after]  # noqa: B023
        premises = (*assumptions, are_true(before, machine.registers), z3.Or([condition for condition, _ in outcomes]))
        with machine.supposing(z3.And(premises)) as stepped:
            for offset in sorted({START, START + distance}):
                stepped.step(offset)
            for condition, after in outcomes:
                claim = z3.And(are_true(after, stepped.registers), are_bounded(after))
                stepped.require(z3.Implies(condition, claim), "a fact is false")
            proved += len(outcomes) * stepped.is_reachable()
    return proved


INSTRUCTIONS = """
    guard %rax; guard ANY(%rax,%rbx,8); movl %ecx, ANY(%rax); movq ANY(%rax,%rbx,2), %rax; prefetcht0 ANY(%rax)
    vmaskmovps %ymm0, %ymm1, ANY(%rax); pushq %rax; popq %rax; popq ANY(%rsp); rep stosb; scasb
    addq $ANY, %rax; subq $ANY, %rsp; decq %rax; addl $ANY, %eax; addq %rbx, %rax; addq %rax, %rax
    leaq ANY(%rax), %rax; leaq ANY(%rbx,%rax,4), %rax; movq %rbx, %rax; movl %ebx, %eax; movl $ANY, %eax
    andl $ANY, %eax; andq $ANY, %rax; movzbl %bl, %eax; movzwq %bx, %rax; shll $3, %eax; shlq $35, %rax; shrl $12, %eax
"""


@pytest.fixture(scope="module")
def examples():
    texts = [text.strip() for text in INSTRUCTIONS.replace("\n", ";").split(";") if text.strip()]
    return dict(zip(texts, assemble_all(MPX, texts), strict=True))


def test_each_transfer_rule_is_sound(examples):
    assert [text for text, code in examples.items() if not prove_step(code)] == []
    operations = {effect_of(FormTable().at(code, START)).operation for code in examples.values()}
    # That one is the search's own, and is proved with it below.
    assert set(Operation) - operations == {Operation.FIXED_ADDRESS}


@pytest.mark.slow
def test_transfer_rules_are_sound_for_every_shape_of_instruction():
    instructions = shapes.analysed_instructions()
    instructions += [bytes([*head, count]) for head in (b"\xc1\xe0", b"\x48\xc1\xe0", b"\xc1\xe8") for count in _COUNTS]
    assert [code.hex() for code in instructions if not prove_step(UD2 + LABEL + code + UD2)] == []


def after_access_without_reach(displacement, reach=0):
    return -displacement, -displacement


@pytest.mark.parametrize(
    ("owner", "name", "broken", "example"),
    [
        (ranges, "covers", lambda known, at, size, real=ranges.covers: real(known, at, size - 1), "popq %rax"),
        (ranges, "after_access", after_access_without_reach, "guard ANY(%rax,%rbx,8)"),
        (ranges, "indexed", lambda base, maximum, _: (base[0], base[1] + maximum), "leaq ANY(%rbx,%rax,4), %rax"),
        (ranges, "shifted", lambda known, by: (known[0] + by, known[1] + by), "addq $ANY, %rax"),
        (ranges, "meet", lambda one, other: (other[1], one[0]), "guard %rax"),
        (ranges, "small", lambda maximum: maximum if maximum <= ranges.MARGIN else None, "andq $ANY, %rax"),
        (effects.Sum, "weight", lambda *_: 1, "decq %rax"),
        (effects, "MAY_NOT_FAULT", ("prefetch",), "vmaskmovps %ymm0, %ymm1, ANY(%rax)"),
        (effects, "is_string", lambda _: False, "rep stosb"),
        (facts.Facts, "forget", lambda *_: None, "movl %ebx, %eax"),
    ],
    ids=lambda value: value if isinstance(value, str) and " " not in value else "",
)
def test_broken_transfer_rule_is_disproved(owner, name, broken, example, examples, monkeypatch):
    monkeypatch.setattr(owner, name, broken)
    with pytest.raises(Disproved):
        prove_step(examples[example])


def prove_join():
    """What a branch target keeps follows from each way in. Its earlier facts are any that a join can have left."""
    machine, arriving = Machine(DOMAIN, b""), any_facts([REGISTER["rax"]], ["rbx"])
    earlier_ones = [None, Facts({}, {})]
    for earlier in earlier_ones:
        for condition, joined in paths(lambda: arriving.joined(earlier), [are_bounded(arriving)]):  # noqa: B023
            kept = joined or earlier
            ways_in = [z3.And(condition, are_bounded(arriving), are_true(arriving, machine.registers))]
            ways_in += [are_true(earlier, machine.registers)] if earlier else []
            claim = z3.And(are_true(kept, machine.registers), are_bounded(kept))
            machine.require(z3.Implies(z3.Or(ways_in), claim), "a joined fact is false")
            if all((kept.ranges, kept.maxima) != (old.ranges, old.maxima) for old in earlier_ones[1:]):
                earlier_ones.append(kept)
    return len(earlier_ones)


def test_join_is_sound():
    assert prove_join() == 10


@pytest.mark.parametrize(
    ("name", "broken"),
    [("within", lambda known, bound: known[0] >= bound[0]), ("rounded_maximum", lambda _: 0xFFFF)],
    ids=["within", "rounded_maximum"],
)
def test_broken_join_is_disproved(name, broken, monkeypatch):
    monkeypatch.setattr(ranges, name, broken)
    with pytest.raises(Disproved):
        prove_join()


PROGRAMS = [
    "movq %rax, ANY(%rip); movq ANY(%rip), %rax",
    "leaq ANY(%rip), %rax; movq %rbx, ANY(%rax)",
    "movq %fs:ANY, %rax; movq %rax, %fs:ANY",
    "guard ANY(%rax); 1: movl %ecx, ANY(%rax); addq $ANY, %rax; jnz 1b",
    "guard (%rax); jz 1f; guard ANY(%rax); addq $ANY, %rax; 1: movb $0, ANY(%rax)",
    "subq $ANY, %rsp; jz start; call 1f; 1: movq %rax, ANY(%rsp)",
    "addq $ANY, %rsp; cfi_check; jmp *%r11",
]


def test_accepted_programs_are_safe():
    assert prove_templates(MPX, PROGRAMS) == PROGRAMS


def test_broken_fixed_address_is_disproved(monkeypatch):
    monkeypatch.setattr(ranges, "of_address", lambda address, start, end: (address - start, address - end))
    for program in PROGRAMS[:2]:
        with pytest.raises(Disproved):
            prove_templates(MPX, [program])


STEPS = [
    "guard ANY(%rax)",
    "addq $ANY, %rax",
    "movq %rbx, ANY(%rax)",
    "movq %rax, %rsp",
    "1:",
    "jz 1b",
    "jz 2f",
    "label",
]


@pytest.mark.slow
def test_accepted_sequences_are_safe():
    """Every way to put two steps between a guard and an access."""
    sequences = ("; ".join(steps) for steps in product(STEPS, repeat=2))
    templates = [f"guard (%rax); 1: {steps}; 2: movb $0, ANY(%rax); jmp start" for steps in sequences]
    assert len(prove_templates(MPX, templates)) > len(templates) / 3
