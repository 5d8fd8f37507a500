"""Where the toolchain is, and what occlum-cargo tells the wrappers that Cargo starts."""

import functools
import json
import os
import shutil
from pathlib import Path
from typing import NamedTuple

from .commands import Failure, output_of

TARGET = "x86_64-unknown-linux-musl"
ROOT = Path(__file__).resolve().parents[3]
OCCLUM_GCC = ROOT / "bin/occlum-gcc"
WRAPPERS = ROOT / "libexec/rust"
SESSION_VARIABLE = "OCCLUM_CARGO_SESSION"


class Session(NamedTuple):
    """One run of occlum-cargo."""

    rustc: str
    rustdoc: str
    # Holds the standard library with guards.
    sysroot: str
    # Changes whenever what has been built must be built again.
    stamp: str
    llvm_major: int

    def encode(self) -> str:
        return json.dumps(self)

    @classmethod
    def inherited(cls) -> "Session":
        if SESSION_VARIABLE not in os.environ:
            raise Failure("this program is a part of occlum-cargo; run that instead")
        return cls(*json.loads(os.environ[SESSION_VARIABLE]))


@functools.cache
def llvm_major() -> int:
    if SESSION_VARIABLE in os.environ:
        return Session.inherited().llvm_major
    return int(output_of(OCCLUM_GCC, "-dumpversion").split(".")[0])


@functools.cache
def llvm_tool(name: str) -> str:
    path = shutil.which(f"{name}-{llvm_major()}")
    if not path:
        raise Failure(f"{name}-{llvm_major()} is not on PATH; install llvm-{llvm_major()} and lld-{llvm_major()}")
    return path
