"""An enclave that `occlum start` leaves running, and that no test may leave behind."""

import contextlib
import os
import re
import select
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from support.instance import Instance
from support.tools import DEFAULT_TIMEOUT, OCCLUM, Argument, Result, run


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + DEFAULT_TIMEOUT
    while not condition():
        if time.monotonic() > deadline:
            raise AssertionError(f"still not so after {DEFAULT_TIMEOUT} s")
        time.sleep(0.01)


def server_of(printed: str) -> int:
    """The process that the output of `occlum start` or `occlum status` names."""
    found = re.search(r"process (\d+)", printed)
    if not found:
        raise AssertionError(f"no process is named in {printed!r}")
    return int(found[1])


class Service:
    def __init__(self, instance: Instance, pid: int) -> None:
        self.instance = instance
        self.pid = pid
        self.pidfd = os.pidfd_open(pid)
        self.clients: list[subprocess.Popen[str]] = []
        self.descriptors_at_start = self.descriptors()

    def exec(self, *command: Argument, stdin: str | bytes = b"", env: Mapping[str, str] | None = None) -> Result:
        return self.instance.occlum("exec", *command, stdin=stdin, env=env)

    def spawn(self, *command: Argument) -> subprocess.Popen[str]:
        """Starts a command on pipes, and returns once it has printed "ready"."""
        pipe = subprocess.PIPE
        client = subprocess.Popen(
            [OCCLUM, "exec", *command], cwd=self.instance.directory, stdin=pipe, stdout=pipe, stderr=pipe, text=True
        )
        self.clients.append(client)
        if not client.stdout or client.stdout.readline() != "ready\n":
            raise AssertionError(f"{command} is not ready: {client.communicate(timeout=DEFAULT_TIMEOUT)}")
        return client

    def has_exited(self) -> bool:
        return bool(select.select([self.pidfd], [], [], 0)[0])

    def descriptors(self) -> int:
        return len(list(Path(f"/proc/{self.pid}/fd").iterdir()))

    def wait_until_clear(self) -> None:
        """Waits until the server has closed all that it had for its clients."""
        wait_until(lambda: self.descriptors() <= self.descriptors_at_start)

    def end_clients(self) -> None:
        while self.clients:
            with self.clients.pop() as client:
                client.kill()


@contextlib.contextmanager
def started(
    instance: Instance, *options: Argument, env: Mapping[str, str] | None = None, occlum: Path = OCCLUM
) -> Iterator[Service]:
    printed = run(occlum, "start", *options, cwd=instance.directory, env=env).check().stderr
    service = Service(instance, server_of(printed))
    try:
        yield service
    finally:
        service.end_clients()
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(service.pidfd, signal.SIGKILL)
        wait_until(service.has_exited)
        os.close(service.pidfd)
