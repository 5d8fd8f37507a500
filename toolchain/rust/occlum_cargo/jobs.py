"""Runs work in parallel, within the number of jobs that Cargo allows the whole build."""

import contextlib
import os
import re
import select
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

Item = TypeVar("Item")

_VARIABLE = "OCCLUM_CARGO_JOBSERVER"


def share_jobserver() -> None:
    """Gives Cargo's pipe of tokens a path, for us and for the linker, to which rustc does not pass the descriptors."""
    found = re.search(r"--jobserver-auth=(?:fifo:(\S+)|(\d+),)", os.environ.get("CARGO_MAKEFLAGS", ""))
    # A build script can pass on the variable without the descriptors.
    if found and Path(pipe := found[1] or f"/proc/{os.getpid()}/fd/{found[2]}").is_fifo():
        os.environ[_VARIABLE] = pipe


@contextlib.contextmanager
def _token(still_wanted: Callable[[], bool]) -> Iterator[None]:
    """Waits for the right to run one more job, or until there is no use for it."""
    if _VARIABLE not in os.environ:
        yield
        return
    # Opening the pipe anew keeps O_NONBLOCK from its other users.
    with open(os.open(os.environ[_VARIABLE], os.O_RDWR | os.O_NONBLOCK), "r+b", buffering=0) as pipe:
        token = None
        while still_wanted() and not (token := pipe.read(1)):
            select.select([pipe], [], [], 0.02)
        try:
            yield
        finally:
            if token:
                pipe.write(token)


def _most_jobs() -> int:
    wanted = os.environ.get("CARGO_BUILD_JOBS", "")
    return int(wanted) if wanted.isdigit() else len(os.sched_getaffinity(0))


def for_each(items: Iterable[Item], action: Callable[[Item], object]) -> None:
    """Starts the items in order. After a failure it starts no more, and raises that one."""
    waiting = deque(items)
    failures: list[BaseException] = []

    def work() -> None:
        while True:
            try:
                item = waiting.popleft()
            except IndexError:
                return
            try:
                action(item)
            except BaseException as failure:
                waiting.clear()
                failures.append(failure)

    def help_out() -> None:
        with _token(lambda: bool(waiting)):
            work()

    helpers = [threading.Thread(target=help_out) for _ in range(min(len(waiting), _most_jobs()) - 1)]
    for helper in helpers:
        helper.start()
    work()
    for helper in helpers:
        helper.join()
    if failures:
        raise failures[0]
