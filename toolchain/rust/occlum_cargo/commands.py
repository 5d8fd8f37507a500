"""Running other programs, and reporting what goes wrong."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NoReturn

Argument = str | Path


class Failure(Exception):
    """Ends the program. Its text names the cause and the fix."""


def start(main: Callable[[list[str]], int]) -> NoReturn:
    try:
        sys.exit(main(sys.argv[1:]))
    except (Failure, OSError) as failure:
        sys.exit(f"occlum-cargo: error: {failure}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def say(message: str) -> None:
    sys.stderr.write(f"occlum-cargo: {message}\n")


def output_of(*command: Argument, cwd: Path | None = None) -> str:
    """Runs a command that must succeed. Its messages are shown only if it does not."""
    done = subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode != 0:
        raise Failure(f"{Path(command[0]).name} failed:\n{done.stderr.rstrip() or done.stdout.rstrip()}")
    return done.stdout


def status_of(*command: Argument, env: Mapping[str, str] | None = None) -> int:
    """Runs a command with all of our descriptors, among which is Cargo's jobserver."""
    status = subprocess.call(command, env=env, close_fds=False)
    return status if status >= 0 else 128 - status


def become(program: Argument, arguments: Iterable[str], env: Mapping[str, str] = os.environ) -> NoReturn:
    # Python ignores these, and so would the new program.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execvpe(program, [str(program), *arguments], env)
