"""Freed memory goes back to the host once it has gone unused for a while, and no sooner."""

import re
import subprocess
import time
from pathlib import Path

import pytest
from support import OCCLUM
from support.host_process import anonymous_memory, times_run

# Of each kind: unmapped, freed, and in the LibOS's heap.
SIZE_KIB = 24 << 10


@pytest.fixture(scope="module")
def instance(cc, make_instance):
    return make_instance(cc(Path(__file__).with_name("sweep.c")))


@pytest.mark.timeout(180)
def test_unused_pages_go_back_and_can_be_used_again(instance):
    command = [OCCLUM, "run", "/bin/sweep", "once"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=instance.directory, bufsize=0, **pipes) as process:

        def memory_at(step):
            assert process.stdout.readline() == step
            return anonymous_memory(process.pid)

        start = memory_at(b"started\n")
        process.stdin.write(b"\n")
        assert memory_at(b"filled\n") > start + 2.9 * SIZE_KIB
        process.stdin.write(b"\n")
        memory_at(b"freed\n")
        deadline = time.monotonic() + 60
        while (kept := anonymous_memory(process.pid) - start) > SIZE_KIB / 3:
            assert time.monotonic() < deadline, f"{kept} KiB have not gone back"
            time.sleep(0.1)
        process.stdin.write(b"\n")
        assert process.wait() == 0


@pytest.mark.slow
def test_pages_that_are_used_again_and_again_stay(instance):
    stats = instance.run("/bin/sweep", "churn", options=["--stats"], timeout=120).check().stderr
    added_kib = 4 * int(re.search(r"^occlum:   PageAdded: (\d+)$", stats, re.MULTILINE)[1])
    assert added_kib < 2.1 * SIZE_KIB, "that is more than one round needs"


@pytest.mark.slow
def test_the_sweeps_come_to_an_end(instance):
    command = [OCCLUM, "run", "/bin/sweep", "once"]
    with subprocess.Popen(command, cwd=instance.directory, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(b"\n\n")
        process.stdin.flush()
        assert [process.stdout.readline() for _ in range(3)][-1] == b"freed\n"
        for _ in range(5):
            before = times_run(process.pid)
            time.sleep(12)
            if times_run(process.pid) == before:
                break
        else:
            pytest.fail("some thread ran in each 12 s")
        process.communicate(b"\n")
