"""What occlum-gcc asks of the generator. COMPILER and its flags are those with which to read the header.

shield HEADER COMPILER...          prints the shield's stubs
caller HEADER COMPILER...          prints the header with the `_try` twins, a NUL, and the caller's stubs
emit DIRECTORY HEADER COMPILER...  writes the caller's stubs, with all that another compiler needs for them
"""

import os
import sys
import tempfile
from pathlib import Path

from occlum_shield import caller, server, source
from occlum_shield.clang import Clang, Failure
from occlum_shield.header import read_interface
from occlum_shield.interface import Interface

_INCLUDE = Path(__file__).parents[1] / "include"
_CALLERS_HEADERS = ("shield.h", "shield_client.h", "shield_gate.h", "shield_wire.h")


def main(arguments: list[str]) -> None:
    try:
        sys.stdout.buffer.write(_do(arguments))
    except Failure as failure:
        sys.exit(str(failure))
    except OSError as failure:
        sys.exit(f"occlum-gcc: error: {failure.filename}: {failure.strerror}")


def _do(arguments: list[str]) -> bytes:
    match arguments:
        case ["shield", header, *compiler]:
            return _text(server.stubs(_read(header, compiler), os.path.realpath(header)))
        case ["caller", header, *compiler]:
            interface = _read(header, compiler)
            with_twins = Path(header).read_bytes() + _text(["", "", *caller.twins(interface)])
            return with_twins + b"\0" + _text(caller.stubs(interface, os.path.realpath(header)))
        case ["emit", directory, header, *compiler]:
            _emit(_read(header, compiler), Path(header), Path(directory))
            return b""
    raise Failure(__doc__)


def _read(header: str, compiler: list[str]) -> Interface:
    with open(header, "rb"):
        return read_interface(Clang(compiler, f"./{header}" if header.startswith("-") else header))


def _emit(interface: Interface, header: Path, directory: Path) -> None:
    (directory / "occlum").mkdir(parents=True, exist_ok=True)
    for name in _CALLERS_HEADERS:
        _replace(directory / "occlum" / name, (_INCLUDE / "occlum" / name).read_bytes())
    path = os.path.relpath(header.resolve(), directory.resolve())
    declarations = [source.NOTICE, "#pragma once", source.include(path), *caller.twins(interface)]
    _replace(directory / f"{interface.name}_stubs.h", _text(declarations))
    _replace(directory / f"{interface.name}_stubs.c", _text(caller.stubs(interface, path)))


def _replace(path: Path, contents: bytes) -> None:
    """In one step, since a parallel build may be reading the headers that another shield's stubs came with."""
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        fresh = Path(scratch, path.name)
        fresh.write_bytes(contents)
        fresh.replace(path)


def _text(lines: list[str]) -> bytes:
    return os.fsencode("\n".join(lines) + "\n")
