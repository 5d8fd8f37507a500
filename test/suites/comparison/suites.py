"""The third-party suites: their files, how they divide into jobs that run apart, and how to read what they print.

Each job goes through the suite's own unmodified runner.
"""

import re
import shutil
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from support import Result, debian, run, third_party

PATH = "/usr/bin:/bin:/usr/sbin:/sbin"


@dataclass(frozen=True)
class Outcome:
    """How one test ended. Two failures are the same only if their details are."""

    verdict: str  # pass, fail or skip
    details: str = ""


class Suite(ABC):
    name: str
    program: str
    directory: str
    """Where the tests are in the program's build tree. Jobs start there."""
    other_files: Sequence[str] = ()
    helper_sources: Sequence[str] = ()
    """Programs that the suite's runner or makefile would compile into `directory`."""
    user = 0

    def tree(self, *, native: bool = False) -> Path:
        return third_party(f"{self.program}-tree", native=native)

    @property
    def top(self) -> str:
        """Where the copy of the build tree is in the image."""
        return f"/suites/{self.name}"

    def jobs(self) -> list[str]:
        return sorted(set(self._find_jobs(self.tree() / self.directory)))

    def add_program(self, top: Path) -> None:
        """Puts the program under test, and `other_files`, into the copy of the build tree."""
        (top / self.program).symlink_to(f"/bin/{self.program}")
        for name in self.other_files:
            shutil.copy(self.tree() / name, top)

    @abstractmethod
    def _find_jobs(self, directory: Path) -> Iterable[str]: ...

    @abstractmethod
    def command(self, job: str) -> list[str]: ...

    @abstractmethod
    def outcomes(self, job: str, result: Result) -> dict[str, Outcome]:
        """By the names of the tests. A job that is a single test gives it the empty name."""


class Applets(Suite):
    """A job is all the tests of one applet."""

    name = "busybox"
    program = "busybox"
    directory = "testsuite"
    other_files = (".config",)

    def _find_jobs(self, directory: Path) -> Iterable[str]:
        return (
            path.name.removesuffix(".tests") for path in directory.iterdir() if path.is_dir() or path.match("*.tests")
        )

    def command(self, job: str) -> list[str]:
        return ["env", "SKIP_INTERNET_TESTS=1", "./runtest", "-v", job]

    def outcomes(self, job: str, result: Result) -> dict[str, Outcome]:
        verdicts = {"PASS": "pass", "FAIL": "fail", "SKIPPED": "skip", "UNTESTED": "skip"}
        seen: Counter[str] = Counter()
        outcomes = {}
        difference = r"--- expected\n(?:[-+@ \\].*\n)*"
        for word, name, details in re.findall(rf"({'|'.join(verdicts)}): (.*)\n({difference})?", result.stdout):
            seen[name] += 1
            outcomes[name if seen[name] == 1 else f"{name} #{seen[name]}"] = Outcome(verdicts[word], details)
        return outcomes


class DebianApplets(Applets):
    """The same tests for Debian's own static binary, which the LibOS runs in translation."""

    name = "debian-busybox"
    left_out = ("UNICODE_SUPPORT", "FEATURE_(AWK_LIBM|CPIO_P|PIDOF_OMIT|PIDOF_SINGLE|TAR_FROM|TAR_AUTODETECT)")
    """What the default configuration has and Debian's lacks. The suite skips the tests of those."""

    def add_program(self, top: Path) -> None:
        run("dpkg-deb", "--extract", debian.download(["busybox-static"])["busybox-static"], top).check()
        (top / "bin/busybox").rename(top / "busybox")
        config = (self.tree() / ".config").read_text()
        (top / ".config").write_text(
            re.sub(rf"(?m)^(CONFIG_({'|'.join(self.left_out)}))=y", r"# \1 is not set", config)
        )

    def command(self, job: str) -> list[str]:
        return ["env", "SKIP_INTERNET_TESTS=1", "../busybox", "sh", "./runtest", "-v", job]


class BusyBoxShell(Suite):
    """A job is one directory of tests."""

    program = "busybox"
    other_files = (".config",)

    def __init__(self, shell: str, helpers: Sequence[str] = ()) -> None:
        self.name = shell
        self.directory = f"shell/{shell}_test"
        self.helper_sources = [f"{self.directory}/{helper}.c" for helper in helpers]

    def _find_jobs(self, directory: Path) -> Iterable[str]:
        return (path.name for path in directory.glob(f"{self.name}-*"))

    def command(self, job: str) -> list[str]:
        # The runner leaves the difference from the expected output in DIRECTORY-TEST.fail.
        return ["sh", "-c", './run-all "$0"; grep -as ^ "$0"-*.fail /dev/null', job]

    def outcomes(self, job: str, result: Result) -> dict[str, Outcome]:
        outcomes = {}
        for name, word in re.findall(rf"^{job}/(\S+):.*? (ok|fail|skip)\b", result.stdout, re.MULTILINE):
            details = re.findall(rf"^{job}-{re.escape(name)}\.fail:(.*\n)", result.stdout, re.MULTILINE)
            outcomes[name] = Outcome("pass" if word == "ok" else word, "".join(details))
        return outcomes


class Bash(Suite):
    """A job is one run-* script, which compares all that a group of tests prints with a file."""

    name = "bash"
    program = "bash"
    directory = "tests"
    other_files = ("config.h", "version.h", "y.tab.c")
    helper_sources = tuple(f"support/{helper}.c" for helper in ("recho", "zecho", "printenv", "xcase"))
    user = 1000  # The suite asks not to be run as root.

    def _find_jobs(self, directory: Path) -> Iterable[str]:
        return (path.name for path in directory.glob("run-*"))

    def command(self, job: str) -> list[str]:
        # What `make tests` and run-all set.
        variables = ["THIS_SH=/bin/bash", f"BUILD_DIR={self.top}", "TMPDIR=/tmp", "BASH_TSTOUT=/tmp/output"]
        return ["env", *variables, f"PATH={self.top}/{self.directory}:{PATH}", "sh", job]

    def outcomes(self, job: str, result: Result) -> dict[str, Outcome]:
        # Some tests print their errors past the comparison, so even a pass has details.
        return {"": Outcome("pass" if result.returncode == 0 else "fail", result.stdout)}


SUITES = {
    suite.name: suite
    for suite in (
        Bash(),
        BusyBoxShell("ash", ["printenv", "recho", "zecho"]),
        BusyBoxShell("hush"),
        Applets(),
        DebianApplets(),
    )
}
