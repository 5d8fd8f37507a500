"""`occlum package --oci`. skopeo and umoci check the image, and namespaces stand in for a container engine."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from support import Instance, run
from support.service import wait_until
from support.trees import entering
from test_cli_package import key_files, spellings


def unpacked(archive, directory):
    """The root file system, and how the first process is to start."""
    run("skopeo", "--insecure-policy", "copy", f"oci-archive:{archive}", f"oci:{directory}/layout:it").check()
    run("umoci", "unpack", "--rootless", "--image", f"{directory}/layout:it", directory / "bundle").check()
    return directory / "bundle/rootfs", json.loads((directory / "bundle/config.json").read_text())["process"]


def container(root, process, *arguments):
    command = [*entering(root, process["cwd"]), *process["args"], *arguments]
    env = {**os.environ, "VARIABLES": " ".join([*process["env"], "OCCLUM_RESOLV_CONF=/dev/null"])}
    return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True)


def first_process(engine):
    children = Path(f"/proc/{engine.pid}/task/{engine.pid}/children")
    wait_until(children.read_text)
    return int(children.read_text())


def test_the_image_runs_its_command_takes_exec_and_keeps_its_state_apart(app, tmp_path):
    app.configure({"command": ["/bin/probe", "exit-on-signal"]})
    app.build().run("/bin/probe", "put", "/root/note", stdin="shipped").check()
    app.occlum("package", "--oci", "--with-data", tmp_path / "app").check()
    root, process = unpacked(tmp_path / "app.oci.tar", tmp_path)
    (root / "key").write_bytes(app.image_key.read_bytes())
    state = ["-C", root / process["cwd"][1:], "--state-dir", root / "var/lib/occlum"]
    with container(root, process, "--image-key", "/key") as engine:
        try:
            assert engine.stdout.readline() == "ready\n"
            wait_until(lambda: app.occlum(*state, "status").returncode == 0)
            assert app.occlum(*state, "exec", "/bin/probe", "get", "/root/note").stdout == "shipped"
            os.kill(first_process(engine), signal.SIGTERM)
            assert engine.wait(60) == signal.SIGTERM
        finally:
            engine.kill()
    assert [path.name for path in (root / "opt/occlum/run").iterdir()] == ["packaged-data"]

    with container(root, process, "--await-key", "127.0.0.1:7433") as engine:
        try:
            first = first_process(engine)
            wait_until(lambda: app.occlum(*state, "status").returncode == 4)
            os.kill(first, signal.SIGTERM)
            assert engine.wait(60) != 0
        finally:
            engine.kill()


def test_the_image_holds_no_key_and_is_the_same_each_time(app, tmp_path):
    (app.image / "etc/secret").write_text("only the enclave reads this")
    app.build().run("/bin/probe", "exit", "0").check()
    assert "loads as zo-s-app:latest" in app.occlum("package", "--oci").check().stderr
    archive = app.directory / "Zoë's app.oci.tar"
    first = archive.read_bytes()
    secrets = [b"only the enclave reads this", *(form for file in key_files(app) for form in spellings(file))]
    assert [secret for secret in secrets if secret in first] == []
    app.settings.touch()
    app.occlum("package", "--oci").check()
    assert archive.read_bytes() == first

    app.occlum("package", "--oci", "--tag", "localhost:5000/team/app:1.2", tmp_path / "named.tar").check()
    for transport in "oci-archive", "docker-archive":
        source = f"{transport}:{tmp_path}/named.tar:localhost:5000/team/app:1.2"
        config = json.loads(run("skopeo", "inspect", "--config", source).check().stdout)["config"]
        assert config["Entrypoint"] == ["/opt/occlum/bin/occlum", "start", "--foreground"]
        assert config["Labels"] == {"occlum.mrenclave": app.occlum("print", "mrenclave").stdout.strip()}


def test_an_image_that_could_not_be_used_is_refused(app, refused):
    refused(app.occlum("package", "--oci", "--tag", "My App"), 1, "not the name of an image")
    app.configure({"allow_exec": False})
    refused(app.build().occlum("package", "--oci"), 1, "nothing to start", '"command"')


@pytest.mark.slow
def test_an_image_of_debians_packages_comes_in_runs_and_goes_out(tmp_path):
    source, image = Instance.new(tmp_path / "source"), f"{tmp_path}/layout:debian"
    source.occlum("add-package", "coreutils", "jq", timeout=900).check()
    script = 'echo $(id -un) $PWD $(jq -n "$SUM")'
    process = ["--config.user=nobody", "--config.workingdir=/var", "--config.env=SUM=40+2", "--config.env=PATH=/bin"]
    process += ["--config.entrypoint=sh", "--config.entrypoint=-c", f"--config.cmd={script}"]
    run("umoci", "init", "--layout", tmp_path / "layout").check()
    run("umoci", "new", "--image", image).check()
    run("umoci", "insert", "--rootless", "--image", image, source.image, "/", timeout=900).check()
    run("umoci", "config", "--image", image, *process).check()
    run("skopeo", "--insecure-policy", "copy", f"oci:{image}", f"docker-archive:{tmp_path}/saved.tar:debian:12").check()

    app = Instance.new(tmp_path / "app")
    app.occlum("import", tmp_path / "saved.tar", timeout=900).check()
    app.occlum("build", timeout=900).check()
    assert app.occlum("run").check().stdout == "nobody /var 42\n"

    app.occlum("package", "--oci", tmp_path / "out", timeout=900).check()
    (tmp_path / "engine").mkdir()
    root, started = unpacked(tmp_path / "out.oci.tar", tmp_path / "engine")
    (root / "key").write_bytes(app.image_key.read_bytes())
    with container(root, started, "--image-key", "/key") as engine:
        assert (engine.communicate(timeout=60)[0], engine.returncode) == ("nobody /var 42\n", 0)
