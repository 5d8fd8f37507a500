import contextlib
import os
import shutil
import signal
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from support import OCCLUM, Instance
from support.service import started

PROBE = Path(__file__).parent / "host_probe.c"


@dataclass
class Probe:
    """How to run host_probe.c on one system."""

    prefix: list[str]
    directory: Path

    @contextlib.contextmanager
    def start(self, action, **streams):
        """Streams that are not given are pipes."""
        options = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE) | streams
        command = [*self.prefix, action]
        with subprocess.Popen(command, cwd=self.directory, bufsize=0, start_new_session=True, **options) as process:
            try:
                yield process
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)

    def run(self, action, data=None, **streams):
        """Returns the output and the error output of an action that must succeed."""
        with self.start(action, **streams) as process:
            output, errors = process.communicate(data, timeout=30)
        assert process.returncode == 0, errors
        return output, errors


@pytest.fixture(scope="session")
def linux(cc):
    program = cc(PROBE, native=True)
    return Probe([str(program)], program.parent)


@pytest.fixture(scope="session")
def libos(cc, make_instance):
    return Probe([str(OCCLUM), "run", "/bin/host_probe"], make_instance(cc(PROBE)).directory)


@pytest.fixture(params=["pipes", "socket", "terminal"])
def link(request):
    """A program's input and output, and the other ends of the two."""
    if request.param == "pipes":
        (stdin, to_stdin), (from_stdout, stdout) = os.pipe(), os.pipe()
    else:
        ours, theirs = os.openpty() if request.param == "terminal" else (end.detach() for end in socket.socketpair())
        stdin, stdout, to_stdin, from_stdout = theirs, theirs, ours, ours
    yield stdin, stdout, to_stdin, from_stdout
    for fd in {stdin, stdout, to_stdin, from_stdout}:
        os.close(fd)


@pytest.fixture
def service(libos, tmp_path):
    """Through `occlum exec`. Whatever a test has done, the server must have given its descriptors back."""
    instance = Instance(shutil.copytree(libos.directory, tmp_path / "service"))
    with started(instance) as running:
        yield Probe([str(OCCLUM), "exec", "/bin/host_probe"], instance.directory)
        running.wait_until_clear()


def slow(*systems):
    return [pytest.param(system, marks=pytest.mark.slow) for system in systems]


@pytest.fixture(params=["linux", "libos", "libos-exits", *slow("service", "service-exits")])
def probe(request, monkeypatch):
    system, _, io_path = request.param.partition("-")
    if io_path:
        monkeypatch.setenv("OCCLUM_IO", io_path)
    return request.getfixturevalue(system)


@pytest.fixture(params=["libos", *slow("service")])
def enclave(request):
    """For what Linux does not do."""
    return request.getfixturevalue(request.param)
