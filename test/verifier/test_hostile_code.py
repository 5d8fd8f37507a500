"""Stages 1 to 4: each hostile program breaks the rule that it names, at the right instruction, and its twin passes."""

import pytest
from verifier.binaries import CODE_ADDRESS, program_with, verify_all
from verifier.twins import TRAP_SIZE, assemble_cases, read_cases


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    programs = {}
    for case, code in assemble_cases().items():
        programs[case.name] = program_with(code.hostile, TRAP_SIZE)
        programs[f"{case.name}.twin"] = program_with(code.legal, TRAP_SIZE)
    return verify_all(programs, tmp_path_factory.mktemp("programs"))


@pytest.mark.parametrize("case", read_cases(), ids=lambda case: case.name)
def test_hostile_program_and_twin(case, reports):
    rejection = reports[case.name]["rejection"]
    assert rejection, f"accepted: {case.hostile}"
    assert rejection["rule"] == case.rule, reports[case.name]["message"]
    assert rejection["address"] == CODE_ADDRESS + assemble_cases()[case].fault
    assert reports[f"{case.name}.twin"]["message"] == "accepted"
