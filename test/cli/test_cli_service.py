"""`occlum start`, `status` and `stop`, and who may use the socket."""

import os
import re
import shutil
import signal
import socket
import stat
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import OCCLUM, ROOT, Instance, run
from support.service import server_of, started, wait_until
from support.users import NOBODY, home_directory, run_as_user

KEY = ROOT / "libos/untrusted/cli/samples/image-key-v1"
GREETING = b"occlum-service v2\n"

needs_two_users = pytest.mark.skipif(os.geteuid() != 0, reason="only root can become a second user")


@pytest.fixture
def app(app):
    """Stops whatever a test has left running."""
    yield app
    app.occlum("stop", "--time", "0")


def on_socket(app, action):
    """Binds or connects a new socket to the instance's own."""
    directory = os.open(app.directory / "run/service", os.O_RDONLY)
    end = socket.socket(socket.AF_UNIX)
    end.settimeout(60)
    action(end, f"/proc/self/fd/{directory}/socket")
    os.close(directory)
    return end


def test_from_start_to_stop(io_path, app, refused):
    status = app.occlum("status")
    assert (status.returncode, status.stdout) == (3, "not running\n")
    refused(app.occlum("exec", "/bin/probe"), 125, "not running", "`occlum start`")
    with started(app) as service:
        service.exec("/bin/probe", "put", "/root/kept", stdin="saved").check()
        client = service.spawn("/bin/probe", "exit-on-signal", "two words")
        status = app.occlum("status").check().stdout
        assert status.startswith(f"running: process {service.pid}, up for ")
        assert f"{client.pid}  /bin/probe exit-on-signal 'two words'\n" in status
        assert re.search(r"PID +PPID +NAME\n +\d+ +1  probe\n$", status)

        assert app.occlum("stop").check().stderr.endswith("The enclave has stopped\n")
        assert service.has_exited() and client.wait(60) == signal.SIGTERM
    assert app.run("/bin/probe", "get", "/root/kept").stdout == "saved"
    assert app.occlum("status").returncode == 3 and not (app.directory / "run/service/socket").exists()
    assert app.occlum("stop").check().stderr == "The enclave is not running\n"
    assert re.fullmatch(
        r"(?s).*Z occlum: .*ready.*stopping.*stopped\n", (app.directory / "run/service.log").read_text()
    )


def test_stop_is_polite_and_then_firm(app, refused):
    with started(app) as service:
        stubborn = service.spawn("/bin/probe", "outlast-signals")
        with ThreadPoolExecutor() as pool:
            patient = pool.submit(app.occlum, "stop", "--time", "600")
            assert stubborn.stdout.readline() == f"caught {signal.SIGTERM:d}\n"
            status = app.occlum("status")
            assert status.returncode == 4 and status.stdout.startswith("stopping")
            refused(service.exec("/bin/probe", "exit", "0"), 125, "is stopping")
            app.occlum("stop", "--time", "0").check()
            patient.result().check()
        assert stubborn.wait(60) == -signal.SIGKILL


def test_stop_does_not_wait_for_a_reader_that_never_reads(io_path, app):
    with started(app) as service:
        command = [OCCLUM, "exec", "/bin/probe", "get", "/dev/zero"]
        with subprocess.Popen(command, cwd=app.directory, stdout=subprocess.PIPE) as client:
            client.stdout.read(1)
            app.occlum("stop", "--time", "0").check()
            assert client.wait(60) < 0 and service.has_exited()


def test_the_server_keeps_nothing_of_its_callers(app):
    source, target = os.pipe()
    with open(source, "rb") as extra:
        with open(target, "wb"):
            command = [OCCLUM, "-C", app.directory.name, "start"]
            result = subprocess.run(
                command, cwd=app.directory.parent, pass_fds=[target], capture_output=True, text=True
            )
        assert (result.returncode, result.stdout, extra.read()) == (0, "", b"")
    server = server_of(result.stderr)
    assert os.getsid(server) == server and Path(f"/proc/{server}/fd/0").readlink() == Path(os.devnull)


