"""Turns a directory of self-checking C programs into tests that run each on Linux and in the LibOS.

    test_program = self_checking_tests(Path(__file__).parent / "programs")

A program passes if it exits with 0. It starts in an empty, writable directory, with an absolute path as argv[0].
A line `// cflags: ...` in its source adds compiler flags, and `// libos only: REASON` leaves out the run on Linux.
"""

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.instance import Instance
from support.tools import DEFAULT_TIMEOUT, compile_c, run

UNWINDER = "/lib/x86_64-linux-gnu/libgcc_s.so.1"


def _directive(source: Path, name: str) -> str | None:
    found = re.search(rf"^// {name}: (.*)$", source.read_text(), re.MULTILINE)
    return found[1] if found else None


class _Suite:
    """The programs of one directory. They share an instance, which is built when the first test needs it."""

    def __init__(self, flags: Sequence[str], settings: Mapping[str, object] | None, guards: str) -> None:
        self._flags = flags
        self._guards = guards
        self._settings = settings
        self._instance: Instance | None = None
        self._failures: dict[Path, BaseException | None] = {}

    def compile(self, source: Path, directory: Path, *, native: bool) -> Path:
        flags = [*self._flags, *shlex.split(_directive(source, "cflags") or "")]
        return compile_c(source, directory / source.stem, flags, native=native, guards=self._guards)

    def instance_for(self, source: Path, request: pytest.FixtureRequest) -> Instance:
        if self._instance is None:
            directory = request.getfixturevalue("tmp_path_factory").mktemp("suite")
            self._instance = Instance.new(directory / "instance", settings=self._settings)
            self._build(self._instance, _selected_sources(request))
        if failure := self._failures[source]:
            raise AssertionError(str(failure))
        return self._instance

    def _build(self, instance: Instance, sources: Sequence[Path]) -> None:
        with ThreadPoolExecutor(max_workers=2) as pool:
            jobs = {
                source: pool.submit(self.compile, source, instance.image / "bin", native=False) for source in sources
            }
        self._failures = {source: job.exception() for source, job in jobs.items()}
        if self._guards == "translated":
            # glibc loads this one by itself, to cancel a thread.
            instance.add_libraries_of(*(instance.image / "bin").iterdir()).add_from_system(UNWINDER)
        try:
            instance.build()
        except AssertionError as failure:
            self._failures = dict.fromkeys(sources, failure)


def _selected_sources(request: pytest.FixtureRequest) -> list[Path]:
    """The programs of this suite that pytest will run in the LibOS, so that `-k` also saves the others' builds."""
    cases = [
        item.callspec.params
        for item in request.session.items
        if isinstance(item, pytest.Function) and item.function is request.function
    ]
    return sorted({Path(str(case["source"])) for case in cases if case["system"] != "linux"})


def self_checking_tests(
    programs: Path | Sequence[Path],
    *,
    flags: Sequence[str] = ("-O2",),
    settings: Mapping[str, object] | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    guards: str = "window",
    both_io_paths: bool = False,
) -> Callable[..., None]:
    """Returns a test function for a directory or a list of sources. Bind it to a name that starts with `test_`."""
    sources = sorted(programs.glob("*.c")) if isinstance(programs, Path) else programs
    if not sources:
        raise ValueError(f"there are no C programs in {programs}")
    suite = _Suite(flags, settings, guards)
    in_libos = ["libos", "exits"] if both_io_paths else ["libos"]
    cases = [
        pytest.param(source, system, id=f"{source.stem}-{system}")
        for source in sources
        for system in (in_libos if _directive(source, "libos only") else ["linux", *in_libos])
    ]

    @pytest.mark.parametrize(("source", "system"), cases)
    def test(source: Path, system: str, tmp_path: Path, request: pytest.FixtureRequest) -> None:
        if system == "linux":
            program = suite.compile(source, tmp_path / "bin", native=True)
            (tmp_path / "root").mkdir()
            run(program, cwd=tmp_path / "root", timeout=timeout).check()
        else:
            instance = suite.instance_for(source, request)
            instance.discard_volume()
            environment = {"OCCLUM_IO": "exits"} if system == "exits" else {}
            instance.run(f"/bin/{source.stem}", env=environment, timeout=timeout).check()

    return test
