"""The two systems that run a job. They have the same files but for the programs' guards, and the same environment.

Every job starts from the pristine image, so jobs can run at the same time.
"""

import os
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from support import Instance, Result, compile_c, run, third_party

from comparison.suites import PATH, Suite

SOURCES = Path(__file__).resolve().parents[1]
ENVIRONMENT = ("HOME=/root", f"PATH={PATH}", "SHELL=/bin/sh", "TERM=dumb")
ETC = {
    "passwd": "root:x:0:0:root:/root:/bin/sh\ntester:x:1000:1000:tester:/tmp:/bin/sh\n",
    "group": "root:x:0:\ntester:x:1000:\n",
    # With the host's own name here, `hostname` asks no name server.
    "hosts": "127.0.0.1 localhost\n127.0.1.1 occlum\n",
}
UNSHARE = ("unshare", "--mount", "--pid", "--uts", "--ipc", "--net", "--fork", "--kill-child")
TIMEOUT = 600.0
"""For one job. The longest, bc, computes for about a minute, and shares the CPUs with other jobs."""


def _fill_image(image: Path, suites: Iterable[Suite], *, native: bool) -> None:
    for name in ("bin", "sbin", "lib", "usr/bin", "usr/sbin", "etc"):
        (image / name).mkdir(parents=True, exist_ok=True)
    for name, text in ETC.items():
        (image / "etc" / name).write_text(text)
    for name in ("busybox", "bash"):
        shutil.copy(third_party(name, native=native), image / "bin")
    for link in (third_party("busybox-tree") / "busybox.links").read_text().split():
        (image / link.lstrip("/")).symlink_to("/bin/busybox")
    compile_c(SOURCES / "session.c", image / "bin/session", native=native)

    for suite in suites:
        tree, top = suite.tree(), image / suite.top.lstrip("/")
        shutil.copytree(tree / suite.directory, top / suite.directory, symlinks=True)
        suite.add_program(top)
        flags = ["-O2", "-std=gnu17", "-w", "-DHAVE_CONFIG_H", f"-I{tree}"]
        for source in suite.helper_sources:
            compile_c(tree / source, top / suite.directory / Path(source).stem, flags, native=native)


def _session(suite: Suite, job: str) -> list[str]:
    start = ["/bin/session", str(suite.user), f"{suite.top}/{suite.directory}"]
    return ["/usr/bin/env", "-i", *ENVIRONMENT, *start, *suite.command(job)]


class LibOS:
    def __init__(self, directory: Path, suites: Iterable[Suite]) -> None:
        self._instance = Instance.new(directory)
        _fill_image(self._instance.image, suites, native=False)
        self._instance.build()

    def run(self, suite: Suite, job: str) -> Result:
        built = self._instance.directory
        with tempfile.TemporaryDirectory(dir=built.parent) as copy:
            for name in ("build", "keys"):
                Path(copy, name).mkdir()
            for name in ("Occlum.json", "build/image", "build/config", "build/signature", "keys/image.key"):
                os.link(built / name, Path(copy, name))
            return Instance(Path(copy)).run(*_session(suite, job), timeout=TIMEOUT)


class Linux:
    def __init__(self, directory: Path, suites: Iterable[Suite]) -> None:
        self._image, self._mount_point = directory / "image", directory / "root"
        self._mount_point.mkdir(parents=True)
        _fill_image(self._image, suites, native=True)

    @staticmethod
    def obstacle() -> str | None:
        """Why this machine cannot give the suites a root of their own, if it cannot."""
        if os.geteuid() != 0:
            return "it takes root"
        probe = run(*UNSHARE, "--mount-proc", "true")
        return probe.stderr.strip() if probe.returncode != 0 else None

    def run(self, suite: Suite, job: str) -> Result:
        enter = (SOURCES / "enter-root", self._image, self._mount_point, suite.top)
        return run(*UNSHARE, *enter, *_session(suite, job), timeout=TIMEOUT)