def test_in_the_foreground_sigterm_stops_it(app):
    command = [OCCLUM, "start", "--foreground", "--trace"]
    with subprocess.Popen(command, cwd=app.directory, stderr=subprocess.PIPE, text=True) as server:
        assert "the enclave is ready" in server.stderr.readline()
        app.occlum("exec", "/bin/probe", "put", "/root/kept", stdin="saved").check()
        server.terminate()
        assert "+++ exited with 0 +++" in server.stderr.read() and server.wait(60) == 0
    assert app.run("/bin/probe", "get", "/root/kept").stdout == "saved"


def test_a_path_too_long_for_a_sockets_address(pristine, tmp_path):
    app = Instance(shutil.copytree(pristine.directory, tmp_path / ("très long " * 20)))
    with started(app) as service:
        assert service.exec("/bin/probe", "exit", "7").returncode == 7
        app.occlum("stop").check()


def test_racing_starts_after_a_crash_give_one_enclave(app):
    with started(app) as crashed:
        os.kill(crashed.pid, signal.SIGKILL)
        wait_until(crashed.has_exited)
    assert (app.directory / "run/service/socket").is_socket() and app.occlum("status").returncode == 3
    with ThreadPoolExecutor(4) as pool:
        printed = [result.check().stderr for result in pool.map(app.occlum, ["start"] * 4)]
    assert {server_of(text) for text in printed} == {server_of(app.occlum("status").check().stdout)}
    assert sum("already running" in text for text in printed) == 3


def test_other_commands_while_it_is_up(app, refused, tmp_path):
    with started(app) as service:
        refused(app.run("/bin/probe", "exit", "0"), 125, "in use", "`occlum exec`")
        refused(app.occlum("mount", tmp_path), 1, "in use", "`occlum stop`")
        refused(app.occlum("start", "--volume-root", "0" * 64), 1, "already running", "`occlum stop`")

        (app.image / "etc/hosts").write_text("new")
        assert "is of an earlier build" in app.occlum("build").check().stderr
        result = service.exec("/bin/probe", "get", "/etc/hosts").check()
        assert "localhost" in result.stdout and "`occlum stop && occlum start`" in result.stderr
        refused(app.occlum("start"), 1, "earlier build")
        app.occlum("stop").check()
    with started(app) as service:
        result = service.exec("/bin/probe", "get", "/etc/hosts")
        assert (result.stdout, result.stderr) == ("new", "")


def test_a_start_that_fails_says_why_and_leaves_nothing(app, refused, start):
    refused(app.occlum("start", env={"OCCLUM_IO": "fast"}), 1, "set it to io_uring, exits or thread")
    running = start("/bin/probe", "wait")
    refused(app.occlum("start"), 1, "in use")
    running.terminate()
    running.wait(60)
    refused(app.occlum("start", "--volume-root", "1" * 64), 1, "not the pinned one")
    (app.image / "etc/hosts").write_text("new")
    refused(app.occlum("start"), 1, "`occlum build`")
    assert app.occlum("status").returncode == 3 and not list((app.directory / "run/service").iterdir())


def test_a_production_enclave_must_allow_it_and_does_not_list_its_processes(app, refused):
    app.configure({"metadata": {"debuggable": False}, "entry_points": ["/bin"]})
    refused(app.build().occlum("start"), 1, "side by side", "allow_exec")
    app.configure({"allow_exec": True})
    with started(app.build()) as service:
        service.spawn("/bin/probe", "wait")
        status = app.occlum("status").check().stdout
        assert "/bin/probe wait" in status and "PPID" not in status


def test_a_debug_enclave_can_forbid_it(app, refused):
    app.configure({"allow_exec": False})
    refused(app.build().occlum("start"), 1, "side by side", "allow_exec")


