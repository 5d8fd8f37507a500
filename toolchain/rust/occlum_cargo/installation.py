"""The user's own Rust."""

import os
import shutil
from pathlib import Path
from typing import NamedTuple

from .commands import Failure, output_of
from .tools import SESSION_VARIABLE, Session, llvm_major


class Rust(NamedTuple):
    rustc: str
    rustdoc: str
    cargo: str
    sysroot: Path
    # All that `rustc -vV` prints.
    version: str

    def field(self, name: str) -> str:
        return self.version.partition(f"\n{name}: ")[2].partition("\n")[0]


def find_program(name: str) -> str:
    path = shutil.which(name)
    if not path:
        raise Failure(f"{name} is not on PATH; install Rust with rustup, or Debian's rustc-web and cargo-web")
    return os.path.abspath(path)


def find() -> Rust:
    """The Rust that `cargo` would use here. Its programs are named past rustup, whose choice varies by directory."""
    if SESSION_VARIABLE in os.environ:
        # A build script or a test has started us, and RUSTC names our own wrapper.
        outer = Session.inherited()
        os.environ.update(RUSTC=outer.rustc, RUSTDOC=outer.rustdoc)
    rustc = find_program(os.environ.get("RUSTC") or "rustc")
    version = output_of(rustc, "-vV")
    _check_llvm(Rust(rustc, "", "", Path(), version))
    sysroot = Path(output_of(rustc, "--print=sysroot").rstrip("\n"))

    def program(name: str) -> str:
        own = sysroot / "bin" / name
        return str(own) if own.exists() else name

    return Rust(
        rustc=rustc if os.environ.get("RUSTC") else program("rustc"),
        rustdoc=os.environ.get("RUSTDOC") or program("rustdoc"),
        cargo=program("cargo"),
        sysroot=sysroot,
        version=version,
    )


def _check_llvm(rust: Rust) -> None:
    """LLVM reads the bitcode of its own major version and of older ones."""
    theirs = rust.field("LLVM version")
    major = theirs.partition(".")[0]
    if not major.isdigit():
        raise Failure(f"{rust.rustc} -vV names no LLVM version; use a rustc that is built with LLVM")
    if int(major) > llvm_major():
        raise Failure(
            f"rustc {rust.field('release')} has LLVM {theirs}, whose bitcode the toolchain's LLVM {llvm_major()} "
            "cannot read; use an older Rust, as in `occlum-cargo +1.95.0 build`"
        )
