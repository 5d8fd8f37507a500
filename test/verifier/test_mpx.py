"""What MPX guards add to stage 0, and the bound on the range analysis' work. cases/mpx has the hostile code."""

import itertools

import pytest
from occlum_verifier.errors import Rule
from occlum_verifier.verify import verify
from verifier.binaries import (
    CODE_ADDRESS,
    LABEL,
    PT_LOAD,
    PT_NULL,
    UD2,
    assemble_sections,
    elf_with,
    program_with,
)

MARGIN, PAGE = 1 << 20, 0x1000
REGISTERS = ["rax", "rbx", "rcx", "rdx", "rsi", "rdi", "rbp", *(f"r{number}" for number in range(8, 16))]


def rule_broken(file):
    violation = verify(file).violation
    return violation and violation.rule


@pytest.mark.parametrize(
    ("code_size", "data_address", "rule"),
    [
        (PAGE, PAGE + MARGIN, None),
        (PAGE + 1, PAGE + MARGIN, Rule.SEGMENT_LAYOUT),
        (PAGE, PAGE + MARGIN - 1, Rule.SEGMENT_LAYOUT),
        (16, MARGIN + 16, Rule.SEGMENT_LAYOUT),
    ],
)
def test_a_whole_margin_lies_between_the_pages_of_code_and_data(code_size, data_address, rule):
    elf = elf_with((LABEL + UD2).ljust(code_size, b"\xcc"), guards="mpx")
    elf.data.vaddr = CODE_ADDRESS + data_address
    assert rule_broken(elf.to_bytes()) is rule


def test_no_segment_comes_before_the_code():
    elf = elf_with(LABEL + UD2, guards="mpx")
    elf.rodata.type = PT_LOAD
    assert rule_broken(elf.to_bytes()) is Rule.SEGMENT_LAYOUT


def test_there_is_a_data_segment():
    elf = elf_with(LABEL + UD2, guards="mpx")
    elf.data.type = PT_NULL
    assert rule_broken(elf.to_bytes()) is Rule.SEGMENT_LAYOUT


def test_bound_checks_are_no_guards_in_a_window():
    code = LABEL + bytes.fromhex("f30f1a00 f20f1a00") + UD2
    assert rule_broken(program_with(code, guards="mpx")) is None
    assert rule_broken(program_with(code, guards="window")) is Rule.FORBIDDEN_INSTRUCTION


def many_facts(count):
    sums = itertools.product(REGISTERS, REGISTERS, (1, 2, 4, 8))
    return "".join(f"guard (%{base},%{index},{scale})\n" for base, index, scale in itertools.islice(sums, count))


def slow_to_settle(count):
    """A loop that loses one register's fact in each round."""
    guards = "".join(f"guard (%{register})\n" for register in REGISTERS[:count])
    copies = "".join(f"movq %{new}, %{old}\n" for old, new in itertools.pairwise(REGISTERS[:count]))
    return f"{guards} 1: .fill 400000, 1, 0x90\n {copies} incq %{REGISTERS[count - 1]}\n jnz 1b"


@pytest.mark.parametrize(
    ("pathological", "ordinary"),
    [
        pytest.param(*(f"{many_facts(n)} .rept 20000\n negq %rsp\n .endr" for n in (900, 10)), id="many-facts"),
        pytest.param(*(f"{many_facts(n)} .rept 5000\n jz .+2\n .endr" for n in (900, 10)), id="many-stored-facts"),
        pytest.param(slow_to_settle(15), slow_to_settle(1), id="many-rounds"),
    ],
)
def test_work_is_bounded_by_the_size_of_the_code(pathological, ordinary, tmp_path):
    for source, rule in ((pathological, Rule.CODE_LIMIT), (ordinary, None)):
        code = assemble_sections(f"label\n{source}\nud2", tmp_path, "mpx")[".text"]
        assert rule_broken(program_with(code, guards="mpx")) is rule