def test_the_owners_key(app, refused):
    refused(app.build("--image-key", KEY).occlum("start"), 1, "--image-key")
    app.occlum("start", "--image-key", "/dev/stdin", stdin=KEY.read_bytes()).check()
    assert app.occlum("exec", "/bin/probe", "exit", "7").returncode == 7


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_a_start_that_awaits_its_key_can_be_ended(app, refused, aesm, ending):
    command = [OCCLUM, "start", "--await-key", "127.0.0.1:0"]
    options = {"cwd": app.build("--image-key", KEY).directory, "env": {**os.environ, **aesm.env}, "text": True}
    with subprocess.Popen(command, stderr=subprocess.PIPE, **options) as starting:
        assert "occlum provision" in starting.stderr.readline()
        wait_until(lambda: app.occlum("status").stdout.startswith("starting"))
        refused(app.occlum("exec", "/bin/probe"), 125, "not ready yet")
        if ending == "stop":
            app.occlum("stop").check()
            assert "stopped before it was ready" in starting.stderr.read() and starting.wait(60) == 1
        else:
            starting.kill()
    wait_until(lambda: app.occlum("status").returncode == 3)


def test_the_socket_is_private_whatever_the_umask(app):
    directory = app.directory / "run/service"
    directory.mkdir(parents=True)
    directory.chmod(0o777)
    subprocess.run([OCCLUM, "start"], cwd=app.directory, umask=0, check=True, capture_output=True)
    paths = [directory, directory / "socket", directory.with_suffix(".log")]
    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o700, 0o600, 0o600]


@needs_two_users
def test_another_user_is_kept_out_even_if_the_modes_let_them_in(pristine, refused):
    listen = "import socket; s = socket.socket(socket.AF_UNIX); s.connect('run/service/socket'); print(s.recv(7))"
    with home_directory() as home:
        app = Instance(shutil.copytree(pristine.directory, home / "app"))
        occlum = shutil.copy(OCCLUM, home)
        with started(app) as service:
            for modes in ([0o700, 0o600], [0o777, 0o777]):
                for path, mode in zip(["run/service", "run/service/socket"], modes, strict=True):
                    (app.directory / path).chmod(mode)
                refused(run_as_user(occlum, "exec", "/bin/probe", cwd=app.directory), 125, "not this user's")
                refused(run_as_user(occlum, "stop", cwd=app.directory), 1, "not this user's")
            # The tests' own Python may lie in a private home directory.
            python = "/usr/bin/python3"
            assert run_as_user(python, "-c", listen, cwd=app.directory).check().stdout == "b''\n"
            assert run(python, "-c", listen, cwd=app.directory).check().stdout == "b'occlum-'\n"
            assert f"refused a client: it belongs to user {NOBODY}" in (app.directory / "run/service.log").read_text()
            service.exec("/bin/probe", "exit", "0").check()


def test_a_client_that_talks_nonsense_is_dropped(app):
    def framed(message):
        return GREETING + struct.pack("<I", len(message)) + message

    an_exec_without_its_descriptors = framed(b"\0\1\x0a/bin/probe\0\0\0") + b"\7"
    with started(app) as service:
        for sent in (b"occlum-service v1\n", GREETING + b"\xff" * 4, framed(b"\x63"), an_exec_without_its_descriptors):
            with on_socket(app, socket.socket.connect) as client:
                client.sendall(sent)
                assert client.makefile("rb").read().startswith(GREETING)
        with on_socket(app, socket.socket.connect):
            service.exec("/bin/probe", "exit", "0").check()
        service.wait_until_clear()


def test_a_server_of_another_version_is_named(app, refused):
    (app.directory / "run/service").mkdir(parents=True)
    with on_socket(app, socket.socket.bind) as server, ThreadPoolExecutor() as pool:
        server.listen()
        result = pool.submit(app.occlum, "exec", "/bin/probe")
        with server.accept()[0] as client:
            client.sendall(b"occlum-service v1\n")
        refused(result.result(), 125, "another version", f"`kill {os.getpid()}`")
