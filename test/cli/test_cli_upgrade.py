"""Instances that release 0.1 left behind. It made the sample volumes, and their keys, which guard nothing else."""

import gzip
import shutil
from pathlib import Path

import pytest
from support import ROOT, Instance, run
from support.tools import TEST_HOST

SAMPLES = Path(__file__).parent / "samples/release-0.1"
OLD_KEY = SAMPLES / "default-image.key"

pytestmark = pytest.mark.simulator_only


def put_volume(app, name):
    app.volume.parent.mkdir(exist_ok=True)
    app.volume.write_bytes(gzip.decompress((SAMPLES / f"{name}.volume.gz").read_bytes()))
    shutil.copy(SAMPLES / "simulated-cpu.key", app.volume.parent)


@pytest.fixture
def released(probe, tmp_path):
    def make(name):
        settings = {"metadata": {"debuggable": name == "debug"}, "entry_points": ["/bin"]}
        app = Instance.new(tmp_path / "app", [probe], settings)
        for key in OLD_KEY, SAMPLES / "enclave.pem":
            shutil.copy(key, app.directory / "keys")
        (app.directory / "build").mkdir()
        shutil.copy(ROOT / "libos/untrusted/cli/samples/config-v2", app.directory / "build/config")
        put_volume(app, name)
        return app

    return make


def read(app, *options):
    return run(TEST_HOST, "run", *options, "/bin/probe", "get", "diary", cwd=app.directory)


def export(app, *options):
    return app.occlum("fs", *options, "export", "/root/diary", "-")


@pytest.mark.parametrize(("name", "mode"), [("debug", "SIM"), ("sealed", "SIM"), ("sealed-hardware", "HW")])
def test_the_first_build_moves_the_data_to_a_new_key(released, refused, name, mode):
    app = released(name)
    refused(read(app), 125, "another version", "occlum build")
    assert "retired-image.key" in app.occlum("build", "--sgx-mode", mode).check().stderr
    assert read(app).check().stdout == export(app).stdout == "dear diary"
    assert app.image_key.read_text() != OLD_KEY.read_text() == (app.directory / "keys/retired-image.key").read_text()
    refused(export(app, "--image-key", OLD_KEY), 1, "wrong key")
    refused(app.occlum("build", "--image-key", OLD_KEY), 1, "its packages hold")


def test_the_data_can_be_exported_before_any_build(released):
    app = released("debug")
    before = app.volume.read_bytes()
    assert export(app).check().stdout == "dear diary"
    assert app.volume.read_bytes() == before


@pytest.mark.parametrize(
    ("name", "fix"), [("debug", ["rekey", "--from", "keys/retired-image.key"]), ("sealed", ["unseal"])]
)
def test_an_old_volume_that_turns_up_later_could_be_forged_and_moves_only_on_request(released, refused, name, fix):
    app = released(name).build()
    put_volume(app, name)
    refused(read(app), 125, "wrong key", "occlum rekey")
    refused(app.occlum("build"), 1, "would lose", f"occlum {fix[0]}")
    app.occlum(*fix).check()
    assert read(app.build()).stdout == "dear diary"


@pytest.mark.parametrize(("name", "options"), [("debug", ["--from", OLD_KEY]), ("sealed", [])])
def test_the_volume_of_an_old_package_moves_where_it_is(released, tmp_path, name, options):
    app = released(name).build()
    app.occlum("package", tmp_path / "deployed").check()
    run("tar", "xf", "deployed.tar.gz", cwd=tmp_path).check()
    deployed = Instance(tmp_path / "deployed")
    put_volume(deployed, name)
    deployed.occlum("rekey", *options, "--to", app.image_key).check()
    assert read(deployed, "--image-key", app.image_key).stdout == "dear diary"


@pytest.mark.parametrize("name", ["debug", "sealed"])
@pytest.mark.parametrize("has_moved", [False, True])
def test_a_move_that_was_cut_off_is_finished(released, name, has_moved):
    app = released(name).build()
    (app.directory / "keys/retired-image.key").rename(app.directory / "keys/default-image.key")
    if not has_moved:
        put_volume(app, name)
    assert read(app.build()).stdout == "dear diary"
    assert not (app.directory / "keys/default-image.key").exists()


def test_a_refused_build_leaves_the_volume_under_its_key(released, bad_program):
    app = released("debug")
    before = app.volume.read_bytes()
    shutil.copy(bad_program, app.image / "bin")
    assert app.occlum("build").returncode == 1
    assert app.volume.read_bytes() == before
    assert export(app).stdout == "dear diary"
