"""`occlum package`: the archive runs by itself, and holds no private key and no data that was not asked for."""

import base64
import gzip
import os
import re
import shutil
import tarfile

import pytest
from support import OCCLUM, run
from support.users import NOBODY, home_directory, run_as_user


def spellings(key_file):
    """Pieces of a key's secret, as its file has them and as raw bytes."""
    text = key_file.read_text()
    if text.startswith("-----"):
        lines = text.splitlines()[1:-1]
        raw = base64.b64decode("".join(lines))
        # Both kinds of key end with private numbers. An RSA key starts with its public modulus.
        return [lines[len(lines) // 2].encode(), raw[-32:], raw[-32:][::-1]]
    digits = text.split()[-1]
    return [digits.encode(), bytes.fromhex(digits)]


def keys_in(archive, *key_files):
    contents = gzip.decompress(archive.read_bytes())
    return {file.name for file in key_files if any(spelling in contents for spelling in spellings(file))}


def key_files(app):
    return [*(app.directory / "keys").iterdir(), app.directory / "run/simulated-cpu.key"]


@pytest.fixture
def home():
    with home_directory() as directory:
        yield directory


def unpack(archive, home):
    run_as_user("tar", "xf", shutil.copy(archive, home), cwd=home).check()
    return home / archive.name.removesuffix(".tar.gz")


def test_it_runs_with_nothing_else_and_has_no_data_or_private_key(app, home):
    app.run("/bin/probe", "put", "/root/note", stdin="private").check()
    printed = app.occlum("package").check().stderr
    archive = app.directory / "Zoë's app.tar.gz"
    with tarfile.open(archive) as tar:
        assert not [name for name in tar.getnames() if name.split("/")[1] in ("keys", "run", "image")]
    assert len(key_files(app)) == 4
    assert keys_in(archive, *key_files(app)) == {"default-image.key"}
    assert "is not secret" in printed and "default key" in printed

    deployed = unpack(archive, home)

    def occlum(*arguments):
        return run_as_user("bin/occlum", *arguments, cwd=deployed, path="")

    assert occlum("print", "mrenclave").stdout == app.occlum("print", "mrenclave").check().stdout
    assert "verify" in occlum("quote", "--help").check().stdout
    assert "No such file" in occlum("run", "/bin/probe", "get", "/root/note").stderr
    occlum("run", "/bin/probe", "put", "/root/new").check()
    occlum("fs", "export", "/root/new", "exported").check()
    assert "build where it was made" in occlum("build").stderr and not (deployed / "keys").exists()

    (app.image / "etc/version").write_text("2")
    app.build().occlum("package").check()
    unpack(archive, home)
    assert occlum("run", "/bin/probe", "get", "/etc/version").stdout == "2"
    occlum("run", "/bin/probe", "get", "/root/new").check()


def test_under_an_owners_key_it_holds_no_key_at_all(app, home, refused):
    key = home / "owner.key"
    run(OCCLUM, "gen-image-key", key).check()
    key.chmod(0o644)
    (app.image / "etc/secret").write_text("the image's secret")
    app.build("--image-key", key)
    app.run("/bin/probe", "put", "/root/note", stdin="the volume's secret", options=["--image-key", key]).check()
    assert "holds no key" in app.occlum("package", "--with-data", "../release-1.2").check().stderr
    archive = app.directory.parent / "release-1.2.tar.gz"
    assert keys_in(archive, key, *key_files(app)) == set()
    assert not re.search(b"(image|volume)'s secret", gzip.decompress(archive.read_bytes()))

    deployed = unpack(archive, home)
    refused(run_as_user("bin/occlum", "run", "/bin/probe", cwd=deployed), 125, "--image-key")
    read = run_as_user("bin/occlum", "run", "--image-key", key, "/bin/probe", "get", "/root/note", cwd=deployed)
    assert read.check().stdout == "the volume's secret"


@pytest.mark.simulator_only
def test_it_runs_in_a_root_that_has_only_the_c_library(app, tmp_path):
    if run("unshare", "--mount", "true").returncode != 0:
        pytest.skip("this user cannot mount /proc in a chroot")
    root = tmp_path / "root"
    (root / "proc").mkdir(parents=True)
    app.build().occlum("package", tmp_path / "app.tar.gz").check()
    run("tar", "xf", tmp_path / "app.tar.gz", cwd=root).check()
    os.chown(root / "app", NOBODY, NOBODY)
    libraries = [f"/lib/x86_64-linux-gnu/{name}" for name in ("libc.so.6", "libm.so.6", "libgcc_s.so.1")]
    run("cp", "--parents", "--dereference", "/lib64/ld-linux-x86-64.so.2", *libraries, root).check()
    script = 'mount -t proc proc proc && exec chroot --userspec="$0:$0" . app/bin/occlum -C app run "$@"'
    result = run("unshare", "--mount", "sh", "-c", script, str(NOBODY), "/bin/probe", "get", "/etc/group", cwd=root)
    assert result.check().stdout == "root:x:0:\n"


def test_a_key_that_has_strayed_into_the_image_is_refused(app, refused):
    shutil.copy(app.signing_key, app.image / "etc/oops")
    refused(app.build().occlum("package"), 1, "image/etc/oops", "keys/enclave.pem")


def test_a_stale_build_is_refused_and_the_last_archive_kept(app, refused):
    (app.directory / "old.tar.gz").write_text("old")
    (app.image / "etc/new").touch()
    refused(app.occlum("package", "old.tar.gz"), 1, "occlum build")
    assert (app.directory / "old.tar.gz").read_text() == "old"


def test_places_that_cannot_take_the_archive(app, refused):
    refused(app.occlum("package", "image/app"), 1, "would lie in image/")
    refused(app.occlum("package", "missing/app"), 1, "cannot write to", "missing")


def test_data_that_cannot_be_packaged(app, refused, start):
    refused(app.occlum("package", "--with-data"), 1, "no data yet")
    start("/bin/probe", "wait")
    refused(app.occlum("package", "--with-data"), 1, "in use")
    assert not list(app.directory.glob("*.tar.gz"))


def test_a_sealed_volume_is_not_packaged(app, refused):
    app.configure({"metadata": {"debuggable": False}})
    refused(app.build().occlum("package", "--with-data"), 1, "only on this machine")
