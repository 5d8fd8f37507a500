"""Builds the hostile programs. Their C goes through the toolchain, and their assembly through a plain assembler."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import OCCLUM_GCC, compile_c, run

from verifier import binaries

HERE = Path(__file__).parent
HARNESS = HERE / "harness"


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
