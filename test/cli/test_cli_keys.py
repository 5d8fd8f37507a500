"""The key of the image and the volume: making it, using it, and changing it without losing data."""

import re
import shutil
import stat

import pytest
from support import ROOT

SAMPLE_KEY = ROOT / "libos/untrusted/cli/samples/image-key-v1"


@pytest.fixture
def keys(app, tmp_path):
    paths = tmp_path / "first key", tmp_path / "second key"
    for path in paths:
        app.occlum("gen-image-key", path).check()
    return paths


def option(name, key):
    return [name, key] if key else []


def write_diary(app, key):
    app.run("/bin/probe", "put", "diary", stdin="dear diary", options=option("--image-key", key)).check()


def read_diary(app, key):
    return app.run("/bin/probe", "get", "diary", options=option("--image-key", key))


def test_keys_are_random_and_private_and_never_overwritten(app, keys, refused):
    first, second = (key.read_text() for key in keys)
    assert first != second
    assert stat.S_IMODE(keys[0].stat().st_mode) == 0o600
    refused(app.occlum("gen-image-key", keys[0]), 1, "already exists")
    assert keys[0].read_text() == first


@pytest.mark.parametrize("given", [None, SAMPLE_KEY])
def test_the_key_is_in_no_other_file_of_the_instance(app, given):
    write_diary(app.build(*option("--image-key", given)), given)
    digits = (given or app.image_key).read_text().split()[2]
    for path in app.directory.rglob("*"):
        if path.is_file() and path != app.image_key:
            assert bytes.fromhex(digits) not in path.read_bytes(), path
            assert digits.encode() not in path.read_bytes(), path


@pytest.mark.parametrize("name", ["keys/image.key", "keys/enclave.pem", "keys/verifier.pem"])
def test_a_key_that_has_strayed_into_the_image_is_refused(app, refused, name):
    (app.image / "etc/oops").write_text(f"# saved\n{(app.directory / name).read_text()}# end\n", newline="\r\n")
    refused(app.occlum("build"), 1, "image/etc/oops", name)


def test_a_key_that_the_build_is_given_may_not_lie_in_the_image(app, keys, refused):
    signer = shutil.copy(ROOT / "test/cli/samples/release-0.1/enclave.pem", app.image / "etc/release.pem")
    shutil.copy(keys[0], app.image / "etc/owner")
    app.build()
    refused(app.occlum("build", "--sign-key", signer), 1, "image/etc/release.pem", "--sign-key")
    refused(app.occlum("build", "--image-key", keys[0]), 1, "image/etc/owner", "--image-key")
    app.configure({"env": {"default": [f"KEY={app.image_key.read_text().split()[2]}"]}})
    assert "Occlum.json holds keys/image.key" in app.occlum("build").stderr


def test_a_run_needs_exactly_the_builds_key(app, keys, refused):
    refused(read_diary(app, keys[0]), 125, "wrong key")
    write_diary(app.build("--image-key", keys[0]), keys[0])
    refused(read_diary(app, None), 125, "--image-key")
    refused(read_diary(app, keys[1]), 125, "wrong key")
    assert read_diary(app, keys[0]).stdout == "dear diary"


def test_a_key_survives_an_editor_and_can_come_from_a_pipe(app):
    app.build("--image-key", SAMPLE_KEY)
    edited = SAMPLE_KEY.read_text().replace("\n", " \r\n\r\n").encode("utf-8-sig")
    app.run("/bin/probe", "exit", "0", options=["--image-key", "/dev/stdin"], stdin=edited).check()


@pytest.mark.parametrize("contents", ["", "hunter2", SAMPLE_KEY.read_text()[:-2], SAMPLE_KEY.read_text() * 2])
def test_a_file_that_is_no_key(app, refused, contents):
    (app.directory / "bad").write_text(contents)
    refused(app.occlum("build", "--image-key", "bad"), 1, "bad does not hold", "gen-image-key")


def test_a_key_of_a_later_format_or_an_endless_file(app, refused):
    (app.directory / "later").write_text(SAMPLE_KEY.read_text().replace("v1", "v2"))
    refused(app.occlum("build", "--image-key", "later"), 1, "format v2")
    refused(app.occlum("build", "--image-key", "/dev/zero"), 1, "does not hold")


@pytest.mark.parametrize(("old", "new"), [(None, 0), (0, 1), (0, None)])
def test_a_change_of_key_is_refused_until_the_volume_is_rekeyed(app, keys, refused, old, new):
    old, new = (None if index is None else keys[index] for index in (old, new))
    write_diary(app.build(*option("--image-key", old)), old)
    refused(app.occlum("build", *option("--image-key", new)), 1, "another key", "occlum rekey")
    assert read_diary(app, old).stdout == "dear diary"

    app.occlum("rekey", *option("--from", old), *option("--to", new)).check()
    assert read_diary(app.build(*option("--image-key", new)), new).stdout == "dear diary"
    refused(app.occlum("build", *option("--image-key", old)), 1, "another key")


def test_rekey_needs_the_old_key(app, keys):
    write_diary(app, None)
    before = app.volume.read_bytes()
    assert app.occlum("rekey", "--from", keys[0], "--to", keys[1]).returncode == 1
    assert app.volume.read_bytes() == before


def test_a_lost_instance_key_is_noticed_and_can_be_put_back(app, refused, tmp_path):
    write_diary(app, None)
    key = app.image_key
    shutil.move(key, tmp_path / "backup")
    refused(app.occlum("build"), 1, "restore keys/image.key")
    assert not key.exists()
    shutil.move(tmp_path / "backup", key)
    assert read_diary(app.build(), None).stdout == "dear diary"


@pytest.mark.simulator_only
def test_a_lost_simulated_cpu_key_loses_no_data(app):
    write_diary(app, None)
    (app.directory / "run/simulated-cpu.key").unlink()
    assert read_diary(app, None).stdout == "dear diary"


def test_a_pinned_root_shows_a_rollback(app, refused):
    write_diary(app, None)
    earlier = app.volume.read_bytes()
    app.run("/bin/probe", "put", "diary", stdin="later").check()
    [root] = re.findall(r"\b[0-9a-f]{64}\b", app.occlum("fs", "digest").check().stdout)
    assert app.run("/bin/probe", "get", "diary", options=["--volume-root", root]).stdout == "later"

    app.volume.write_bytes(earlier)
    refused(app.run("/bin/probe", "get", "diary", options=["--volume-root", root]), 125, "pinned")
    app.discard_volume()
    refused(app.run("/bin/probe", "get", "diary", options=["--volume-root", root]), 125, "pinned")
