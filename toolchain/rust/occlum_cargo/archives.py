"""Gives guards to the Rust code in an rlib or a static library, and leaves its metadata and C objects alone."""

import mmap
import tempfile
from collections.abc import Iterator
from pathlib import Path

from . import codegen, objects
from .commands import output_of
from .tools import llvm_tool

_MAGIC_SIZE = 8
_HEADER_SIZE = 60


def _members(contents: mmap.mmap) -> Iterator[tuple[str, int, int]]:
    """Yields each member's name, start and end. Every link looks into every rlib, which is too often to run `ar`."""
    long_names = b""
    header = _MAGIC_SIZE
    while header + _HEADER_SIZE <= len(contents):
        name = contents[header : header + 16].rstrip()
        start = header + _HEADER_SIZE
        end = start + int(contents[header + 48 : header + 58])
        header = end + end % 2
        if name == b"//":
            long_names = contents[start:end]
        elif name[:1] != b"/":
            yield name.removesuffix(b"/").decode(), start, end
        elif name[1:].isdigit():
            offset = int(name[1:])
            yield long_names[offset : long_names.index(b"/\n", offset)].decode(), start, end


def _map(archive: Path) -> mmap.mmap:
    with archive.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _unguarded(contents: mmap.mmap) -> Iterator[tuple[str, int, int]]:
    for name, start, end in _members(contents):
        if objects.is_rust(name) and not objects.has_guards(contents, start, end):
            yield name, start, end


def _extract_unguarded(archive: Path, work: Path) -> list[Path]:
    files = []
    with _map(archive) as contents:
        for name, start, end in _unguarded(contents):
            files.append(work / name)
            files[-1].write_bytes(contents[start:end])
    return files


def lacks_guards(archive: Path) -> bool:
    with _map(archive) as contents:
        return any(_unguarded(contents))


def add_guards(archive: Path, plan: codegen.Plan) -> None:
    """Replaces the archive in one step."""
    archive = archive.absolute()
    with tempfile.TemporaryDirectory(dir=archive.parent) as name:
        work = Path(name)
        if files := _extract_unguarded(archive, work):
            codegen.add_guards(files, plan)
            output_of(llvm_tool("llvm-ar"), "rs", archive, *(file.name for file in files), cwd=work)


def merge_rust_objects(archive: Path) -> None:
    """Leaves one module of bitcode in place of all objects, C's included."""
    with tempfile.TemporaryDirectory(dir=archive.parent) as name:
        work = Path(name)
        files = _extract_unguarded(archive, work)
        modules = sorted({codegen.extract_bitcode(file, work) for file in files})
        output_of(llvm_tool("llvm-link"), *modules, "-o", files[0], cwd=work)
        with _map(archive) as contents:
            names = [member for member, _, _ in _members(contents) if member.endswith(".o")]
        output_of(llvm_tool("llvm-ar"), "d", archive, *names)
        output_of(llvm_tool("llvm-ar"), "r", archive, files[0])
