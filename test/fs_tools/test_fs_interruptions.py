"""Each command finishes or leaves things as they were, whatever ends it."""

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from support import OCCLUM, Instance, run

NAMES = [f"dir-{number % 5}/file-{number}" for number in range(1500)]
SIGNALS = [signal.SIGTERM, signal.SIGKILL]


def fill(top, text):
    for name in NAMES:
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(text)


def snapshot(top):
    return {str(path.relative_to(top)): path.is_file() and path.read_bytes() for path in top.rglob("*")}


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    directory = tmp_path_factory.mktemp("interrupted")
    instance = Instance.new(directory / "app").build()
    fill(directory / "app/tree", "new text")
    (directory / "app/large").write_bytes(b"x" * (48 << 20))
    for name in ("tree", "large"):
        instance.occlum("fs", "import", name, "/root").check()
    (directory / "app/bom.yaml").write_text(f"targets: [{{target: /, copy: [{{dirs: [{directory}/app/tree]}}]}}]")
    return instance


def interrupt(app, arguments, number, when):
    """Signals the command's whole group as soon as `when` holds. The end of its messages is that of its watcher."""
    pipes = {"stderr": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen([OCCLUM, *arguments], cwd=app.directory, **pipes) as process:
        while process.poll() is None:
            if when(process.pid):
                os.killpg(process.pid, number)
                break
        process.communicate(timeout=60)


def has_written(amount):
    return lambda pid: int(Path(f"/proc/{pid}/io").read_text().split()[3]) > amount


def copy_command(name, out):
    return ["fs", "export", "/root/tree", out] if name == "export" else ["copy-bom", "-f", "bom.yaml", "--root", out]


@pytest.mark.parametrize("number", SIGNALS)
@pytest.mark.parametrize("command", ["export", "copy_bom"])
def test_a_tree_is_copied_whole_or_not_at_all(app, tmp_path, command, number):
    fill(tmp_path / "tree", "old")
    before = snapshot(tmp_path)
    finished = {name: contents and b"new text" for name, contents in before.items()}
    interrupt(app, copy_command(command, tmp_path), number, has_written(1000))
    assert snapshot(tmp_path) in (before, finished)
    # Once one file is new, the renames have begun.
    interrupt(
        app, copy_command(command, tmp_path), number, lambda _: (tmp_path / "tree" / NAMES[0]).read_text() != "old"
    )
    assert snapshot(tmp_path) == finished


@pytest.mark.parametrize("protected", [False, True])
def test_a_file_has_no_name_until_it_is_whole(app, tmp_path, protected):
    (app.directory / "protected.key").write_text("0" * 32)
    options = ["--protected-key", "protected.key"] if protected else []
    seen = set()
    halfway = has_written(4 << 20)
    command = ["fs", "export", *options, "/root/large", tmp_path / "out"]
    interrupt(app, command, signal.SIGKILL, lambda pid: seen.update(os.listdir(tmp_path)) or halfway(pid))
    assert seen <= {"out"} and all(path.stat().st_size >= 48 << 20 for path in tmp_path.iterdir())


def test_what_a_power_cut_leaves_is_swept_away(app, tmp_path):
    left = tmp_path / ".occlum-scratch-0123456789abcdef"
    left.mkdir()
    (tmp_path / "kept").touch()
    (left / "renames").write_text(f"{tmp_path}/kept\0{tmp_path}/moved\0")
    app.occlum("fs", "export", "/root/tree/dir-0", tmp_path).check()
    assert sorted(os.listdir(tmp_path)) == ["dir-0", "kept"]


def test_an_export_that_does_not_fit_changes_nothing(app, tmp_path):
    limited = ["sh", "-c", 'trap "" XFSZ; ulimit -f 4096; exec "$@"', "sh", OCCLUM]
    result = run(*limited, "fs", "export", "/root", tmp_path, cwd=app.directory)
    assert (result.returncode, os.listdir(tmp_path)) == (1, [])
    assert "nothing was exported" in result.stderr


def test_an_import_that_fails_or_is_killed_changes_nothing(instance, tmp_path):
    def digest():
        return instance.occlum("fs", "digest").check().stdout

    (tmp_path / "tree/z").mkdir(parents=True)
    (tmp_path / "tree/a").write_bytes(b"x" * (48 << 20))
    instance.occlum("fs", "import", "Occlum.json", "/root/z").check()
    before = digest()
    assert "is not a directory" in instance.occlum("fs", "import", f"{tmp_path}/tree/.", "/root").stderr
    assert digest() == before
    interrupt(instance, ["fs", "import", f"{tmp_path}/tree/.", "/root"], signal.SIGKILL, has_written(8 << 20))
    assert digest() == before


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["fs", "check"], 1),
        (["fs", "digest"], 1),
        (["fs", "export", "/root/tree/dir-0/file-0", "-"], 1),
        (["fs", "export", "/root/tree/dir-0/file-0", "copy"], 0),
        (["fs", "import", "bom.yaml", "/root"], 0),
        (["copy-bom", "-f", "bom.yaml", "--root", "other", "--dry-run"], 1),
    ],
)
def test_full_streams_cause_no_panic(app, arguments, status):
    assert run("sh", "-c", '"$@" >/dev/full 2>&1', "sh", OCCLUM, *arguments, cwd=app.directory).returncode == status


def test_the_debugger_does_not_panic_on_a_full_stream():
    assert run("sh", "-c", '"$0" 2>/dev/full', OCCLUM.with_name("occlum-debug")).returncode == 125


@pytest.mark.parametrize(("options", "command"), [([], ["fs", "digest"]), (["--image"], ["build"])])
def test_the_next_command_waits_for_a_mounts_last_commit(instance, mounted, options, command):
    with mounted(instance, *options) as mount:
        (mount.path / "opt/data/seed").write_text("changed")
        mount.process.send_signal(signal.SIGSTOP)
        while Path(f"/proc/{mount.process.pid}/stat").read_text().split()[2] != "T":
            time.sleep(0.01)
        run("fusermount3", "-u", "-z", mount.path).check()
        with subprocess.Popen([OCCLUM, *command], cwd=instance.directory, stderr=subprocess.PIPE, text=True) as waiter:
            message = waiter.stderr.readline()
            mount.process.send_signal(signal.SIGCONT)
            waiter.communicate(timeout=60)
        assert "waiting for `occlum mount`" in message
        assert (waiter.returncode, mount.process.wait(timeout=60)) == (0, 0)
    assert instance.occlum("fs", "export", "/opt/data/seed", "-").check().stdout == "changed"
