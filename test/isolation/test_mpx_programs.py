"""Verified but hostile programs with MPX guards run beside victims. mpx/ says what each tries and checks.

In the fixed pool only the host's page tables make a page of a data region fault. Isolation must not need them, so these
run under a host that leaves every page open.
"""

from pathlib import Path

import pytest
from support import SMALL_POOL, run

NAMES = ["wild_access", "wild_jumps", "forged_frames", "bounds_follow", "memory_rights"]


@pytest.fixture(scope="module")
def instance(hostile_mpx_programs, make_instance):
    return make_instance(*hostile_mpx_programs.values(), **SMALL_POOL)


@pytest.fixture(scope="module")
def open_host(tmp_path_factory):
    library = tmp_path_factory.mktemp("open-host") / "open_host.so"
    run("clang-22", "-shared", "-fPIC", Path(__file__).parent / "open_host.c", "-o", library).check()
    if " mpx " in Path("/proc/cpuinfo").read_text():
        return {"LD_PRELOAD": str(library)}
    return {"QEMU_SET_ENV": f"LD_PRELOAD={library}"}


@pytest.mark.parametrize("name", NAMES)
def test_hostile_program_is_contained_though_the_host_hides_nothing(name, instance, open_host):
    instance.run(f"/bin/{name}", env=open_host, timeout=600).check()


def test_reused_domain_holds_nothing(instance, open_host):
    instance.run("/bin/residue", env=open_host, timeout=600).check()


@pytest.mark.slow
@pytest.mark.parametrize("name", [*NAMES, "bad_arguments"])
def test_hostile_program_is_contained(name, instance):
    instance.run(f"/bin/{name}", timeout=3600).check()


@pytest.mark.slow
def test_system_call_fuzzer(instance):
    instance.discard_volume()
    result = instance.run("/bin/fuzz_syscalls", "1", "60", timeout=1800)
    assert result.returncode == 0, (result.stdout.splitlines()[-2:], result.stderr)
    instance.occlum("fs", "check").check()
