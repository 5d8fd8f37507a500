"""Stages 1 to 4: each hostile program breaks the rule that it names, at the right instruction, and its twin passes."""

import pytest
from occlum_verifier.verify import check_code
from verifier.binaries import CODE_ADDRESS, program_with, verify_all
from verifier.kinds import WINDOW
from verifier.soundness.removal import outcome
from verifier.twins import TRAP_SIZE, assemble_cases, read_cases

KINDS = ("window", "mpx")


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    programs = {}
    for guards in KINDS:
        for case, code in assemble_cases(guards).items():
            programs[f"{guards}-{case.name}"] = program_with(code.hostile, TRAP_SIZE, guards)
            programs[f"{guards}-{case.name}.twin"] = program_with(code.legal, TRAP_SIZE, guards)
    return verify_all(programs, tmp_path_factory.mktemp("programs"))


@pytest.mark.parametrize(
    ("guards", "case"),
    [pytest.param(guards, case, id=f"{guards}-{case.name}") for guards in KINDS for case in read_cases(guards)],
)
def test_hostile_program_and_twin(guards, case, reports):
    name = f"{guards}-{case.name}"
    rejection = reports[name]["rejection"]
    assert rejection, f"accepted: {case.hostile}"
    assert rejection["rule"] == case.rule, reports[name]["message"]
    assert rejection["address"] == CODE_ADDRESS + assemble_cases(guards)[case].fault
    assert reports[f"{name}.twin"]["message"] == "accepted"


@pytest.mark.parametrize("address", [0, 0x5FFF_F000])
def test_no_verdict_on_window_guards_depends_on_the_address(address):
    for code in assemble_cases().values():
        for side in (code.hostile, code.legal):
            assert outcome(check_code, side, address, WINDOW.guards) == outcome(WINDOW.check, side)
