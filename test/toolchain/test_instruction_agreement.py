"""The assembler and the verifier agree on the instruction set.

An instruction that the verifier accepts must never become a trap. One of another extension must become a trap, a no-op
or an error, so that no program is left for the verifier to reject.
"""

import itertools
import re

import pytest
from occlum_verifier.errors import Rejection
from occlum_verifier.forms import FormTable
from occlum_verifier.instruction_set import check_form
from support import OCCLUM_GCC, run

# These hold the instructions of every CPU, the privileged ones among them.
OLD = {"I86", "I186", "I286REAL", "I286PROTECTED", "I386", "I486", "I486REAL", "PENTIUMREAL", "PPRO", "LONGMODE", "X87"}
PRIVILEGED = {"VTX", "VMFUNC", "SVM", "SMX", "SMAP", "SNP", "TDX", "INVPCID", "PCONFIG", "AMD_INVLPGB", "HRESET"}


def encodings():
    legacy = [
        prefix + rex + escape
        for prefix in (b"", b"\x66", b"\xf2", b"\xf3")
        for rex in (b"", b"\x48")
        for escape in (b"\x0f", b"\x0f\x38", b"\x0f\x3a")
    ]
    vex = [bytes([0xC4, 0xE0 | table, 0x78 | w | rest]) for table in (1, 2, 3) for w in (0, 0x80) for rest in range(8)]
    xop = [bytes([0x8F, 0xE0 | table, 0x78]) for table in (8, 9, 10)]
    operands = [*range(1, 0x40, 8), *range(0xC1, 0x100, 8)]
    for start, opcode in itertools.product(legacy + vex + xop, range(256)):
        # After 0F 01 each value is another instruction.
        for modrm in range(256) if opcode == 1 and start.endswith(b"\x0f") else operands:
            yield start + bytes([opcode, modrm, 0x10, 0, 0, 0, 0])


def distinct_instructions():
    """One encoding, as source, of each mnemonic in each extension, and whether the verifier accepts it."""
    table, found = FormTable(), {}
    for code in encodings():
        form = table.at(code, 0)
        if not form or form.extension in OLD | PRIVILEGED:
            continue
        try:
            check_form(form, 0)
            accepted = True
        except Rejection as rejection:
            if "not on the list" not in str(rejection) and "AVX-512" not in str(rejection):
                continue
            accepted = False
        found.setdefault((f"{form.extension}_{form.mnemonic}", accepted), ",".join(map(str, code[: form.length])))
    return found


@pytest.mark.slow
def test_only_and_all_other_extensions_are_kept_out(tmp_path):
    def assemble(cases):
        lines = (f'.type "{name}",@function; "{name}": .byte {code}; int3\n' for (name, _), code in cases.items())
        (tmp_path / "all.s").write_text("".join(lines))
        return run(OCCLUM_GCC, "-c", tmp_path / "all.s", "-o", tmp_path / "all.o")

    cases = distinct_instructions()
    refused = {int(line) for line in re.findall(r"all\.s:(\d+):\d+: error", assemble(cases).stderr)}
    cases = {key: code for line, (key, code) in enumerate(cases.items(), 1) if line not in refused}
    assemble(cases).check()
    listing = run("llvm-objdump-22", "-d", "--no-show-raw-insn", tmp_path / "all.o").check().stdout
    first = dict(re.findall(r"<(\w+)>:\n\s*\w+:\s+(\S+)", listing))

    assert len(cases) > 1000
    assert [name for name, accepted in cases if accepted and first[name] == "ud2"] == []
    assert [name for name, accepted in cases if not accepted and first[name] not in ("ud2", "nop")] == []
