"""Times long commands against each other in short slices.

A shared machine's speed drifts within seconds, which is more than the difference to be measured. So the commands are
started together, and only one of them is let run at a time. This suits commands that do not wait for long, since a
wait would go on while its command is stopped.
"""

import contextlib
import os
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

# Long enough that refilling the caches after a switch costs under a percent.
SLICE_SECONDS = 0.05


@dataclass(frozen=True)
class Command:
    arguments: Sequence[str]
    directory: Path
    environment: Mapping[str, str] | None = None


@dataclass(frozen=True)
class Timed:
    seconds: float
    output: bytes


class _Runner:
    """A command, which starts with its first slice."""

    def __init__(self, command: Command, resources: contextlib.ExitStack) -> None:
        self._command = command
        self._resources = resources
        self._output = resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._process: subprocess.Popen[bytes] | None = None
        self._ended = -1
        self.seconds = 0.0

    def run_slice(self) -> bool:
        """Returns whether the command has ended."""
        start = time.perf_counter()
        process = self._process or self._start()
        os.killpg(process.pid, signal.SIGCONT)
        has_ended = bool(select.select([self._ended], [], [], SLICE_SECONDS)[0])
        if not has_ended:
            os.killpg(process.pid, signal.SIGSTOP)
        self.seconds += time.perf_counter() - start
        if has_ended and process.wait() != 0:
            raise AssertionError(f"{self._command.arguments[0]}: status {process.returncode}")
        return has_ended

    def result(self) -> Timed:
        self._output.seek(0)
        return Timed(self.seconds, self._output.read())

    def _start(self) -> subprocess.Popen[bytes]:
        command = self._command
        self._process = subprocess.Popen(
            command.arguments,
            cwd=command.directory,
            env=command.environment,
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            process_group=0,
        )
        self._resources.enter_context(self._process)
        self._resources.callback(self._process.kill)
        self._ended = os.pidfd_open(self._process.pid)
        self._resources.callback(os.close, self._ended)
        return self._process


def time_together(commands: Sequence[Command], timeout: float) -> list[Timed]:
    """The wall-clock time of each command's slices, and what it printed."""
    with contextlib.ExitStack() as resources:
        runners = unfinished = [_Runner(command, resources) for command in commands]
        while unfinished := [runner for runner in unfinished if not runner.run_slice()]:
            if unfinished[0].seconds > timeout:
                raise AssertionError(f"still running after {timeout} s")
        return [runner.result() for runner in runners]
