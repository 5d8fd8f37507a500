"""Reads a program once, and replaces it in one step. What gets signed is the copy in memory that was verified."""

import contextlib
import os
import stat

from . import elf
from .errors import Unusable
from .signature import trailer_size


def read_program(path: str) -> bytes:
    try:
        # Without O_NONBLOCK, opening a FIFO would wait for a writer.
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as stream:
            status = os.fstat(stream.fileno())
            if not stat.S_ISREG(status.st_mode):
                raise Unusable("not a regular file")
            elf.check_size(status.st_size - trailer_size(elf.MAX_FILE_SIZE))
            return stream.read(status.st_size)
    except OSError as error:
        raise Unusable(f"cannot read it: {error.strerror}") from error


def replace_program(path: str, contents: bytes) -> None:
    """Gives the file new contents, keeping its mode. A failure or a crash leaves the old file whole."""
    path = os.path.realpath(path)
    temporary = os.path.join(os.path.dirname(path), f".occlum-verify-{os.urandom(8).hex()}")
    try:
        status = os.stat(path)
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as stream:
            stream.write(contents)
            stream.flush()
            with contextlib.suppress(PermissionError):  # only root may give a file away
                os.fchown(stream.fileno(), status.st_uid, status.st_gid)
            os.fchmod(stream.fileno(), stat.S_IMODE(status.st_mode))
            os.fsync(stream.fileno())
        os.replace(temporary, path)
    except OSError as error:
        raise Unusable(f"accepted, but cannot write the signed file: {error.strerror}") from error
    finally:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
