"""Verified but hostile programs run beside victims. Each checks its own outcome; programs/ says what each tries."""

import re

import pytest
from support import OCCLUM, run

# No host mounts, and a bound on what wild calls can take from the machine.
SETTINGS = {"mount": [], "resource_limits": {"user_space_max_size": "1GB"}}


@pytest.fixture(scope="module")
def instance(hostile_programs, make_instance):
    return make_instance(*hostile_programs.values(), **SETTINGS)


@pytest.mark.parametrize(
    "name",
    [
        "wild_access",
        "wild_jumps",
        "memory_rights",
        "gate_registers",
        "bad_arguments",
        "forged_frames",
        "return_race",
        "shared_memory",
        pytest.param("constants", marks=pytest.mark.slow),
    ],
)
def test_hostile_program_is_contained(name, instance):
    instance.run(f"/bin/{name}", timeout=300).check()


@pytest.mark.parametrize("milliseconds", [500, pytest.param(3000, marks=pytest.mark.slow)])
def test_handlers_cannot_get_round_a_guard(milliseconds, instance):
    instance.run("/bin/interrupted_guards", str(milliseconds), timeout=300 + milliseconds / 50).check()


@pytest.mark.parametrize("leave", ["keep", "munmap", "release", "mprotect", "madvise", "constants"])
@pytest.mark.parametrize("start", ["spawn", "fork", "exec"])
def test_reused_window_holds_nothing(start, leave, instance):
    instance.run("/bin/residue", start, leave).check()


@pytest.mark.slow
@pytest.mark.parametrize("start", ["spawn", "fork", "exec"])
def test_reused_window_holds_nothing_on_any_page(start, instance):
    instance.run("/bin/residue", start, "mprotect", "every-page", timeout=1800).check()


@pytest.mark.parametrize(("seed", "seconds"), [(1, 60), pytest.param(1_000_000, 600, marks=pytest.mark.slow)])
def test_system_call_fuzzer(seed, seconds, instance):
    instance.discard_volume()
    result = instance.run("/bin/fuzz_syscalls", str(seed), str(seconds), timeout=seconds + 120)
    assert (result.returncode, result.stderr) == (0, ""), result.stdout.splitlines()[-2:]
    instance.occlum("fs", "check").check()


@pytest.mark.parametrize(("seed", "seconds"), [(2, 20), pytest.param(2_000_000, 300, marks=pytest.mark.slow)])
def test_system_call_fuzzer_with_nearly_nothing_left(seed, seconds, hostile_programs, make_instance):
    instance = make_instance(hostile_programs["fuzz_syscalls"], resource_limits={"user_space_max_size": "512MB"})
    command = [OCCLUM, "run", "/bin/fuzz_syscalls", str(seed), str(seconds), "exhausted"]
    result = run("prlimit", f"--fsize={16 << 20}", *command, cwd=instance.directory, timeout=seconds + 180)
    others = re.sub(r"occlum: out of memory: killed .* of user 6553[34], .*\n", "", result.stderr)
    assert (result.returncode, others) == (0, ""), result.stdout.splitlines()[-2:]
    instance.occlum("fs", "check").check()
