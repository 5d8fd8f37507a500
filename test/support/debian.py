"""Debian's own binaries, from the system's mirror. The packages are kept in .cache/, or in $OCCLUM_CACHE."""

import fcntl
import getpass
import os
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote

from support.tools import ROOT, run

DOWNLOADS = Path(os.environ.get("OCCLUM_CACHE", ROOT / ".cache")).absolute() / "packages"
TIMEOUT = 900.0


def download(names: Iterable[str]) -> dict[str, Path]:
    """The files of these packages and of all that they depend on, by the packages' names."""
    (DOWNLOADS / "partial").mkdir(parents=True, exist_ok=True)
    # As on a system that has nothing yet.
    options = ["Dir::State::status=/dev/null", "Dir::Cache::pkgcache=", "Debug::NoLocking=1"]
    options.append(f"APT::Sandbox::User={getpass.getuser()}")
    apt = ["apt-get", "-qq", "--no-install-recommends", *(f"-o{option}" for option in options), "install", *names]
    listed = run(*apt, "--print-uris", "-oDir::Cache::archives=/nonexistent", timeout=TIMEOUT).check().stdout
    files = [DOWNLOADS / line.split()[1] for line in listed.splitlines()]
    with (DOWNLOADS / "downloading").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not all(file.exists() for file in files):
            run(*apt, "--download-only", f"-oDir::Cache::archives={DOWNLOADS}", timeout=TIMEOUT).check()
    return {unquote(file.name).split("_")[0]: file for file in files}


def unpack(names: Iterable[str], root: Path, without: Iterable[str] = ()) -> None:
    """Puts the packages and their dependencies under `root`, without their documentation."""
    leave_out = [f"--exclude=./usr/share/{name}" for name in ("doc", "man", "info", "locale")]
    script = 'file=$1; shift; dpkg-deb --fsys-tarfile "$file" | tar -x --no-same-owner --keep-directory-symlink "$@"'
    for file in (file for name, file in download(names).items() if name not in without):
        run("bash", "-o", "pipefail", "-c", script, "-", file, *leave_out, cwd=root, timeout=TIMEOUT).check()
