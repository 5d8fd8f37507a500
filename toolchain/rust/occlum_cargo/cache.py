"""Directories that are made once for each user, and are whole or absent."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from .commands import Failure, say

# Of each kind, the ones that were used last.
_KEPT = 4


def digest(*parts: str | bytes) -> str:
    whole = hashlib.sha256()
    for part in parts:
        whole.update(hashlib.sha256(os.fsencode(part)).digest())
    return whole.hexdigest()[:16]


def _root() -> Path:
    if chosen := os.environ.get("OCCLUM_CACHE"):
        return Path(chosen, "rust").absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "occlum/rust").absolute()


def directory(kind: str, key: str, make: Callable[[Path], None]) -> Path:
    """Returns the directory for this key. If there is none yet, `make` fills an empty one."""
    home = _root() / kind
    path = home / key
    if path.is_dir():
        if os.access(path, os.W_OK):
            os.utime(path)
        return path
    try:
        home.mkdir(parents=True, exist_ok=True)
        lock = (home / ".lock").open("w")
    except OSError as error:
        raise Failure(f"cannot write to {home}: {error.strerror}; set OCCLUM_CACHE to another directory") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"waiting for another occlum-cargo, which is writing to {home}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.is_dir():
            _fill(path, make)
    return path


def _fill(path: Path, make: Callable[[Path], None]) -> None:
    unfinished = path.with_name(".unfinished")
    shutil.rmtree(unfinished, ignore_errors=True)
    unfinished.mkdir()
    try:
        make(unfinished)
        unfinished.rename(path)
        for old in sorted(path.parent.glob("[!.]*"), key=lambda entry: entry.stat().st_mtime)[:-_KEPT]:
            shutil.rmtree(old.rename(unfinished))
    finally:
        shutil.rmtree(unfinished, ignore_errors=True)
