"""Trees of files on the host: what one holds, and running a program natively with one as the root."""

import functools
import hashlib
import os
from pathlib import Path

import pytest

from support.tools import Argument, Result, run


def snapshot(top: Path) -> dict[str, str]:
    """Each path's kind and mode, with a link's target or a digest of a file's bytes. Follows no link."""

    def describe(path: Path) -> str:
        if path.is_symlink():
            return f"-> {path.readlink()}"
        digest = hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else ""
        return f"{path.stat().st_mode:o} {digest}"

    paths = (Path(directory, name) for directory, *lists in os.walk(top) for names in lists for name in names)
    return {str(path.relative_to(top)): describe(path) for path in paths}


@functools.cache
def in_namespaces() -> tuple[str, ...]:
    """What to put before a command to make it root, and the first process, with no network but a loopback."""
    user = () if os.geteuid() == 0 else ("--map-root-user",)
    prefix = ("unshare", *user, "--mount", "--net", "--pid", "--kill-child", "--mount-proc")
    if (attempt := run(*prefix, "true")).returncode != 0:
        pytest.skip(f"cannot make namespaces: {attempt.stderr}")
    return prefix


def entering(root: Path, directory: str = "/") -> list[Argument]:
    """What to put before a command to run it as a container engine would, with no environment."""
    script = """
        set -e
        root=$1 directory=$2
        shift 2
        ip link set lo up
        mkdir -p "$root/proc" "$root/dev"
        mount -t proc proc "$root/proc"
        mount -t tmpfs dev "$root/dev"
        mkdir -m 1777 "$root/dev/shm"
        ln -s /proc/self/fd "$root/dev/fd"
        for name in null random urandom; do touch "$root/dev/$name"; mount --bind "/dev/$name" "$root/dev/$name"; done
        exec env -i $VARIABLES /usr/bin/unshare --root "$root" --wd "$directory" "$@"
    """
    return [*in_namespaces(), "sh", "-c", script, "sh", root, directory]


def run_in(root: Path, *command: Argument, stdin: str = "", timeout: float = 120) -> Result:
    variables = "PATH=/usr/sbin:/usr/bin:/bin HOME=/root"
    return run(*entering(root), *command, stdin=stdin, env={"VARIABLES": variables}, timeout=timeout)
