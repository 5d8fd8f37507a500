"""Hardware builds, through the real `sgx` back end, on a stand-in for the driver and the vDSO (occlum-test-host)."""

import os
from pathlib import Path

import pytest
from support import ROOT, SMALL_POOL, Instance, compile_c, run
from support.tools import TEST_HOST

HAS_DEVICE = os.path.exists("/dev/sgx_enclave")
# Between them they cause every kind of exception, are pre-empted, and add, restrict, hide and remove pages.
PROGRAMS = ["faults", "mappings", "threads", "fork_memory"]


@pytest.fixture(scope="module")
def instance(cc, tmp_path_factory):
    programs = [cc(ROOT / f"test/process/programs/{name}.c") for name in PROGRAMS]
    return Instance.new(tmp_path_factory.mktemp("hardware") / "app", programs).build("--sgx-mode", "HW")


def on_stand_in(instance, *arguments, machine=""):
    return run(TEST_HOST, "run", *arguments, cwd=instance.directory, env={"OCCLUM_TEST_HOST": f"stand-in/{machine}"})


@pytest.mark.parametrize(
    ("name", "last_claim"),
    [("pipeline", "No plaintext is in the volume"), ("isolation", "The secret is unread and unchanged.")],
)
def test_the_demo_passes(name, last_claim, tmp_path):
    environment = {"OCCLUM": str(TEST_HOST), "SGX_MODE": "HW", "OCCLUM_DEMOS": str(tmp_path)}
    result = run(ROOT / "demos" / name / "run", env=environment, timeout=900).check()
    assert "enclave for hardware" in result.stderr
    assert last_claim in result.stdout


@pytest.mark.parametrize(
    ("program", "exits"),
    [
        ("faults", ["Exception"]),
        ("mappings", ["RestrictPages", "TrimPages", "RemovePages", "ProtectPages"]),
        ("threads", ["Interruption"]),
        ("fork_memory", ["Exception"]),
    ],
)
def test_programs_behave_as_in_simulation(instance, program, exits):
    statistics = on_stand_in(instance, "--stats", f"/bin/{program}").check().stderr
    assert all(f" {cause}: " in statistics for cause in exits), statistics


def test_a_fixed_pool_runs_on_a_cpu_with_mpx_and_only_sgx1(tmp_path):
    program = compile_c(Path(__file__).with_name("bounded.c"), tmp_path / "bounded", guards="mpx")
    instance = Instance.new(tmp_path / "app", [program], SMALL_POOL).build("--sgx-mode", "HW")
    assert "an enclave cannot use MPX here" in on_stand_in(instance, "/bin/bounded").stderr

    command = ["qemu-x86_64", "-cpu", "max", TEST_HOST, "run", "/bin/bounded"]
    result = run(*command, cwd=instance.directory, env={"OCCLUM_TEST_HOST": "stand-in/xeon-e"}, timeout=300)
    assert result.check().stdout == "contained\n"


@pytest.mark.parametrize(
    ("machine", "cause", "fix"),
    [
        ("xeon-e", "this CPU cannot add pages to a running enclave", "build with MPX guards"),
        ("linux-5.15", "driver cannot change a running enclave's pages", "use Linux 6.0"),
        ("noexec", "/dev is mounted noexec", "remount,exec"),
        ("no-room", "could not add the enclave's pages", "PRMRR"),
        ("no-room-to-grow", "cannot give the enclave another page", "free some memory"),
        ("slept", "the enclave's memory is gone", "run the program again"),
        ("altered-config", "does not match its signature", "occlum build"),
    ],
)
def test_each_failure_names_its_cause_and_fix(instance, machine, cause, fix):
    result = on_stand_in(instance, "/bin/faults", machine=machine)
    assert result.returncode == 125
    [message] = result.stderr.splitlines()
    assert fix in message.split(cause)[1]


@pytest.mark.skipif(HAS_DEVICE, reason="this machine has SGX")
def test_the_released_command_never_simulates_a_hardware_build(instance):
    released = ROOT / "build/bin/occlum"
    result = run(released, "run", "/bin/faults", cwd=instance.directory, env={"OCCLUM_TEST_HOST": "stand-in"})
    assert result.returncode == 125
    assert "cannot run the enclave" in result.stderr
    assert "SGX" in result.stderr
    assert b"stand_in_enclu" in TEST_HOST.read_bytes()
    assert b"stand_in_enclu" not in released.read_bytes()
