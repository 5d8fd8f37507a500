"""What the volume keeps from one run to the next, and what a SIP sees when the host fails it."""

import os
import random

import pytest
from support import OCCLUM, run
from support.service import wait_until

BLOCK = 4096


def test_names_and_attributes_last_while_memory_does_not(operate):
    changes = ["mkdir d", "write d/a text", "ln d/a b", "symlink d/a s", "chown b 7", "chmod b 4640", "mknod p 10600"]
    assert not any(operate(*changes, "mv d e", "write /tmp/t x", "write /dev/shm/t x", "write /dev/t x"))
    assert operate("ls .", "cat e/a", "stat e/a", "readlink s", "stat p") == [
        "b e p s",
        "text",
        "104640 7:7 2",
        "d/a",
        "10600 0:0 1",
    ]
    assert operate("cat /tmp/t", "cat /dev/shm/t", "cat /dev/t") == ["ENOENT"] * 3


def test_a_run_that_only_reads_writes_nothing(operate):
    operate("write a text")
    before = operate.instance.volume.read_bytes()
    assert operate("cat a", "ls /", "fsync a", "rm missing")[0] == "text"
    assert operate.instance.volume.read_bytes() == before


def test_a_mapping_is_written_back_at_exit(operate):
    operate("write a old-text", "store a new")
    assert operate("cat a") == ["new-text"]


def test_the_first_program_starts_at_the_top_if_its_home_is_gone(operate):
    assert operate("mv /root /moved") == [""]
    assert operate("readlink /proc/self/cwd") == ["/"]


@pytest.mark.parametrize(
    "operations",
    [("write a kept", "fsync a"), ("write-sync a kept",), ("write a lost", "store a kept", "fsync a")],
    ids=["fsync", "O_SYNC", "mapping"],
)
@pytest.mark.usefixtures("io_path")
def test_what_is_synced_survives_a_power_cut(operate, operations):
    with operate.paused_after(*operations):
        pass
    operate.instance.log.unlink()
    assert operate("cat a") == ["kept"]


def test_a_removed_file_that_was_open_at_a_kill_takes_no_space(operate):
    with operate.paused_after("fill big 4096", "hold big", "rm big", "fsync ."):
        pass
    assert int(operate("write a x", "fsync a", "used .")[-1]) < 1024 * 1024 // BLOCK
    operate.instance.occlum("fs", "check").check()


def test_a_flipped_bit_gives_eio_and_never_wrong_data(operate):
    operate("fill big 1024", "write small text")
    volume = operate.instance.volume
    original = volume.read_bytes()
    in_use = [offset for offset in range(0, len(original), BLOCK) if any(original[offset : offset + BLOCK])]
    generator = random.Random(1)
    outcomes = []
    for offset in generator.sample(in_use, 8):
        damaged = bytearray(original)
        damaged[offset + generator.randrange(BLOCK)] ^= 1
        volume.write_bytes(damaged)
        result = operate.instance.run("/bin/operate", "verify big", "cat small")
        if result.returncode != 0:
            assert "cannot be opened" in result.stderr
            continue
        outcomes.append(operate.results(result.stdout))
    assert ["EIO", "text"] in outcomes
    assert all(big in {"1024", "EIO"} and small in {"text", "EIO"} for big, small in outcomes)


def drop_from_host_cache(path):
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@pytest.mark.usefixtures("io_path")
def test_a_large_file_streams_from_the_hosts_cache_and_from_its_disk(operate):
    assert operate("fill big 24576", "verify big") == ["", "24576"]
    assert operate("verify big") == ["24576"]
    drop_from_host_cache(operate.instance.volume)
    assert operate(*["verify big"] * 3) == ["24576"] * 3

    with operate.instance.volume.open("r+b") as volume:
        volume.seek(12 << 20)
        volume.write(bytes(BLOCK))
    drop_from_host_cache(operate.instance.volume)
    assert operate("verify big") == ["EIO"]


@pytest.mark.usefixtures("io_path")
def test_a_full_host_disk_gives_enospc_and_loses_nothing(operate):
    def operate_on_12_mib(*operations):
        limited = ["prlimit", f"--fsize={12 << 20}", OCCLUM]
        result = run(*limited, "run", "/bin/operate", *operations, cwd=operate.instance.directory)
        return operate.results(result.check().stdout)

    assert operate_on_12_mib("fill first 1024", "fill big 20000", "fsync big") == ["", "ENOSPC", ""]
    first, big = operate_on_12_mib("verify first", "verify big")
    assert first == "1024"
    assert int(big) > 2048
    assert operate_on_12_mib("rm big", "fill second 2048", "verify second") == ["", "", "2048"]


def test_an_emptied_volume_gives_its_space_back(operate):
    operate("fill big 65536", "fill kept 1024")
    assert operate.instance.volume.stat().st_size > 64 << 20
    with operate.paused_after("rm big"):
        wait_until(lambda: operate.instance.volume.stat().st_size < 4 << 20)
    assert operate("fill big 65536", "fill last 64", "rm big", "verify kept", "verify last")[-2:] == ["1024", "64"]
    assert operate.instance.volume.stat().st_size < 4 << 20
    operate.instance.occlum("fs", "check").check()


@pytest.mark.usefixtures("io_path")
def test_a_small_commit_takes_few_exits(operate):
    def exits(commits):
        result = operate.instance.occlum("run", "--stats", "/bin/operate", *["write a text", "fsync a"] * commits)
        counts = result.check().exits
        return sum(counts.get(cause, 0) for cause in ("Submit", "Idle", "HasReaders"))

    assert 200 <= exits(220) - exits(20) <= 4 * 200
