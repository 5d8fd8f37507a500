"""An optional record of accepted files, which spares the stages for a file that many instances share.

Whoever can write to it can have any code signed. So it is used only on request, and only if it is the user's alone.
"""

import contextlib
import hashlib
import os
import stat
from pathlib import Path

from . import zydis
from .errors import Unusable

VARIABLE = "OCCLUM_VERIFY_CACHE"


class Verdicts:
    """A directory with an empty file for each acceptance. Its name is a digest of the file and of the verifier."""

    def __init__(self, path: str) -> None:
        try:
            os.makedirs(path, 0o700, exist_ok=True)
            # All else goes through this descriptor, so that the directory cannot be swapped after the check.
            self._directory = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            raise Unusable(f"cannot use {path}, which {VARIABLE} names: {error.strerror}") from error
        status = os.fstat(self._directory)
        if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            raise Unusable(f"others can write to {path}, which {VARIABLE} names; give it a directory of your own")
        self._verifier = _digest_of_verifier()

    def has(self, file: bytes) -> bool:
        try:
            return os.stat(self._name(file), dir_fd=self._directory, follow_symlinks=False).st_uid == os.geteuid()
        except OSError:
            return False

    def add(self, file: bytes) -> None:
        with contextlib.suppress(OSError):  # it only saves time
            os.close(os.open(self._name(file), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=self._directory))

    def _name(self, file: bytes) -> str:
        return hashlib.sha256(self._verifier + hashlib.sha256(file).digest()).hexdigest()


def _digest_of_verifier() -> bytes:
    digest = hashlib.sha256(zydis.version().to_bytes(8, "little"))
    for source in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(hashlib.sha256(source.read_bytes()).digest())
    return digest.digest()
