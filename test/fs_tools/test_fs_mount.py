"""`occlum mount`, driven by ordinary host programs."""

import errno
import mmap
import os
import random
import signal
import sqlite3
import subprocess
import sys
import time

import pytest
from support import run

# Each runs for a fixed number of operations, with --verify.
STRESSORS = {
    "access": 200,
    "chmod": 20,
    "copy-file": 20,
    "dentry": 1000,
    "dir": 1000,
    "dirdeep": 50,
    "dirmany": 500,
    "fallocate": 2,
    "fcntl": 100,
    "filename": 500,
    "fpunch": 2,
    "hdd": 200,
    "iomix": 200,
    "link": 1,
    "lockf": 200,
    "mknod": 50,
    "msync": 50,
    "readahead": 500,
    "rename": 500,
    "seek": 300,
    "symlink": 1,
    "sync-file": 5,
    "utime": 100,
}
SIZES = [f"--{name}-bytes=8M" for name in ("fallocate", "hdd", "iomix", "msync", "readahead", "sync-file")]


def assert_intact(instance):
    assert "volume: intact" in instance.occlum("fs", "check").check().stdout


@pytest.mark.parametrize("stressor", STRESSORS)
def test_stress_ng_verifies(instance, mounted, stressor):
    with mounted(instance) as mount:
        limits = [f"--{stressor}-ops={STRESSORS[stressor]}", "--timeout=5", "--seek-size=8M", *SIZES]
        result = run("stress-ng", f"--{stressor}=2", *limits, "--verify", "--temp-path", mount.path / "root").check()
        output = result.stdout + result.stderr
        assert "fail:" not in output
        assert "skipping" not in output
    assert_intact(instance)


def test_git_clone_build_and_fsck(instance, mounted, tmp_path):
    origin = tmp_path / "origin"
    origin.mkdir()
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    run(*git, "init", cwd=origin).check()
    (origin / "Makefile").write_text("sum: $(patsubst %.c,%.o,$(wildcard *.c))\n\t$(CC) -o $@ $^\n")
    for count in range(1, 9):
        (origin / f"term{count}.c").write_text(f"int term{count}(void) {{ return {count}; }}\n")
        (origin / f"data{count}").write_bytes(random.Random(count).randbytes(count * 100_000))
        terms = [f"term{index}" for index in range(1, count + 1)]
        declarations = "".join(f"int {term}(void);\n" for term in terms)
        (origin / "sum.c").write_text(f"{declarations}int main(void) {{ return {'() + '.join(terms)}(); }}\n")
        run(*git, "add", ".", cwd=origin).check()
        run(*git, "commit", "-m", f"Add term {count}", cwd=origin).check()

    with mounted(instance) as mount:
        clone = mount.path / "root/clone"
        run(*git, "clone", "--no-local", origin, clone).check()
        run("make", "-j2", cwd=clone).check()
        run(*git, "gc", cwd=clone).check()
    with mounted(instance):
        assert run(clone / "sum").returncode == 36
        run("make", "--question", cwd=clone).check()
        run(*git, "fsck", "--full", "--strict", cwd=clone).check()
        run(*git, "diff", "--exit-code", cwd=clone).check()
    assert_intact(instance)


def test_mappings_holes_and_unnamed_files(instance, mounted):
    with mounted(instance) as mount, (mount.path / "root/sparse").open("w+b") as file:
        file.truncate(6 << 30)
        with mmap.mmap(file.fileno(), 4096, offset=5 << 30) as mapping:
            mapping[:5] = b"hello"
        unnamed = os.open(mount.path / "root", os.O_TMPFILE | os.O_RDWR)
        os.write(unnamed, b"named later")
        assert os.fstat(unnamed).st_nlink == 0
        run("ln", "-L", f"/proc/{os.getpid()}/fd/{unnamed}", mount.path / "root/named").check()
        os.close(unnamed)
    with mounted(instance) as mount, (mount.path / "root/sparse").open("rb") as file:
        assert os.lseek(file.fileno(), 0, os.SEEK_DATA) == 5 << 30
        assert os.pread(file.fileno(), 6, 5 << 30) == b"hello\0"
        assert os.fstat(file.fileno()).st_blocks == 8
        assert (mount.path / "root/named").read_bytes() == b"named later"


