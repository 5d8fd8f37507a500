"""What a deployment needs: `run --service`, `status --json`, a state directory, and the host's name servers."""

import contextlib
import json
import shutil
import signal
import subprocess

import pytest
from support import OCCLUM, Instance, run
from support.service import started, wait_until

KEYS = {"state", "pid", "mrenclave", "outdated", "seconds_up", "commands", "processes"}


def status(app):
    result = app.occlum("status", "--json")
    report = json.loads(result.stdout)
    assert set(report) == KEYS
    assert result.returncode == {"running": 0, "not running": 3}.get(report["state"], 4)
    return report


@contextlib.contextmanager
def serving(app, *command):
    pipe = subprocess.PIPE
    arguments = [OCCLUM, "run", "--service", *command]
    with subprocess.Popen(arguments, cwd=app.directory, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            wait_until(lambda: status(app)["state"] == "running" or process.poll() is not None)
            yield process
        finally:
            process.kill()


def test_the_main_program_has_the_streams_and_ends_the_enclave(app, refused):
    with serving(app, "/bin/probe", "cat") as main:
        app.occlum("exec", "/bin/probe", "put", "/root/note", stdin="kept").check()
        refused(app.run("/bin/probe", options=["--service"]), 125, "already running")
        with subprocess.Popen(
            [OCCLUM, "exec", "/bin/probe", "wait"], cwd=app.directory, stdout=subprocess.PIPE
        ) as other:
            assert other.stdout.readline() == b"ready\n"
            assert main.communicate("echo", timeout=60) == ("echo", "")
            assert (main.returncode, other.wait(60)) == (0, -signal.SIGKILL)
    assert not (app.directory / "run/service/socket").exists()
    assert app.run("/bin/probe", "get", "/root/note").stdout == "kept"
    assert app.run("/bin/probe", "exit", "7", options=["--service"]).returncode == 7
    refused(app.run("/bin/prob", options=["--service"]), 127, "did you mean /bin/probe")


@pytest.mark.parametrize("how", ["signal", "stop"])
def test_a_stop_is_the_main_programs_to_handle(app, how):
    with serving(app, "/bin/probe", "exit-on-signal") as main:
        assert main.stdout.readline() == "ready\n"
        if how == "signal":
            main.terminate()
        else:
            app.occlum("stop").check()
        assert main.wait(60) == signal.SIGTERM


def test_a_main_program_that_does_not_stop_is_killed(app):
    with serving(app, "/bin/probe", "outlast-signals") as main:
        assert main.stdout.readline() == "ready\n"
        app.occlum("stop", "--time", "1").check()
        assert (main.stdout.read(), main.wait(60)) == ("caught 15\n", -signal.SIGKILL)


def test_production_answers_status_and_stop_but_no_exec_unless_granted(app, refused):
    app.configure({"metadata": {"debuggable": False}, "command": ["/bin/probe", "wait"]})
    with serving(app.build()) as main:
        assert main.stdout.readline() == "ready\n"
        refused(app.occlum("exec", "/bin/probe", "wait"), 125, "allow_exec")
        assert status(app)["processes"] is None
        app.occlum("stop").check()
        assert main.wait(60) == -signal.SIGTERM


def test_status_as_json(app):
    assert status(app) == {**dict.fromkeys(KEYS), "state": "not running"}
    with serving(app, "/bin/probe", "wait", 'a "b"\n') as main:
        assert main.stdout.readline() == "ready\n"
        report = status(app)
        assert (report["pid"], report["outdated"]) == (main.pid, False)
        assert report["mrenclave"] == app.occlum("print", "mrenclave").stdout.strip()
        assert report["commands"] == [{"client": main.pid, "arguments": ["/bin/probe", "wait", 'a "b"\n']}]
        assert [(process["name"], process["ppid"]) for process in report["processes"]] == [("probe", 1)]
        (app.image / "new").touch()
        assert status(app.build())["outdated"] is True


def test_each_state_directory_has_its_own_data_and_service(app, tmp_path):
    one, two = tmp_path / "state one/deep", tmp_path / "two"
    with started(app, "--state-dir", one), started(app, env={"OCCLUM_STATE_DIR": str(two)}):
        for state in one, two:
            app.occlum("--state-dir", state, "exec", "/bin/probe", "put", "/root/name", stdin=state.name).check()
        assert status(app)["state"] == "not running"
        app.occlum("backup", "--state-dir", one, tmp_path / "backup").check()
        for state in one, two:
            app.occlum("stop", "--state-dir", state, env={"OCCLUM_STATE_DIR": "/nowhere"}).check()
    assert app.occlum("fs", "export", "/root/name", "-", "--state-dir", two).stdout == "two"
    app.occlum("restore", "--state-dir", two, tmp_path / "backup").check()
    assert app.run("/bin/probe", "get", "/root/name", options=["--state-dir", two]).stdout == "deep"
    assert not (app.directory / "run").exists()


def test_a_relative_state_directory_starts_where_the_command_acts(app, tmp_path):
    before = ["-C", app.directory.name, "--state-dir", "start"]
    try:
        assert "its log is start/service.log" in run(OCCLUM, *before, "start", cwd=tmp_path).check().stderr
    finally:
        run(OCCLUM, *before, "stop", cwd=tmp_path).check()
    assert (app.directory / "start/volume").exists()


def test_places_that_cannot_hold_the_state(app, refused):
    refused(app.run("/bin/probe", options=["--state-dir", "image/var/state"]), 125, "lies in image/")
    refused(app.run("/bin/probe", options=["--state-dir", "Occlum.json"]), 125, "not a directory")


def test_no_mount_shows_the_state_directory(app, tmp_path):
    (tmp_path / "plain").write_text("shown")
    app.configure({"mount": [{"target": "/host", "type": "hostfs", "source": str(tmp_path)}]})
    options = ["--state-dir", tmp_path / "state"]
    assert app.build().run("/bin/probe", "get", "/host/plain", options=options).stdout == "shown"
    assert app.run("/bin/probe", "get", "/host/state/simulated-cpu.key", options=options).returncode == 1


def test_a_packages_data_goes_to_each_new_state_directory(app, tmp_path):
    app.run("/bin/probe", "put", "/root/note", stdin="shipped").check()
    app.occlum("package", "--with-data", tmp_path / "shipped.tar.gz").check()
    shutil.unpack_archive(tmp_path / "shipped.tar.gz", tmp_path)
    shipped = Instance(tmp_path / "shipped")
    for state in "one", "two", "two":
        options = ["--image-key", app.image_key, "--state-dir", tmp_path / state]
        result = shipped.run("/bin/probe", "get", "/root/note", options=options)
        assert (result.stdout, result.stderr) == ("shipped", "")


def resolv_conf(app, path):
    return app.run("/bin/probe", "get", "/etc/resolv.conf", env={"OCCLUM_RESOLV_CONF": str(path)})


def test_the_name_servers_are_the_hosts_unless_the_image_has_its_own(app, tmp_path, refused):
    file = tmp_path / "resolv.conf"
    for text in "nameserver 127.0.0.2\n", "search a.svc.cluster.local b\nnameserver fe80::1%lo\noptions ndots:5\n":
        file.write_text(text)
        assert resolv_conf(app, file).check().stdout == text
    refused(resolv_conf(app, tmp_path / "none"), 125, "OCCLUM_RESOLV_CONF")
    (app.image / "etc/resolv.conf").write_text("nameserver 127.0.0.3\n")
    assert resolv_conf(app.build(), file).stdout == "nameserver 127.0.0.3\n"


def test_the_enclave_keeps_only_well_formed_lines_of_the_hosts(app, tmp_path):
    hostile = [
        b"# nameserver 127.0.0.9",
        b"nameserver\t127.0.0.2 ; a comment\r",
        b"nameserver $(reboot)",
        b"nameserver 127.0.0.4\0.5",
        b"options trust-ad edns0 ndots:99999999999 timeout:2 debug",
        b"root::0:0::/:/bin/sh",
        b"search ok \xff\xfe %n " + b"x" * 300,
        b"\n" * 70000 + b"nameserver 127.0.0.5",
    ]
    (tmp_path / "hostile").write_bytes(b"\n".join(hostile))
    assert resolv_conf(app, tmp_path / "hostile").stdout == "nameserver 127.0.0.2\noptions edns0 timeout:2\nsearch ok\n"
