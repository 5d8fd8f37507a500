"""What `occlum build` refuses about shields and secrets, and what becomes of a shield's files from build to build."""

import shutil

import pytest
from shields.puppets import add_shield
from support import Instance, run

ONE = {"shields": {"one": {"allow": ["files"]}}}


@pytest.fixture
def app(raw_programs, tmp_path):
    instance = Instance.new(tmp_path / "app", settings=ONE)
    (add_shield(instance, "one", raw_programs["puppet"]) / "etc").mkdir()
    (instance.image / "shields/one/etc/key").write_text("the key")
    return instance


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"shields": ["one"]}, 'must be an object such as {"signer"'),
        ({"shields": {"../one": {}}}, "needs another name"),
        ({"shields": {"one": {"scopes": 1}}}, 'did you mean "scope"'),
        ({"shields": {"one": {"scope": "thread"}}}, '"instance" or "process"'),
        ({"shields": {"one": {"allow": ["exec"]}}}, '"files", "network" or "attestation"'),
        ({"shields": {"one": {"allow": ["attestation"]}}}, 'add "files"'),
        ({"shields": {"one": {"callers": {"users": []}}}}, "nothing could call"),
        ({"shields": {"one": {"callers": {"users": 0}}}}, 'or "all"'),
        ({"shields": {"one": {"callers": {"users": ["nobody-at-all"]}}}}, "shields.one.callers.users"),
        ({"shields": {"one": {"callers": {"programs": ["/bin/none"]}}}}, "no compiled program"),
        ({"shields": {"one": {}, "two": {}}}, "shield two, is missing"),
        ({"shields": {}}, "does not name"),
        ({"mount": [{"target": "/shields/one/etc", "type": "tmpfs"}]}, "kept for shields"),
        ({"mount": [{"target": "/.occlum-shields", "type": "hostfs", "source": "."}]}, "kept for shields"),
        ({"secrets": ["a"], "mount": [{"target": "/run/secrets", "type": "tmpfs"}]}, "or secrets"),
        ({"secrets": ["a", "a"]}, "like an earlier one"),
        ({"secrets": ["one/../a"]}, '"NAME" or "SHIELD/NAME"'),
        ({"secrets": ["two/a"]}, 'add that to "shields"'),
        ({"secrets": ["one/a"], "shields": {"one": {}}}, "can open no file"),
        ({"secrets": [{"name": "one/a", "user": 0}]}, "no meaning"),
    ],
)
def test_mistakes_in_the_settings_are_explained(settings, complaint, app):
    app.configure(settings)
    result = app.occlum("build")
    assert result.returncode == 1
    assert complaint in result.stderr.splitlines()[-1]


def link_to_copy(path):
    path.rename(path.with_name("moved"))
    path.symlink_to("moved")


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda image: (image / "etc/key").hardlink_to(image / "shields/one/etc/key"), "is a hard link to"),
        (lambda image: link_to_copy(image / "shields/one/etc"), "is a symbolic link"),
        (lambda image: link_to_copy(image / "shields/one/program"), "is a symbolic link"),
        (lambda image: link_to_copy(image / "shields"), "is a symbolic link"),
        (lambda image: (image / "shields/one/program").chmod(0o644), "not an executable program"),
        (lambda image: (image / "shields/one/program").write_text("#!/bin/sh\n"), "not an executable program"),
        (lambda image: shutil.copy("/bin/true", image / "shields/one/program"), "has no guards"),
    ],
)
def test_files_that_would_not_be_the_shields_own_are_refused(change, complaint, app):
    change(app.image)
    result = app.occlum("build")
    assert result.returncode == 1
    assert complaint in result.stderr.splitlines()[-1]


def test_a_public_package_holds_no_key_of_a_shields(app, refused):
    run("openssl", "genpkey", "-algorithm", "ed25519", "-out", app.image / "shields/one/etc/key").check()
    refused(app.build().occlum("package", "--public"), 1, "image/shields/one/etc/key", "anyone can read")


def test_data_lasts_and_stays_hidden_in_a_build_without_the_shield(puppets, tmp_path):
    app = Instance(shutil.copytree(puppets.directory, tmp_path / "app", symlinks=True))
    app.build().discard_volume()
    app.run("/bin/data", "write").check()
    settings = app.settings.read_text()
    (app.image / "shields").rename(tmp_path / "shields")
    app.configure({"shields": {}})
    app.build().run("/bin/data", "plant").check()
    (tmp_path / "shields").rename(app.image / "shields")
    app.settings.write_text(settings)
    app.build().run("/bin/data", "read").check()
