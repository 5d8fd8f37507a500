"""The systems under test. Each has the same programs and data, and keeps its files on the same disk."""

import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from support import OCCLUM, Instance, Result, run

from bench.images import Image
from bench.rows import Row

TIMEOUT = 300


class System(ABC):
    def __init__(self, work: Path, store: Path, environment: Mapping[str, str]) -> None:
        # Where commands start, and the host directory in which their files end up.
        self.work = work
        self._store = store
        self.environment = environment

    @abstractmethod
    def command_line(self, command: Sequence[str]) -> list[str]:
        """How the host starts a row's command."""

    def run(self, command_line: Sequence[str]) -> Result:
        variables = [f"{name}={value}" for name, value in self.environment.items()]
        # The shell keeps `env` from reading a path that has "=" in it as a variable.
        start = ["env", "-i", *variables, "/bin/sh", "-c", 'exec "$@"', "sh"]
        return run(*start, *command_line, cwd=self.work, timeout=TIMEOUT).check()

    def remove_files(self) -> None:
        shutil.rmtree(self._store, ignore_errors=True)
        self._store.mkdir(parents=True)

    def drop_host_cache(self) -> None:
        for path in self._store.iterdir():
            with path.open("rb") as file:
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


class Linux(System):
    def __init__(self, root: Path) -> None:
        # As few variables as a SIP has, since each spawn copies them.
        environment = {"HOME": str(root / "root"), "PATH": f"{root}/bin:{root}/usr/bin"}
        super().__init__(root / "root", root / "root", environment)
        self.root = root

    def command_line(self, command: Sequence[str]) -> list[str]:
        return _expand(command, str(self.root))


class GVisor(Linux):
    """Linux's programs and directories, in a sandbox with no network."""

    def __init__(self, root: Path, runsc: str) -> None:
        super().__init__(root)
        self._runsc = [runsc, f"--root={root / 'runsc'}", "--network=none", "--ignore-cgroups"]
        if os.geteuid() != 0:
            self._runsc.append("--rootless")

    def command_line(self, command: Sequence[str]) -> list[str]:
        return [*self._runsc, "do", "--force-overlay=false", f"--cwd={self.work}", *super().command_line(command)]


class LibOS(System):
    def __init__(self, directory: Path) -> None:
        settings = {name: value for name, value in os.environ.items() if name.startswith("OCCLUM")}
        super().__init__(directory, directory / "run", settings)
        self.instance = Instance(directory)

    def command_line(self, command: Sequence[str], *, stats: bool = False) -> list[str]:
        return [str(OCCLUM), "run", *(["--stats"] if stats else []), *_expand(command, "")]


class Twin(LibOS):
    """The same instance, with a volume of its own so that both can run at once."""

    def __init__(self, directory: Path, **variables: str) -> None:
        super().__init__(directory)
        self._store = directory.with_name("twin")
        self.environment = {**self.environment, **variables, "OCCLUM_STATE_DIR": str(self._store)}


@dataclass(frozen=True)
class Systems:
    linux: Linux
    libos: LibOS
    gvisor: GVisor | None

    @classmethod
    def prepare(cls, image: Image, directory: Path, runsc: str | None) -> "Systems":
        """An instance from an earlier run is brought up to date, so only programs that changed are verified again."""
        root = directory / image.name / "linux"
        linux, libos = Linux(root), LibOS(directory / image.name / "libos")
        if not libos.instance.settings.exists():
            shutil.rmtree(libos.work, ignore_errors=True)
            libos.work.parent.mkdir(parents=True, exist_ok=True)
            Instance.new(libos.work)
        if image.runs_on_linux:
            image.populate(root, native=True)
        image.populate(libos.instance.image, native=False)
        systems = cls(linux, libos, GVisor(root, runsc) if runsc else None)
        systems.remove_files()
        libos.instance.build()
        # Or else the copies would be written back during the first samples.
        os.sync()
        return systems

    def reference(self, row: Row) -> System:
        """What the row compares the LibOS with."""
        if row.is_against_unconfined:
            return Twin(self.libos.work, OCCLUM_CONFINE="off")
        return Twin(self.libos.work) if row.is_against_unshielded else self.linux

    def remove_files(self) -> None:
        Twin(self.libos.work).remove_files()
        self.linux.remove_files()
        self.libos.remove_files()


def why_gvisor_cannot_run(runsc: str | None, directory: Path) -> str:
    """Empty if it can."""
    if not runsc:
        return "runsc is not installed (apt-get install runsc)"
    gvisor = GVisor(directory / "probe", runsc)
    gvisor.remove_files()
    (gvisor.root / "bin").mkdir(exist_ok=True)
    shutil.copy("/bin/true", gvisor.root / "bin")
    try:
        gvisor.run(gvisor.command_line(["bin/true"]))
    except AssertionError as failure:
        reason = str(failure).strip().splitlines()[-1]
        return f"runsc does not start here ({reason}); it needs namespaces, which a chroot and most containers deny"
    finally:
        shutil.rmtree(gvisor.root)
    return ""


def _expand(command: Sequence[str], root: str) -> list[str]:
    return [f"{root}/{command[0]}", *(argument.replace("{root}", root) for argument in command[1:])]
