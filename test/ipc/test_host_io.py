"""Which path host I/O takes, what it costs in exits, and that waiting costs nothing."""

import os
import re
import subprocess
from dataclasses import replace

import pytest
from support import run
from support.host_process import falls_asleep

# Runs a command as a container does: io_uring_setup fails.
WITHOUT_IO_URING = """
#include <errno.h>
#include <stdint.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv) {
  struct { uint16_t code; uint8_t if_true, if_false; uint32_t value; } filter[] = {
      {0x20, 0, 0, 0},                  // load the call's number
      {0x15, 0, 1, SYS_io_uring_setup}, // if it is this one
      {0x06, 0, 0, 0x50000 | EPERM},    // fail
      {0x06, 0, 0, 0x7FFF0000},         // else allow
  };
  struct { uint16_t length; void *filter; } program = {4, filter};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, 2, &program) == 0)
    execv(argv[1], argv + 1);
  return 99;
}
"""


def with_stats(libos, action, *wrapper, **options):
    *command, program = libos.prefix
    return run(*wrapper, *command, "--stats", program, action, cwd=libos.directory, **options)


def count(result, name):
    found = re.search(rf"^occlum: +{name}: (\d+)", result.stderr, re.MULTILINE)
    return int(found[1]) if found else 0


@pytest.mark.parametrize("io_path", ["io_uring", "exits"], indirect=True)
def test_stats_name_the_path_and_count_its_exits(libos, io_path):
    result = with_stats(libos, "lines").check()
    assert count(result, "system calls") >= 20000 and count(result, "peak memory") > 0
    assert count(result, "exits") == sum(result.exits.values())
    assert count(result, "Write") == 0
    assert f"occlum: host I/O: {'io_uring' if io_path == 'io_uring' else 'system calls'}\n" in result.stderr
    assert 19000 < count(result, "Submit") < 30000


# It is among the slow tests since those run one at a time, and the thread needs a core.
@pytest.mark.slow
def test_with_the_thread_io_makes_no_exits(libos):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("the thread needs a core of its own")
    result = with_stats(libos, "lines", "sh", "-c", 'exec "$@" >/dev/null', "sh", env={"OCCLUM_IO": "thread"}).check()
    assert "on a thread of its own" in result.stderr and count(result, "system calls") >= 20000
    assert count(result, "Submit") + count(result, "Idle") < 1000


def transfer_calls(stats):
    """The host calls that read or wrote a stream."""
    assert b"occlum:   OpenRings: " in stats
    return re.findall(rb"^occlum:   (Read|Write): ", stats, re.MULTILINE)


@pytest.fixture
def counting(libos):
    *command, program = libos.prefix
    return replace(libos, prefix=[*command, "--stats", program])


def test_transfers_that_may_not_wait_use_the_rings(counting, link):
    stdin, stdout, to_stdin, _ = link
    with counting.start("never_wait", stdin=stdin, stdout=stdout) as process:
        process.stderr.readline()
        os.write(to_stdin, b"key\n")
        assert transfer_calls(process.stderr.read()) == [] and process.wait() == 0


def test_devices_and_reads_at_an_offset_use_the_rings(counting, tmp_path):
    assert transfer_calls(counting.run("lines", stdout=subprocess.DEVNULL)[1]) == []
    (tmp_path / "in").write_bytes(text := b"some text\n" * 250)
    with (tmp_path / "in").open("rb") as source:
        output, stats = counting.run("copy_by_offset", stdin=source)
        assert (output, transfer_calls(stats)) == (text, [])
        assert transfer_calls(counting.run("copy", stdin=source)[1]) == [b"Read"]


def test_the_other_path_takes_over_where_io_uring_is_refused(libos, cc):
    wrapper = cc(WITHOUT_IO_URING, native=True)
    result = with_stats(libos, "copy", wrapper, stdin="text", env={"OCCLUM_IO": ""}).check()
    assert result.stdout == "text" and "host I/O: system calls" in result.stderr

    result = with_stats(libos, "copy", wrapper, env={"OCCLUM_IO": "io_uring"})
    assert result.returncode == 125 and "no usable io_uring" in result.stderr


def test_an_unknown_path_is_refused(libos):
    result = with_stats(libos, "copy", env={"OCCLUM_IO": "fast"})
    assert result.returncode == 125 and "set it to io_uring, exits or thread" in result.stderr


@pytest.mark.parametrize("action", ["interrupted_read", "nonblocking"])
def test_an_idle_instance_uses_no_cpu(libos, io_path, action):
    with libos.start(action) as process:
        process.stderr.readline()
        assert falls_asleep(process.pid)
