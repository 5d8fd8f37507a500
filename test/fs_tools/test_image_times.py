"""The times of an image's files, and which of `image/` a build or a run reads."""

import os
import re
import shutil

import pytest
from support import OCCLUM, run

SECOND = 10**9


def times_in(instance, tmp_path):
    shutil.rmtree(tmp_path / "out", ignore_errors=True)
    instance.occlum("fs", "export", "/opt/data", tmp_path / "out").check()
    return [(tmp_path / "out" / name).lstat().st_mtime_ns for name in (".", "seed", "link")]


def set_times(instance, *times):
    if not (instance.image / "opt/data/link").is_symlink():
        (instance.image / "opt/data/link").symlink_to("seed")
    for name, time in zip((".", "seed", "link"), times, strict=True):
        os.utime(instance.image / "opt/data" / name, ns=(time, time), follow_symlinks=False)


def measurement(instance, epoch=""):
    instance.occlum("build", env={"SOURCE_DATE_EPOCH": epoch}).check()
    return instance.occlum("print", "mrenclave").check().stdout


def bytes_read(instance, *arguments):
    """A shell's count includes those of the children that it has waited for."""
    printed = (
        run("sh", "-c", '"$@" && cat /proc/$$/io', "sh", OCCLUM, *arguments, cwd=instance.directory).check().stdout
    )
    return int(re.search(r"^rchar: (\d+)", printed, re.MULTILINE)[1])


def test_files_keep_their_times_and_a_change_waits_for_the_next_build(instance, tmp_path):
    first, second = [1000 * SECOND, 2000 * SECOND + 5, 3000 * SECOND], [1000 * SECOND, 4000 * SECOND, 3000 * SECOND]
    set_times(instance, *first)
    built = measurement(instance)
    set_times(instance, *second)
    assert instance.occlum("print", "mrenclave").check().stdout == built
    assert times_in(instance, tmp_path) == first
    assert measurement(instance) != built
    assert times_in(instance, tmp_path) == second


def test_source_date_epoch_clamps_the_times(instance, tmp_path):
    set_times(instance, 1000 * SECOND, 2000 * SECOND + 5, 3000 * SECOND)
    built = measurement(instance, "2000")
    assert times_in(instance, tmp_path) == [1000 * SECOND, 2000 * SECOND, 2000 * SECOND]
    (instance.image / "opt/data/seed").touch()
    shutil.rmtree(instance.directory / "build")
    assert measurement(instance, "2000") == built
    assert measurement(instance, "1500") != built
    assert measurement(instance) != built


@pytest.mark.parametrize("epoch", ["yesterday", "-1", "1.5"])
def test_a_bad_source_date_epoch_is_refused(instance, epoch):
    result = instance.occlum("build", env={"SOURCE_DATE_EPOCH": epoch})
    assert result.returncode == 1 and "seconds since 1970" in result.stderr


def test_a_touched_file_is_read_once(instance):
    size, large = 32 << 20, instance.image / "opt/large"
    large.write_bytes(b"x" * size)
    instance.build()
    large.touch()
    assert bytes_read(instance, "print", "mrenclave") > size > bytes_read(instance, "print", "mrenclave")
    large.write_bytes(b"y" * size)
    assert "image/opt/large has changed" in instance.occlum("print", "mrenclave").stderr


def test_holes_are_not_read(instance, tmp_path):
    with (instance.image / "opt/sparse").open("wb") as file:
        file.seek((3 << 30) + 100)
        file.write(b"middle")
        file.truncate(8 << 30)
    assert bytes_read(instance, "build") < 64 << 20
    assert bytes_read(instance, "fs", "import", "image/opt/sparse", "/root") < 64 << 20
    for path in ("/opt/sparse", "/root/sparse"):
        instance.occlum("fs", "export", path, tmp_path / "out").check()
        with (tmp_path / "out").open("rb") as file:
            assert (os.pread(file.fileno(), 8, (3 << 30) + 99), file.seek(0, os.SEEK_END)) == (b"\0middle\0", 8 << 30)


def test_zeros_count_like_a_hole_and_their_place_matters(instance):
    path, block = instance.image / "opt/zeros", b"x" * 4096
    with path.open("wb") as file:
        file.seek(8192)
        file.write(block)
    instance.build()
    path.write_bytes(bytes(8192) + block)
    instance.occlum("print", "mrenclave").check()
    path.write_bytes(block + bytes(8192))
    assert "has changed" in instance.occlum("print", "mrenclave").stderr
