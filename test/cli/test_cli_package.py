"""`occlum package`: the archive runs by itself, and holds no private key and no data that was not asked for."""

import base64
import gzip
import os
import re
import shutil
import tarfile

import pytest
from support import OCCLUM, Instance, run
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


def readable_copy(key, home):
    return shutil.copyfile(key, home / key.name)


def deploy(app, directory, *options):
    """Packages the instance and unpacks it in `directory`. Gives that, and what the packaging printed."""
    printed = app.occlum("package", *options, directory / "app.tar.gz").check().stdout
    run("tar", "xf", "app.tar.gz", cwd=directory).check()
    return Instance(directory / "app"), printed


def unpack(archive, home):
    run_as_user("tar", "xf", shutil.copy(archive, home), cwd=home).check()
    return home / archive.name.removesuffix(".tar.gz")


def test_it_runs_with_only_its_key_and_has_no_data_or_key(app, home, refused):
    app.run("/bin/probe", "put", "/root/note", stdin="private").check()
    printed = app.occlum("package").check().stderr
    archive = app.directory / "Zoë's app.tar.gz"
    with tarfile.open(archive) as tar:
        assert not [name for name in tar.getnames() if name.split("/")[1] in ("keys", "run", "image")]
    assert len(key_files(app)) == 4
    assert keys_in(archive, *key_files(app)) == set()
    assert "holds no key" in printed

    deployed = unpack(archive, home)

    def occlum(*arguments):
        return run_as_user("bin/occlum", *arguments, cwd=deployed, path="")

    assert occlum("print", "mrenclave").stdout == app.occlum("print", "mrenclave").check().stdout
    assert "verify" in occlum("quote", "--help").check().stdout
    refused(occlum("run", "/bin/probe", "exit", "0"), 125, "--image-key", "--await-key")
    refused(occlum("fs", "export", "/etc/group", "-"), 1, "--image-key")
    assert not (deployed / "run").exists()
    key = "--image-key", readable_copy(app.image_key, home)
    assert "No such file" in occlum("run", *key, "/bin/probe", "get", "/root/note").stderr
    occlum("run", *key, "/bin/probe", "put", "/root/new").check()
    occlum("fs", *key, "export", "/root/new", "exported").check()
    assert "build where it was made" in occlum("build").stderr and not (deployed / "keys").exists()

    (app.image / "etc/version").write_text("2")
    app.build().occlum("package").check()
    unpack(archive, home)
    assert occlum("run", *key, "/bin/probe", "get", "/etc/version").stdout == "2"
    occlum("run", *key, "/bin/probe", "get", "/root/new").check()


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
    readable_copy(app.image_key, root)
    libraries = [f"/lib/x86_64-linux-gnu/{name}" for name in ("libc.so.6", "libm.so.6", "libgcc_s.so.1")]
    run("cp", "--parents", "--dereference", "/lib64/ld-linux-x86-64.so.2", *libraries, root).check()
    script = 'mount -t proc proc proc && exec chroot --userspec="$0:$0" . app/bin/occlum -C app run "$@"'
    command = "--image-key", "/image.key", "/bin/probe", "get", "/etc/group"
    result = run(
        "unshare", "--mount", "sh", "-c", script, str(NOBODY), *command, cwd=root, env={"OCCLUM_RESOLV_CONF": ""}
    )
    assert result.check().stdout.startswith("root:x:0:\n")


def test_a_stale_build_is_refused_and_the_last_archive_kept(app, refused):
    (app.directory / "old.tar.gz").write_text("old")
    (app.image / "etc/new").touch()
    refused(app.occlum("package", "old.tar.gz"), 1, "occlum build")
    assert (app.directory / "old.tar.gz").read_text() == "old"


def test_places_that_cannot_take_the_archive(app, refused):
    refused(app.occlum("package", "image/app"), 1, "would lie in image/")
    refused(app.occlum("package", "missing/app"), 1, "cannot write to", "missing")


def test_packaged_data_is_compact_and_never_replaces_a_volume(app, tmp_path, refused):
    refused(app.occlum("package", "--with-data"), 1, "no data yet")
    app.run("/bin/probe", "put", "note", stdin=os.urandom(8 << 20)).check()
    app.run("/bin/probe", "put", "note", stdin="packaged").check()
    deployed, _ = deploy(app, tmp_path, "--with-data")
    packaged, key = deployed.directory / "run/packaged-data", ["--image-key", app.image_key]
    assert packaged.stat().st_size < 2 << 20
    assert deployed.run("/bin/probe", "get", "note", options=key).check().stdout == "packaged"
    deployed.run("/bin/probe", "put", "note", stdin="newer", options=key).check()

    run("tar", "xf", "app.tar.gz", cwd=tmp_path).check()
    result = deployed.run("/bin/probe", "get", "note", options=key).check()
    assert result.stdout == "newer" and "occlum restore run/packaged-data" in result.stderr


def test_a_public_package_needs_no_key_and_takes_only_the_owners(app, tmp_path, refused):
    app.configure({"metadata": {"debuggable": False}, "entry_points": ["/bin/probe"]})
    app.build().run("/bin/probe", "put", "note", stdin="private").check()
    deployed, measurement = deploy(app, tmp_path, "--public")
    assert keys_in(tmp_path / "app.tar.gz", *key_files(app)) == set()
    assert (
        measurement == deployed.occlum("print", "mrenclave").check().stdout != app.occlum("print", "mrenclave").stdout
    )
    assert deployed.occlum("fs", "export", "/etc/group", "-").check().stdout == (app.image / "etc/group").read_text()
    refused(deployed.occlum("fs", "import", "Occlum.json", "/root"), 1, "--image-key")

    deployed.run("/bin/probe", "put", "note", stdin="sealed").check()
    owner, stranger = ["--image-key", app.image_key], ["--image-key", tmp_path / "stranger.key"]
    run(OCCLUM, "gen-image-key", stranger[1]).check()
    refused(deployed.run("/bin/probe", "get", "note", options=stranger), 125, "wrong key")
    refused(deployed.occlum("fs", *owner, "export", "/root/note", "-"), 1, "sealed to its enclave alone")
    assert deployed.run("/bin/probe", "get", "note", options=owner).stdout == "sealed"

    # An upgrade has another image key, and a run without the owner's leaves the volume under that.
    assert deploy(app, tmp_path, "--public")[1] != measurement
    deployed.run("/bin/probe", "put", "note", stdin="later").check()
    assert deployed.occlum("fs", *owner, "export", "/root/note", "-").check().stdout == "later"

    shutil.copy(app.volume, deployed.volume)
    refused(deployed.run("/bin/probe", "get", "note"), 125, "wrong key")


def test_a_public_package_that_is_sealed_to_its_measurement_has_no_owner_unless_one_is_named(app, tmp_path, refused):
    app.configure({"metadata": {"debuggable": True, "sealing": "measurement"}})
    key = ["--image-key", app.build().image_key]
    refused(deploy(app, tmp_path, "--public")[0].run("/bin/probe", "exit", "0", options=key), 125, "takes no key")
    deploy(app, tmp_path, "--public", *key)[0].run("/bin/probe", "exit", "0", options=key).check()
    app.signing_key.unlink()
    refused(app.occlum("package", "--public"), 1, "--sign-key")
