"""Killing `occlum run` loses no more than killing a Linux process does."""

import random
import resource
import signal
from pathlib import Path

import pytest
from support.service import started, wait_until

BLOCK = 4096
# Where the log's records start, after its buffers and its header.
RECORDS = (4 << 20) + 64


def kill_after(operate, *operations):
    with operate.paused_after(*operations):
        pass


def roots(operate):
    with operate.instance.volume.open("rb") as volume:
        return volume.read(4 * BLOCK)


@pytest.mark.usefixtures("io_path")
def test_every_finished_change_survives_without_a_sync(operate):
    operate("write gone text", "write old text")
    changes = ["mkdir d", "write d/a text", "ln d/a b", "symlink d/a s", "chown b 7", "chmod b 640", "mv old d/new"]
    kill_after(operate, *changes, "rm gone", "fill small 100", "fill large 9000", "allocate room 100000")
    questions = ["ls .", "ls d", "cat b", "stat b", "readlink s", "verify small", "verify large"]
    assert operate(*questions) == ["b d large room s small", "a new", "text", "100640 7:7 2", "d/a", "128", "9024"]
    operate.instance.occlum("fs", "check").check()


def test_more_changes_than_the_log_holds_survive(operate):
    kill_after(operate, "append file 10000")
    assert operate("size file") == ["40000000"]


def test_the_tools_see_the_changes_too(operate):
    kill_after(operate, "write a text")
    assert operate.instance.occlum("fs", "export", "/root/a", "-").check().stdout == "text"
    operate.instance.occlum("fs", "check").check()
    assert operate("cat a") == ["text"]


def test_what_a_command_wrote_survives_once_exec_has_returned(operate):
    with started(operate.instance) as service:
        service.exec("/bin/operate", "write a text", "mv a b").check()
    assert operate("ls .", "cat b") == ["b", "text"]


def test_a_clean_end_leaves_no_log(operate):
    operate("write a text")
    assert not operate.instance.log.exists()


def test_the_log_holds_no_plaintext(operate):
    kill_after(operate, "write secret-name secret-text", "fill large 256")
    log = operate.instance.log.read_bytes()
    assert any(log[RECORDS:])
    assert b"secret" not in log
    assert (1).to_bytes(8, "little") + (2).to_bytes(8, "little") not in log


def test_a_damaged_log_gives_an_earlier_state_and_never_a_wrong_one(operate):
    names = [f"f{number}" for number in range(10)]
    kill_after(operate, *[f"mkdir {name}" for name in names])
    volume, log = operate.instance.volume.read_bytes(), operate.instance.log.read_bytes()
    end, generator, counts = len(log.rstrip(b"\0")), random.Random(1), set()
    for _ in range(12):
        damaged = bytearray(log)
        damaged[generator.randrange(RECORDS, end)] ^= 1
        operate.instance.volume.write_bytes(volume)
        operate.instance.log.write_bytes(damaged)
        found = operate("ls .")[0].split()
        assert found == names[: len(found)]
        counts.add(len(found))
    assert len(counts) > 3
    assert len(names) not in counts


def test_a_log_counts_only_over_its_own_commit(operate):
    kill_after(operate, "write a first")
    log = operate.instance.log.read_bytes()
    operate("write a second")
    operate.instance.log.write_bytes(log)
    assert operate("cat a") == ["second"]
    operate.instance.discard_volume()
    assert operate("cat a") == ["ENOENT"]


def test_the_host_cannot_add_a_log_to_a_pinned_root(operate):
    operate("write a old")
    pin = ["--volume-root", operate.instance.occlum("fs", "digest").check().stdout.strip()]
    kill_after(operate, "write a new")
    assert "not the pinned one" in operate.instance.run("/bin/operate", "cat a", options=pin).stderr
    assert operate("cat a") == ["new"]


@pytest.mark.parametrize("name", ["SIGXCPU", "SIGALRM", "SIGVTALRM", "SIGPROF", "SIGIO", "SIGPWR"])
def test_a_signal_of_a_timer_or_a_limit_ends_the_run_in_order(operate, name):
    with operate.paused_after("write a old", "store a new") as process:
        process.send_signal(signal.Signals[name])
        assert process.wait(60) == -signal.Signals[name]
    assert operate("cat a") == ["new"]


def test_stores_to_a_mapping_are_saved_before_the_run_is_suspended(operate):
    with operate.paused_after("write a old", "store a new", process_group=0) as process:
        process.send_signal(signal.SIGTSTP)
        wait_until(lambda: Path(f"/proc/{process.pid}/stat").read_text().split()[2] == "T")
    assert operate("cat a") == ["new"]


def test_a_timed_commit_that_fails_is_reported_and_repeated(operate):
    operate("write a old")
    before = roots(operate)
    with operate.paused_after("write a new") as process:
        limits = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (4 * BLOCK, limits[1]))
        assert "cannot be committed" in process.stderr.readline()
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, limits)
        wait_until(lambda: roots(operate) != before)
    operate.instance.log.unlink()
    assert operate("cat a") == ["new"]
