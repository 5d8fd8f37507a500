"""Files that are too large, or made to take the verifier long. Each is refused by the rule that it names."""

import itertools
import tempfile
from dataclasses import replace
from pathlib import Path

from verifier.binaries import DATA_ADDRESS, LABEL, PT_LOAD, RW, UD2, Segment, assemble_sections, program_with
from verifier.elf_cases import with_table


def large_file():
    return bytes(2**30 + 1)


def large_code():
    return program_with(LABEL + UD2 + bytes(128 << 20))


def many_relocations():
    size = 24 * (2**22 + 1)
    return replace(with_table(DATA_ADDRESS, size), data=Segment(PT_LOAD, RW, DATA_ADDRESS, bytes(size))).to_bytes()


def many_forms():
    # Each `op %reg, (base,index,scale)` is another form.
    heads = itertools.product(range(0x40, 0x50), range(1, 0x40, 8), range(4, 0x40, 8))
    code = b"".join(bytes([*head, sib]) for head in heads for sib in range(256) if sib & 7 != 5)
    return program_with(LABEL + code + UD2)


def tiny_instructions():
    return program_with(LABEL + b"\x90" * (4 << 20) + UD2)


def many_facts():
    registers = ["rax", "rbx", "rcx", "rdx", "rsi", "rdi", "rbp", *(f"r{number}" for number in range(8, 16))]
    sums = itertools.product(registers, registers, (1, 2, 4, 8))
    guards = "".join(f"guard (%{base},%{index},{scale})\n" for base, index, scale in sums)
    with tempfile.TemporaryDirectory() as directory:
        sections = assemble_sections(f"label\n{guards}.rept 20000\nnegq %rsp\n.endr\nud2", Path(directory), "mpx")
    return program_with(sections[".text"], guards="mpx")


RULES = {
    large_file: "file-size",
    large_code: "code-limit",
    many_relocations: "dynamic-table",
    many_facts: "code-limit",
    tiny_instructions: "code-limit",
    many_forms: "code-limit",
}
