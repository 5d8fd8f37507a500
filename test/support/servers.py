"""Servers on a loopback port, on Linux or in the LibOS."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from support.tools import DEFAULT_TIMEOUT, OCCLUM, ROOT, third_party

LOOPBACK = "127.0.0.1"


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


@dataclass(frozen=True)
class Recipe:
    """How to start a server. `command` begins with the name of a third-party program, or with a whole path."""

    port: int
    command: Sequence[str]
    stdin: str = ""

    def command_line(self, *, native: bool) -> list[str]:
        """For the LibOS, in an instance that has the program."""
        name, *arguments = self.command
        if name.startswith("/"):
            return [*([] if native else [str(OCCLUM), "run", "--stats"]), *self.command]
        start = [str(third_party(name, native=True))] if native else [str(OCCLUM), "run", "--stats", f"/bin/{name}"]
        return [*start, *arguments]


def lighttpd(documents: str, workers: int) -> Recipe:
    port = free_port()
    variables = f'var.port = {port}\nvar.workers = {workers}\nvar.documents = "{documents}"\n'
    return Recipe(port, ["lighttpd", "-D", "-f", "-"], variables + (ROOT / "demos/lighttpd/lighttpd.conf").read_text())


def redis(*options: str) -> Recipe:
    port = free_port()
    return Recipe(port, ["redis-server", "--bind", LOOPBACK, "--port", str(port), "--save", "", *options])


def nginx(root: str) -> Recipe:
    """`root` has BusyBox, nginx, and the files that the demo's configuration names."""
    port = free_port()
    settings = (ROOT / "demos/nginx/nginx.conf").read_text().replace("@PORT@", str(port)).replace("@ROOT@", root)
    script = 'cat >nginx.conf && exec "$0" -p "$PWD" -e stderr -c nginx.conf'
    return Recipe(port, [f"{root}/bin/sh", "-c", script, f"{root}/usr/sbin/nginx"], settings)


def postgresql(root: str, *options: str) -> Recipe:
    """`root` has BusyBox, PostgreSQL, the demo's script and data/password."""
    port = free_port()
    script = 'PATH=$0/bin; exec "$0/bin/start-postgres" "$0/root/cluster" "$0/data/password" "$@"'
    return Recipe(port, [f"{root}/bin/sh", "-c", script, root, "-p", str(port), "-k", "", *options])


@dataclass
class Server:
    pid: int
    port: int
    # All that it printed, once it has stopped.
    output: str = ""

    def exits(self) -> int:
        """The count that `occlum run --stats` printed."""
        found = re.search(r"^occlum: exits: (\d+)$", self.output, re.MULTILINE)
        if not found:
            raise AssertionError(f"--stats did not count the exits:\n{self.output}")
        return int(found[1])


@contextlib.contextmanager
def serving(recipe: Recipe, command_line: Sequence[str | Path], cwd: Path) -> Iterator[Server]:
    """Runs the server from when it takes connections until the block ends, and checks that it then stops cleanly."""
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(
            command_line, cwd=cwd, stdin=subprocess.PIPE, stdout=log, stderr=log, text=True, start_new_session=True
        ) as process,
    ):
        server = Server(process.pid, recipe.port)
        try:
            assert process.stdin
            with process.stdin:
                process.stdin.write(recipe.stdin)
            if _comes_up(process, recipe.port):
                yield server
                _let_it_catch_up(recipe.port)
                process.terminate()
                process.wait(DEFAULT_TIMEOUT)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            log.seek(0)
            server.output = log.read()
        if process.wait() != 0:
            raise AssertionError(f"{recipe.command[0]}: status {process.returncode}\n{server.output}")


def _let_it_catch_up(port: int) -> None:
    """Waits until the server has seen its clients go. lighttpd exits with 1 if it still has one when it is stopped."""
    for _ in range(3):
        with socket.create_connection((LOOPBACK, port), DEFAULT_TIMEOUT) as connection:
            connection.shutdown(socket.SHUT_WR)
            with contextlib.suppress(ConnectionResetError):
                connection.recv(1)


def _comes_up(process: subprocess.Popen[str], port: int) -> bool:
    deadline = time.monotonic() + DEFAULT_TIMEOUT
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(ConnectionRefusedError), socket.create_connection((LOOPBACK, port)):
            return True
        time.sleep(0.02)
    return False
