"""Every command finishes or leaves things as they were, whatever happens to it, its output or its input."""

import os
import signal
import subprocess

import pytest
from support import OCCLUM, run
from support.service import wait_until


def names(directory):
    return {path.relative_to(directory) for path in directory.rglob("*")}


def in_shell(app, script):
    return run("bash", "-c", script, OCCLUM, cwd=app.directory)


def has_written(process, size):
    with open(f"/proc/{process.pid}/io") as counts:
        return int(dict(line.split(": ") for line in counts)["wchar"]) > size


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.parametrize("command", ["build", "package"])
def test_a_command_that_is_killed_leaves_the_old_or_the_new(app, command, number):
    (app.image / "etc/big").write_bytes(os.urandom(32 << 20))
    if command == "package":
        app.build()
    (app.directory / "old.tar.gz").write_text("old")
    before = names(app.directory)
    arguments = ["old.tar.gz"] if command == "package" else []
    with subprocess.Popen([OCCLUM, command, *arguments], cwd=app.directory, stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: process.poll() is not None or has_written(process, 2 << 20))
        process.send_signal(number)
    wait_until(lambda: names(app.directory) == before)
    if (app.directory / "old.tar.gz").read_bytes() != b"old":
        run("gzip", "--test", "old.tar.gz", cwd=app.directory).check()
    # With no image/ to compare it with, a run shows whether the build is whole.
    app.image.rename(app.directory / "aside")
    app.run("/bin/probe", "exit", "0").check()


def test_a_build_that_is_killed_while_it_verifies_leaves_nothing(app, tmp_path):
    verifier = tmp_path / "verifier"
    verifier.write_text("#!/bin/sh\nkill -KILL $PPID\n")
    verifier.chmod(0o755)
    before = names(app.directory)
    assert app.occlum("build", "--force", env={"OCCLUM_VERIFY": str(verifier)}).returncode == -signal.SIGKILL
    wait_until(lambda: names(app.directory) == before)
    app.run("/bin/probe", "exit", "0").check()


def test_a_new_instance_that_cannot_be_written_leaves_nothing(tmp_path):
    assert run("bash", "-c", 'trap "" XFSZ; ulimit -f 0; "$0" new a/b', OCCLUM, cwd=tmp_path).returncode == 1
    assert names(tmp_path) == set()


@pytest.mark.parametrize("redirection", ["2>/dev/full", "2> >(:)", "2>&1 | head -1"])
def test_a_build_goes_on_without_its_messages(app, redirection):
    (app.image / "etc/note").write_text("new")
    in_shell(app, f'set -o pipefail; "$0" build {redirection}').check()
    assert in_shell(app, '"$0" run --stats /bin/probe get /etc/note 2>/dev/full').check().stdout == "new"


@pytest.mark.parametrize(
    "command", ["fs digest", "fs check", "print mrenclave", "print sgxs", "status", "doctor", "completions bash"]
)
def test_a_result_that_is_lost_is_a_failure(app, refused, command):
    refused(in_shell(app, f'"$0" {command} >/dev/full'), 1, "No space left")


@pytest.mark.parametrize(("command", "status"), [("quote show /dev/null", 1), ("run /bin/none", 127), ("--none", 2)])
def test_a_failure_that_cannot_be_told_keeps_its_status(app, command, status):
    assert in_shell(app, f'"$0" {command} 2>/dev/full').returncode == status


@pytest.mark.parametrize(
    "name", ["Occlum.json", "keys/image.key", "keys/verifier.pem", "build/config", "build/image", "run/volume"]
)
def test_a_fifo_is_refused(app, refused, name):
    path = app.directory / name
    path.parent.mkdir(exist_ok=True)
    path.unlink(missing_ok=True)
    os.mkfifo(path)
    refused(app.occlum("build"), 1, name, "not a regular file")


@pytest.mark.parametrize(
    ("name", "phrase"),
    [
        ("Occlum.json", "larger than 1 MiB"),
        ("keys/image.key", "does not hold"),
        *((f"build/{name}", "occlum build") for name in ("config", "manifest", "signature")),
    ],
)
def test_a_huge_file_is_refused_unread(app, refused, name, phrase):
    os.truncate(app.directory / name, 1 << 40)
    refused(app.run("/bin/probe", "exit", "0"), 125, phrase)
