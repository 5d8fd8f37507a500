"""Calls, lifetimes and isolation, with shields and callers that use the gate directly. raw/ says what each checks."""

import re

import pytest
from isolation.building import build
from shields.puppets import RAW, cases_of, new_instance
from support import SMALL_POOL

CASES = [(name, case) for name in ["calls", "lifetime", "hostile_root", "hostile_shield"] for case in cases_of(name)]


@pytest.mark.parametrize(("program", "case"), CASES)
def test_case(program, case, puppets):
    puppets.run(f"/bin/{program}", case).check()


@pytest.mark.slow
def test_each_case_with_one_cpu_in_production(raw_programs, tmp_path):
    settings = {"metadata": {"debuggable": False}, "entry_points": ["/bin"], "resource_limits": {"num_of_cpus": 1}}
    instance = new_instance(tmp_path / "app", raw_programs, **settings).build()
    for program, case in CASES:
        # It says nothing of a shield that has crashed.
        assert instance.run(f"/bin/{program}", case).check().stderr == ""


@pytest.mark.slow
def test_calls_with_mpx_guards(tmp_path):
    programs = build("mpx", [RAW / "puppet.c", RAW / "calls.c"], [], tmp_path)
    pool = {**SMALL_POOL["domain_pool"], "data_size": "64MB"}
    instance = new_instance(tmp_path / "app", programs, **{**SMALL_POOL, "domain_pool": pool}).build()
    for case in cases_of("calls"):
        instance.run("/bin/calls", case, timeout=600).check()


def test_no_register_crosses(puppets):
    puppets.run("/bin/crossing").check()


@pytest.mark.parametrize(("seed", "seconds"), [(1, 4), pytest.param(1_000_000, 180, marks=pytest.mark.slow)])
def test_fuzzer(seed, seconds, puppets):
    result = puppets.run("/bin/fuzz_gate", str(seed), str(seconds), timeout=seconds + 120)
    assert result.returncode == 0, (result.stdout.splitlines()[-2:], result.stderr[-2000:])
    puppets.occlum("fs", "check").check()


def test_a_debug_enclave_says_why_a_shield_has_ended(puppets):
    assert "occlum: the shield stillborn has exited with 3\n" in puppets.run("/bin/calls", "callers").stderr
    assert "occlum: the shield shared was killed by SIGSEGV\n" in puppets.run("/bin/lifetime", "shared_fault").stderr


def test_the_trace_shows_a_call_and_why_a_shield_is_refused(puppets):
    trace = puppets.run("/bin/hostile_shield", "forbidden_calls", options=["--trace"]).check().stderr
    assert re.search(r"shield_call\(0x3, ", trace)
    assert re.search(r"""open\("/", .* EPERM \(the shield's "allow" lacks "files"\)""", trace)
