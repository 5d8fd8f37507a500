"""`occlum fs check`, `digest`, `import` and `export`."""

import os
import random
import shutil
import stat

import pytest
from support import OCCLUM, run

BLOCK = 4096


def fails(instance, *arguments):
    """Returns all that a failing `occlum fs` command printed."""
    result = instance.occlum("fs", *arguments)
    assert result.returncode == 1, result
    return result.stdout + result.stderr


def put(instance, path, contents, *options):
    source = instance.directory / "source"
    source.write_bytes(contents)
    instance.occlum("fs", "import", *options, source, path).check()


def get(instance, path, *options):
    return instance.occlum("fs", "export", *options, path, "-").check().stdout_bytes


def describe(top):
    def one(path):
        info = path.lstat()
        contents = path.readlink() if path.is_symlink() else path.read_bytes() if path.is_file() else None
        return info.st_mode, info.st_nlink, info.st_mtime_ns, contents

    return {path.relative_to(top): one(path) for path in [top, *top.rglob("*")]}


def test_a_tree_comes_back_as_it_went_in(instance, tmp_path):
    tree = tmp_path / "tree"
    (tree / "a b/empty").mkdir(parents=True)
    (tree / "a b/café 'quoted'").write_bytes(random.Random(1).randbytes(3_000_001))
    (tree / os.fsdecode(b"not-utf8-\xff\n")).write_bytes(b"")
    (tree / "script").write_text("#!/bin/sh\n")
    (tree / "script").chmod(0o750)
    (tree / "twin").hardlink_to(tree / "script")
    (tree / "link").symlink_to("/nowhere")
    os.mkfifo(tree / "fifo")
    with (tree / "sparse").open("wb") as file:
        file.seek(20 << 20)
        file.write(b"middle")
        file.truncate(40 << 20)

    assert "Imported 7 files" in instance.occlum("fs", "import", tree, "/root").check().stderr
    instance.occlum("fs", "export", "/root/tree", tmp_path / "copy").check()
    assert describe(tmp_path / "copy") == describe(tree)
    assert (tmp_path / "copy/sparse").stat().st_blocks < 100
    assert instance.volume.stat().st_size < 8 << 20


def test_nothing_is_stored_in_the_clear(instance):
    put(instance, "/root/secret-name", b"secret contents" * 1000)
    assert b"secret" not in instance.volume.read_bytes()
    assert b"from the image" not in (instance.directory / "build/image").read_bytes()


def test_data_can_be_exported_whatever_became_of_the_build(instance):
    put(instance, "/opt/data/mine", b"precious")
    shutil.rmtree(instance.image / "opt")
    assert get(instance, "/opt/data/mine") == b"precious"
    instance.build()
    assert get(instance, "/opt/data/mine") == b"precious"
    shutil.rmtree(instance.directory / "build")
    assert get(instance, "/opt/data/mine") == b"precious"


def test_export_follows_no_link_on_the_host_and_drops_set_id_bits(instance, tmp_path):
    for directory in ("tree/dir", "out/tree", "elsewhere"):
        (tmp_path / directory).mkdir(parents=True)
    (tmp_path / "tree/dir/file").write_text("")
    (tmp_path / "tree/program").write_text("new")
    (tmp_path / "tree/program").chmod(0o6755)
    instance.occlum("fs", "import", tmp_path / "tree", "/root").check()
    (tmp_path / "out/tree/dir").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "out/tree/program").symlink_to(tmp_path / "elsewhere/program")

    assert "is not a directory" in fails(instance, "export", "/root/tree", tmp_path / "out")
    assert os.listdir(tmp_path / "elsewhere") == []
    assert (tmp_path / "out/tree/program").lstat().st_mode == stat.S_IFREG | 0o755


def test_check_names_a_damaged_file_and_export_saves_the_others(instance, tmp_path):
    put(instance, "/root/large", random.Random(1).randbytes(100 * BLOCK))
    put(instance, "/root/small", b"unharmed")
    volume = bytearray(instance.volume.read_bytes())
    volume[50 * BLOCK] ^= 1
    instance.volume.write_bytes(volume)

    assert "volume: /root/large: a block failed authentication" in fails(instance, "check")
    assert "cannot export /root/large" in fails(instance, "export", "/root", tmp_path / "saved")
    assert (tmp_path / "saved/small").read_bytes() == b"unharmed"
    assert instance.volume.read_bytes() == volume


def test_check_reports_a_damaged_image(instance):
    image = instance.directory / "build/image"
    image.write_bytes(image.read_bytes()[:-1] + bytes([image.read_bytes()[-1] ^ 1]))
    assert "occlum build --force" in fails(instance, "check")
    instance.build("--force").occlum("fs", "check").check()


def test_the_digest_changes_with_every_commit_and_with_nothing_else(instance):
    def digest():
        return instance.occlum("fs", "digest").check().stdout.strip()

    assert digest() == "0" * 64
    put(instance, "/root/file", b"one")
    first, backup = digest(), instance.volume.read_bytes()
    get(instance, "/root/file")
    assert first in instance.occlum("fs", "check").check().stdout
    assert digest() == first
    put(instance, "/root/file", b"two")
    assert digest() != first
    instance.volume.write_bytes(backup)
    assert digest() == first


def test_an_owners_key_is_needed_and_a_wrong_one_says_so(instance, tmp_path):
    key, other = tmp_path / "key", tmp_path / "other"
    for path in (key, other):
        instance.occlum("gen-image-key", path).check()
    instance.build("--image-key", key)
    assert "wrong key" in fails(instance, "import", key, "/root")
    put(instance, "/root/file", b"data", "--image-key", key)
    assert "pass the right one with --image-key" in fails(instance, "check")
    assert "wrong key" in fails(instance, "export", "--image-key", other, "/root/file", "-")
    assert get(instance, "/root/file", "--image-key", key) == b"data"


def test_a_full_host_disk_loses_nothing(instance, tmp_path):
    put(instance, "/root/file", b"old")
    (tmp_path / "large").write_bytes(random.Random(1).randbytes(8 << 20))
    limited = ["bash", "-c", "trap '' XFSZ; ulimit -f 4096; exec \"$@\"", "bash", OCCLUM]
    result = run(*limited, "fs", "import", tmp_path / "large", "/root/file", cwd=instance.directory)
    assert result.returncode == 1
    assert "the host's disk is full" in result.stderr
    assert get(instance, "/root/file") == b"old"
    instance.occlum("fs", "check").check()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["import", "absent", "/root"], "cannot read absent"),
        (["import", "Occlum.json", "notes"], "try /root/notes"),
        (["import", "Occlum.json", "/root/absent/"], "no such directory"),
        (["import", "Occlum.json", "/root/absent/file"], "no such file or directory"),
        (["import", "Occlum.json", "/tmp"], "not part of the volume"),
        (["import", "Occlum.json", "/bin"], "put the file in image/"),
        (["export", "/root/absent", "."], "no such file or directory"),
        (["export", "/root", "-"], "only a regular file"),
        (["import", "--protected-key", "Occlum.json", "Occlum.json", "/root"], "32 hexadecimal digits"),
    ],
)
def test_a_mistake_gets_one_line(instance, arguments, message):
    printed = fails(instance, *arguments)
    assert message in printed
    assert printed.count("\n") == 1
