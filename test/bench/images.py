"""The files that a row needs. Each system gets the same ones, with its own variant of the programs."""

import functools
import random
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from support import ROOT, Instance, compile_c, run, third_party

WORKLOADS = Path(__file__).parent / "workloads"
MIB = 1 << 20

# Adds files under a root. The second argument says whether programs are to be native.
Part = Callable[[Path, bool], None]


@dataclass(frozen=True)
class Image:
    name: str
    parts: tuple[Part, ...]
    runs_on_linux: bool = True

    def populate(self, root: Path, *, native: bool) -> None:
        """Replaces the programs and data under `root`."""
        for name in ("bin", "data", "usr"):
            shutil.rmtree(root / name, ignore_errors=True)
            (root / name).mkdir(parents=True)
        shutil.rmtree(root / "shields", ignore_errors=True)
        for part in self.parts:
            part(root, native)


def compiled(source: str, name: str = "", *flags: str) -> Part:
    """bin/NAME, from a C file among the workloads."""

    def add(root: Path, native: bool) -> None:
        output = root / "bin" / (name or source)
        compile_c(WORKLOADS / f"{source}.c", output, ["-O2", "-std=gnu23", *flags], native=native)

    return add


@dataclass(frozen=True)
class ThirdParty:
    """What a recipe in demos/recipes builds: bin/NAME, or a directory of files."""

    name: str

    def __call__(self, root: Path, native: bool) -> None:
        built = third_party(self.name, native=native)
        if built.is_dir():
            shutil.copytree(built, root, symlinks=True, dirs_exist_ok=True)
        else:
            shutil.copy(built, root / "bin")


def installed(path: str) -> Part:
    """bin/NAME, a copy of one of this machine's own programs. The LibOS gets the libraries that it finds on Linux."""

    def add(root: Path, native: bool) -> None:
        shutil.copy(path, root / "bin")
        if not native:
            Instance(root.parent).add_libraries_of(path)

    return add


def _busybox_links(root: Path, native: bool) -> None:
    for link in (third_party("busybox-tree", native=native) / "busybox.links").read_text().split():
        (root / "bin" / Path(link).name).symlink_to("busybox")


def _fish_directory(root: Path, _native: bool) -> None:
    # Without this directory beside its own, the native fish would look for its functions in the host's /usr/share.
    (root / "usr/etc/fish").mkdir(parents=True)


# With a link in bin/ for each of its commands.
BUSYBOX = (ThirdParty("busybox"), _busybox_links)
FISH = (ThirdParty("fish"), _fish_directory)


def c_files(root: Path, _native: bool) -> None:
    """The GCC demo's sources, in data/."""
    run(ROOT / "demos/gcc/make-sources", root / "data", timeout=600).check()


def preprocessed(root: Path, _native: bool) -> None:
    """data/medium.i, which needs no headers."""
    run("gcc", "-E", "-P", "-w", "medium.c", "-o", "medium.i", cwd=root / "data").check()


def data(source: Path | str) -> Part:
    """A copy in data/ of a file, which is among the workloads unless its path is absolute."""

    def add(root: Path, _native: bool) -> None:
        shutil.copyfile(WORKLOADS / source, root / "data" / Path(source).name)

    return add


def text(mib: int) -> Part:
    """data/text, the same on every run."""

    def add(root: Path, _native: bool) -> None:
        (root / "data/text").write_text(_made_up_text(mib))

    return add


@functools.cache
def _made_up_text(mib: int) -> str:
    """Lines of random words, with the skewed frequencies of prose."""
    generator = random.Random(1)
    words = ["".join(generator.choices("etaoinshrdlucmfw", k=generator.randint(2, 10))) for _ in range(20_000)]
    weights = [1 / rank for rank in range(1, len(words) + 1)]
    chosen = generator.choices(words, weights, k=mib * MIB // 5)
    lines = (" ".join(chosen[start : start + 8]) for start in range(0, len(chosen), 8))
    return "\n".join(lines)[: mib * MIB - 1] + "\n"
