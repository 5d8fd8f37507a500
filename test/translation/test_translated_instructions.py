"""Each form of instruction does in translation what it does natively, and any bytes give code that verifies."""

import random
import re

import pytest
from support import OCCLUM_VERIFY, Instance, compile_c, run
from support.tools import ROOT, TRANSLATOR
from translation import forms

from verifier import generator

# The translator expands these, or treats them specially: each gets more variants.
INTEGER_TABLES = (0, 1)
GATHERS = range(0x90, 0x94)


def encodings(rng, share, variants):
    """Variants of a random `share` of all the cells that could be an instruction."""
    for opcode in generator.OPCODES:
        is_integer = opcode.vex_length is None and opcode.table in INTEGER_TABLES and opcode.selector < 2
        is_special = is_integer or (opcode.vex_length is not None and opcode.table == 2 and opcode.byte in GATHERS)
        for modrm in opcode.modrm_bytes():
            if rng.random() < share * (4 if is_special else 1):
                yield from (opcode.vary(modrm, rng) for _ in range(variants))


def comparable(line, case):
    return re.sub(r"flags (\w+)", lambda found: f"flags {int(found[1], 16) & case.flags_compared:x}", line)


@pytest.mark.parametrize(
    ("seed", "share", "variants"), [(0, 0.1, 1), *(pytest.param(seed, 1, 2, marks=pytest.mark.slow) for seed in (1, 2))]
)
def test_each_form_agrees_with_a_native_run(seed, share, variants, tmp_path):
    rng = random.Random(seed)
    cases = [case for encoding in encodings(rng, share, variants) if (case := forms.make(encoding, rng))]
    (tmp_path / "cases.s").write_text(forms.program(cases))
    flags = ["-O2", "-std=gnu2x", "-no-pie", "-fno-stack-protector", tmp_path / "cases.s"]
    program = compile_c(ROOT / "test/translation/forms.c", tmp_path / "forms", flags, guards="translated")
    on_linux = run(program).check().stdout.splitlines()
    assert len(on_linux) == len(cases) > 3000
    assert sum(line.startswith("signal") for line in on_linux) < len(cases) / 10

    instance = Instance.new(tmp_path / "app", [program]).add_libraries_of(program).build()
    translated = instance.run("/bin/forms", timeout=300).check().stdout.splitlines()
    differences = [
        f"{case.text}\n  Linux: {expected}\n  LibOS: {found}"
        for case, expected, found in zip(cases, on_linux, translated, strict=True)
        if comparable(expected, case) != comparable(found, case)
    ]
    assert not differences, f"{len(differences)} of {len(cases)} differ:\n" + "\n".join(differences[:40])


@pytest.mark.parametrize(("seed", "share"), [(0, 0.03), pytest.param(1, 1, marks=pytest.mark.slow)])
def test_any_bytes_give_code_that_the_verifier_accepts(seed, share, tmp_path):
    """Programs keep data among their code, and one instruction that is rejected would cost the whole file."""
    rng = random.Random(seed)
    pieces = [*encodings(rng, share, 1), *(rng.randbytes(64) for _ in range(int(30000 * share)))]
    functions = (
        f".type f{number}, @function; f{number}: .byte {','.join(map(str, piece))}"
        for number, piece in enumerate(pieces)
    )
    (tmp_path / "bytes.s").write_text("\n".join(functions) + "\n")
    run("gcc", "-shared", "-nostdlib", "bytes.s", "-o", "bytes.so", cwd=tmp_path, timeout=300).check()
    run(TRANSLATOR, "bytes.so", "translation", cwd=tmp_path, timeout=300).check()
    run(OCCLUM_VERIFY, "translation", cwd=tmp_path, timeout=900).check()
