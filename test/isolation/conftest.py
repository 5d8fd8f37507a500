import pytest
from isolation.building import HARNESS, HERE, assemble, build
from support import compile_c

# The programs in programs/ that need no window, and run with MPX guards too.
FOR_BOTH_KINDS = ["bad_arguments", "fuzz_syscalls"]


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
