"""Debian's programs, for rows that run them in translation. They are unpacked under build/, and not installed."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from support import ROOT, Instance, debian, run

from bench.images import WORKLOADS, Image, Part

LIBRARIES = "usr/lib/x86_64-linux-gnu"


def unpacked(package: str) -> Path:
    """The package's files and its dependencies', without the C library, which must be this machine's."""
    tree = ROOT / "build/bench-packages" / package
    if not tree.exists():
        draft = tree.with_suffix(".new")
        shutil.rmtree(draft, ignore_errors=True)
        (draft / "usr/lib").mkdir(parents=True)
        (draft / "lib").symlink_to("usr/lib")
        debian.unpack([package], draft, without=["libc6"])
        draft.rename(tree)
    return tree


@dataclass(frozen=True, kw_only=True)
class DebianImage(Image):
    """Whole packages, which are added once and then kept. On Linux they use this machine's C library."""

    packages: tuple[str, ...]

    def populate(self, root: Path, *, native: bool) -> None:
        added = root.with_name(f"{root.name}.packages")
        if not added.exists() or added.read_text().split() != list(self.packages):
            if native:
                (root / "usr/lib").mkdir(parents=True, exist_ok=True)
                if not (root / "lib").is_symlink():
                    (root / "lib").symlink_to("usr/lib")
                debian.unpack(self.packages, root, without=["libc6"])
            else:
                Instance(root.parent).occlum("add-package", *self.packages, timeout=debian.TIMEOUT).check()
            added.write_text("\n".join(self.packages))
        shutil.rmtree(root / "shields", ignore_errors=True)
        for part in self.parts:
            part(root, native)


def on_linux(package: str, path: str) -> list[str]:
    """The start of a command line."""
    return ["env", f"LD_LIBRARY_PATH={unpacked(package) / LIBRARIES}", str(unpacked(package) / path)]


def _add_libraries(program: Path, tree: Path, root: Path, native: bool) -> None:
    (root / LIBRARIES).mkdir(parents=True, exist_ok=True)
    listed = run("ldd", program, env={"LD_LIBRARY_PATH": str(tree / LIBRARIES)}).check().stdout
    for library in map(Path, re.findall(r"=> (/.*) \(0x", listed)):
        if library.is_relative_to(tree) or not native:
            shutil.copy(library, root / LIBRARIES)
    if not native:
        Instance(root.parent).add_libraries_of("/bin/true")


def packaged(package: str, path: str) -> Part:
    """bin/NAME, with its libraries."""

    def add(root: Path, native: bool) -> None:
        shutil.copy(unpacked(package) / path, root / "bin")
        _add_libraries(unpacked(package) / path, unpacked(package), root, native)

    return add


def linked_with(source: str, package: str, library: str) -> Part:
    """bin/NAME, an ordinary Linux program from a C file among the workloads, with a package's library."""

    def add(root: Path, native: bool) -> None:
        tree, program = unpacked(package), root / "bin" / source
        search = f"-Wl,-rpath,$ORIGIN/../{LIBRARIES}"
        run("gcc", "-O2", WORKLOADS / f"{source}.c", tree / LIBRARIES / library, search, "-o", program).check()
        _add_libraries(program, tree, root, native)

    return add
