"""Running a command as an ordinary user who has nothing of this checkout."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from support.tools import Argument, Result, run

NOBODY = 65534


@contextlib.contextmanager
def public_directory() -> Iterator[Path]:
    """A temporary directory that other users can enter. pytest's own are private."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        yield Path(name)


@contextlib.contextmanager
def home_directory() -> Iterator[Path]:
    """A directory that the user owns, whose name has spaces, a quote and accents."""
    with public_directory() as parent:
        home = parent / "Zoë's déjà vu"
        home.mkdir()
        if os.geteuid() == 0:
            os.chown(home, NOBODY, NOBODY)
        yield home


def run_as_user(*command: Argument, cwd: Path, path: str = "/usr/bin:/bin") -> Result:
    """Runs a command with `path` as its PATH, and as nobody if the tests run as root."""
    drop: list[Argument] = []
    if os.geteuid() == 0:
        drop = [shutil.which("setpriv") or "setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    kept = [f"{name}={os.environ[name]}" for name in ("SGX_MODE",) if name in os.environ]
    return run(*drop, "env", "-i", f"PATH={path}", f"HOME={cwd}", *kept, *command, cwd=cwd, timeout=300)
