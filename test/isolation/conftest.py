"""Builds the hostile programs. Their C goes through the toolchain, and their assembly through a plain assembler."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import OCCLUM_GCC, compile_c, run

from verifier import binaries

HERE = Path(__file__).parent
HARNESS = HERE / "harness"
# The programs in programs/ that need no window, and run with MPX guards too.
FOR_BOTH_KINDS = ["bad_arguments", "fuzz_syscalls"]


def assemble(source, directory, guards):
    includes = ["-I", binaries.HERE, "-I", HARNESS]
    # LLVM no longer knows MPX's instructions.
    assembler = ["as", "--defsym", "MPX_GUARDS=1"] if guards == "mpx" else ["clang-22", "-c"]
    output = directory / f"{source.name}.o"
    run(*assembler, *includes, source, "-o", output).check()
    return output


def build(guards, sources, assembly, directory):
    """Each of `sources`, linked with the harness, by name."""
    flags = ["-O2", "-I", HARNESS, *(["-DMPX_GUARDS"] if guards == "mpx" else [])]
    harness = [HARNESS / "harness.c", HARNESS / f"{guards}.c"]
    run(OCCLUM_GCC, f"--guards={guards}", *flags, "-c", *harness, cwd=directory).check()
    for name in [guards, "registers", *assembly]:
        assemble(HARNESS / f"{name}.s", directory, guards)
    flags += ["-Wl,-e,capture_start", *sorted(directory.glob("*.o"))]
    with ThreadPoolExecutor(max_workers=2) as pool:
        built = pool.map(lambda source: compile_c(source, directory / source.stem, flags, guards=guards), sources)
        return {program.name: program for program in built}


@pytest.fixture(scope="session")
def hostile_programs(tmp_path_factory):
    return build("window", HERE.glob("programs/*.c"), ["loops"], tmp_path_factory.mktemp("hostile"))


@pytest.fixture(scope="session")
def hostile_mpx_programs(tmp_path_factory):
    sources = [*HERE.glob("mpx/*.c"), *(HERE / "programs" / f"{name}.c" for name in FOR_BOTH_KINDS)]
    return build("mpx", sources, [], tmp_path_factory.mktemp("hostile-mpx"))


@pytest.fixture
def build_overflows(tmp_path):
    """build_overflows(guards) builds overflows/ with these guards, or with none for "native"."""

    def build_with(guards):
        flags = ["-O2", assemble(HERE / "overflows/gadgets.s", tmp_path, guards)]
        if guards == "mpx":
            flags += ["-DMPX_GUARDS", assemble(HARNESS / "mpx.s", tmp_path, guards)]
        source = HERE / "overflows/overflows.c"
        return compile_c(source, tmp_path / "overflows", flags, native=guards == "native", guards=guards)

    return build_with
