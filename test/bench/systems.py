"""The two systems under test. Each has the same programs and data, and keeps its files on the same disk."""

import os
import random
import shutil
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from support import OCCLUM, Instance, Result, compile_c, run, third_party

WORKLOADS = Path(__file__).parent / "workloads"
TEXT_SIZE = 8 << 20
TIMEOUT = 600


class System(ABC):
    def __init__(self, work: Path, store: Path) -> None:
        # Where commands start, and the host directory in which their files end up.
        self.work = work
        self._store = store

    @abstractmethod
    def command_line(self, command: Sequence[str], *, stats: bool = False) -> list[str]:
        """How the host starts a row's command."""

    def run(self, command_line: Sequence[str]) -> Result:
        return run(*command_line, cwd=self.work, timeout=TIMEOUT).check()

    def remove_files(self) -> None:
        shutil.rmtree(self._store, ignore_errors=True)
        self._store.mkdir()

    def drop_host_cache(self) -> None:
        for path in self._store.iterdir():
            with path.open("rb") as file:
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


class Linux(System):
    def __init__(self, directory: Path) -> None:
        super().__init__(directory / "root", directory / "root")
        self._root = directory
        _populate(directory, native=True)

    def command_line(self, command: Sequence[str], *, stats: bool = False) -> list[str]:
        return _expand(command, str(self._root))


class LibOS(System):
    def __init__(self, directory: Path) -> None:
        super().__init__(directory, directory / "run")
        instance = Instance.new(directory)
        _populate(instance.image, native=False)
        instance.build()

    def command_line(self, command: Sequence[str], *, stats: bool = False) -> list[str]:
        return [str(OCCLUM), "run", *(["--stats"] if stats else []), *_expand(command, "")]


def _expand(command: Sequence[str], root: str) -> list[str]:
    return [f"{root}/bin/{command[0]}", *(argument.replace("{root}", root) for argument in command[1:])]


def _populate(root: Path, *, native: bool) -> None:
    for source in WORKLOADS.glob("*.c"):
        compile_c(source, root / "bin" / source.stem, ["-O2", "-std=gnu23"], native=native)
    for name in ("lua", "bzip2"):
        shutil.copy(third_party(name, native=native), root / "bin")
    (root / "data").mkdir()
    shutil.copy(WORKLOADS / "mix.lua", root / "data")
    (root / "data/text").write_text(_made_up_text())


def _made_up_text() -> str:
    """Random words with the skewed frequencies of prose, the same on every run."""
    generator = random.Random(1)
    words = ["".join(generator.choices("etaoinshrdlucmfw", k=generator.randint(2, 10))) for _ in range(20_000)]
    weights = [1 / rank for rank in range(1, len(words) + 1)]
    return " ".join(generator.choices(words, weights, k=TEXT_SIZE // 5))[:TEXT_SIZE]
