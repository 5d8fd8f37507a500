"""The loader runs only what the verifier signed with this instance's key, and agrees with it on the shape of a file.

`occlum build` would refuse these files as programs, so they go into the image as data, and a SIP makes them executable.
"""

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from occlum_verifier.signature import load_key
from support import Instance
from verifier.binaries import EXIT_CODE, Elf, sign
from verifier.elf_cases import CASES

PROGRAM = Elf().to_bytes()
# With 1 in place of this 60, the program calls write and not exit, and dies at its ud2.
EXIT_NUMBER_OFFSET = PROGRAM.index(EXIT_CODE) + EXIT_CODE.index(60)


def forgeries(key):
    signed = sign(PROGRAM, key)
    other_program = PROGRAM + b"\0"
    yield "unsigned", PROGRAM
    yield "other-key", sign(PROGRAM, Ed25519PrivateKey.generate())
    yield "other-guard-kind", sign(PROGRAM, key, guard_kind=2)
    yield "older-rules", sign(PROGRAM, key, rules=1)
    yield "other-format", sign(PROGRAM, key, magic=b"OCCLSIG1")
    yield "zero-signature", signed[:-88] + bytes(64) + signed[-24:]
    yield "signature-of-another", sign(other_program, key)[:-88] + signed[-88:-24] + sign(other_program, key)[-24:]
    yield "signed-twice-over", signed + signed[len(PROGRAM) :]
    yield "appended", signed + b"\0"
    yield "cut-short", signed[:-1]
    yield "only-a-trailer", sign(b"", key)
    yield "only-the-magic", b"\x7fELF" + signed[-8:]
    for offset in range(len(signed)):
        yield f"flipped-{offset}", signed[:offset] + bytes([signed[offset] ^ 1]) + signed[offset + 1 :]


@pytest.fixture(scope="module")
def instance(hostile_programs, tmp_path_factory):
    programs = [hostile_programs["try_exec"], hostile_programs["edit_after_run"]]
    instance = Instance.new(tmp_path_factory.mktemp("loader") / "app", programs).build()
    key = load_key(str(instance.directory / "keys/verifier.pem"))
    files = {"genuine": sign(PROGRAM, key)}
    files |= {f"forged.{name}": contents for name, contents in forgeries(key)}
    files |= {case.name: sign(case.hostile.to_bytes(), key) for case in CASES}
    files |= {f"{case.name}.twin": sign(case.legal.to_bytes(), key) for case in CASES}
    (instance.image / "files").mkdir()
    for name, contents in files.items():
        (instance.image / "files" / name).write_bytes(contents)
    return instance.build()


@pytest.fixture(scope="module")
def outcomes(instance):
    return dict(line.split(" ", 1) for line in instance.run("/bin/try_exec").check().stdout.splitlines())


def test_only_the_genuine_program_runs(outcomes):
    assert outcomes["genuine"] == "ran 0"
    forged = {name: outcome for name, outcome in outcomes.items() if name.startswith("forged.")}
    assert len(forged) > len(PROGRAM)
    assert {name: outcome for name, outcome in forged.items() if not outcome.startswith("refused")} == {}


@pytest.mark.parametrize("name", [case.name for case in CASES])
def test_loader_agrees_with_the_verifier(name, outcomes):
    assert outcomes[name].startswith("refused")
    assert outcomes[f"{name}.twin"] == "ran 0"


def test_edited_program_never_runs(instance):
    instance.run("/bin/edit_after_run", "/files/genuine", str(EXIT_NUMBER_OFFSET)).check()
