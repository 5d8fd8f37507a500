"""`occlum new` and `init`, and finding the instance."""

import pytest
from support import OCCLUM, run


def test_new_makes_the_settings_and_an_image_skeleton(tmp_path):
    run(OCCLUM, "new", "a/b", cwd=tmp_path).check()
    assert (tmp_path / "a/b/Occlum.json").is_file()
    assert {"bin", "etc", "root", "tmp"} <= {path.name for path in (tmp_path / "a/b/image").iterdir()}


def test_new_refuses_a_directory_that_has_files(tmp_path, refused):
    (tmp_path / "notes").touch()
    refused(run(OCCLUM, "new", tmp_path), 1, "is not empty", "occlum init")
    assert [path.name for path in tmp_path.iterdir()] == ["notes"]


def test_init_keeps_the_files_that_are_there(tmp_path):
    (tmp_path / "image/etc").mkdir(parents=True)
    (tmp_path / "image/etc/passwd").write_text("mine")
    run(OCCLUM, "init", cwd=tmp_path).check()
    assert (tmp_path / "image/etc/passwd").read_text() == "mine"
    assert (tmp_path / "Occlum.json").is_file()


def test_init_refuses_an_instance(app, refused):
    app.settings.write_text("{}")
    refused(app.occlum("init"), 1, "already an instance")
    assert app.settings.read_text() == "{}"


@pytest.mark.parametrize(("command", "status"), [(["build"], 1), (["run", "/bin/probe"], 125)])
def test_outside_an_instance(tmp_path, refused, command, status):
    refused(run(OCCLUM, *command, cwd=tmp_path), status, "not in an instance", "occlum new")


def test_the_instance_is_found_from_below_or_by_option(app):
    assert run(OCCLUM, "run", "/bin/probe", "exit", "7", cwd=app.image / "bin").returncode == 7
    assert run(OCCLUM, "-C", app.directory, "run", "/bin/probe", "exit", "8").returncode == 8