def test_the_view_is_the_volume_over_the_image(instance, mounted):
    with mounted(instance) as mount:
        with (mount.path / "opt/data/seed").open("a") as file:
            file.write("and from the volume\n")
        with pytest.raises(OSError, match=os.strerror(errno.EROFS)):
            (mount.path / "etc/passwd").write_text("")
    assert (instance.image / "opt/data/seed").read_text() == "from the image\n"

    (instance.image / "opt/data/new").write_text("")
    with mounted(instance.build()) as mount:
        assert sorted(os.listdir(mount.path / "opt/data")) == ["new", "seed"]
        assert (mount.path / "opt/data/seed").read_text() == "from the image\nand from the volume\n"


def test_a_second_opener_is_refused(instance, mounted, tmp_path):
    (tmp_path / "other").mkdir()
    with mounted(instance):
        for command in (["fs", "check"], ["mount", tmp_path / "other"], ["run", "/bin/true"]):
            result = instance.occlum(*command)
            assert result.returncode != 0
            assert "is in use by another" in result.stderr


def test_unmounting_from_outside_commits(instance, mounted):
    with mounted(instance) as mount:
        (mount.path / "root/file").write_text("kept")
        run("fusermount3", "-u", mount.path).check()
        assert mount.process.wait(timeout=60) == 0
    assert instance.occlum("fs", "export", "/root/file", "-").check().stdout == "kept"


def test_a_timer_commits(instance, mounted):
    with mounted(instance) as mount:
        (mount.path / "root/file").write_text("never synced")
        # The first commit is generation 1, whose root goes to blocks 2 and 3.
        deadline = time.monotonic() + 60
        while instance.volume.read_bytes()[3 * 4096 :][:8] != b"OCCLUMFS":
            assert time.monotonic() < deadline
            time.sleep(0.2)
        mount.stop(signal.SIGKILL)
    assert instance.occlum("fs", "export", "/root/file", "-").check().stdout == "never synced"


WRITER = """
import os, sqlite3, sys
database = sqlite3.connect(sys.argv[1], isolation_level=None)
database.execute("pragma synchronous = extra")
database.execute("create table if not exists rows (id integer primary key, data blob)")
while True:
    row = database.execute("insert into rows (data) values (randomblob(9000))").lastrowid
    # SQLite reports success without the last sync if it cannot open the directory, as when the mount has just died.
    os.statvfs(sys.argv[1])
    print(row, flush=True)
"""


def test_sqlite_keeps_every_transaction_through_kills(instance, mounted):
    rng = random.Random(1)
    acknowledged = 0
    for _ in range(15):
        with mounted(instance) as mount:
            command = [sys.executable, "-c", WRITER, mount.path / "root/db"]
            with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as writer:
                first = int(writer.stdout.readline())
                assert first - acknowledged in (1, 2), "at most the transaction in flight may have been added"
                time.sleep(rng.uniform(0, 0.1))
                mount.stop(signal.SIGKILL)
                acknowledged = max([first, *map(int, writer.stdout)])
        assert_intact(instance)
    with mounted(instance) as mount:
        database = sqlite3.connect(mount.path / "root/db")
        assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
        assert database.execute("select count(*) from rows").fetchone()[0] >= acknowledged
        database.close()


def test_the_image_mount_prepares_the_next_build(instance, mounted):
    untouched = (instance.image / "etc/group").stat()
    with mounted(instance, "--image") as mount:
        (mount.path / "etc/hosts").write_text("edited\n")
        (mount.path / "opt/data").rename(mount.path / "opt/moved")
        (mount.path / "opt/data").symlink_to("moved")
        (mount.path / "etc/passwd").unlink()
        (instance.image / "etc/added-meanwhile").write_text("")
    assert sorted(os.listdir(instance.image / "etc")) == ["added-meanwhile", "group", "hosts"]
    assert (instance.image / "etc/group").stat().st_ctime_ns == untouched.st_ctime_ns
    instance.build()
    assert instance.occlum("fs", "export", "/etc/hosts", "-").check().stdout == "edited\n"
    assert instance.occlum("fs", "export", "/opt/data/seed", "-").check().stdout == "from the image\n"


@pytest.mark.parametrize(
    ("directory", "message"),
    [("absent", "must be an empty directory"), ("keys", "not empty"), ("image/root", "cannot mount inside image/")],
)
def test_a_bad_mount_point_is_refused(instance, directory, message):
    result = instance.occlum("mount", directory)
    assert result.returncode == 1
    assert message in result.stderr
