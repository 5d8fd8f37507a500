"""occlum-cargo itself: it prepares the standard library and the environment, and becomes Cargo."""

import itertools
import os
import shutil
import sys

from . import cache, guarded_std, installation
from .commands import Failure, become
from .tools import OCCLUM_GCC, ROOT, SESSION_VARIABLE, TARGET, WRAPPERS, Session, llvm_major, llvm_tool

_HELP = f"""\
usage: occlum-cargo [+toolchain] COMMAND [cargo options]

Runs Cargo so that it builds programs with guards, which run inside an Occlum enclave.

  occlum-cargo build --release                           into target/{TARGET}/release
  occlum-cargo test                                      runs the tests on Linux, as `run` does a program
  occlum-cargo install --root image --no-track ripgrep   into an instance's image/bin

Commands and options are Cargo's: see 'cargo --help'. The first build also builds the standard library, which is kept in
~/.cache/occlum, or in $OCCLUM_CACHE.
"""
_COMPILE_NOTHING = {
    *("add", "clean", "fetch", "fmt", "generate-lockfile", "help", "info", "init", "locate-project", "login", "logout"),
    *(
        "metadata",
        "new",
        "owner",
        "pkgid",
        "remove",
        "rm",
        "search",
        "uninstall",
        "update",
        "vendor",
        "version",
        "yank",
    ),
}
_TAKE_A_VALUE = ("--color", "--config", "--explain", "-C", "-Z")


def main(arguments: list[str]) -> int:
    if not arguments or arguments[0] in ("-h", "--help"):
        print(_HELP, end="", file=sys.stdout if arguments else sys.stderr)
        return 0 if arguments else 2
    if arguments[0].startswith("+"):
        if not shutil.which("rustup"):
            raise Failure(f"'{arguments[0]}' needs rustup, which is not on PATH; build without it")
        os.environ["RUSTUP_TOOLCHAIN"] = arguments.pop(0)[1:]
    cargo = installation.find_program("cargo")

    own = list(itertools.takewhile(lambda argument: argument != "--", arguments))
    command = _command(own)
    if not command or command in _COMPILE_NOTHING or "-h" in own or "--help" in own:
        become(cargo, arguments)
    for target in _values(own, "--target"):
        if target != TARGET:
            raise Failure(f"the target is always {TARGET}, not '{target}'; build without --target")
    if command == "install" and not (_values(own, "--root") or os.environ.get("CARGO_INSTALL_ROOT") or "--list" in own):
        raise Failure("`install` would replace your own programs for Linux; name a place, as in `--root image`")

    rust = installation.find()
    sysroot = guarded_std.sysroot(rust, offline="--offline" in own or "--frozen" in own)
    session = Session(rust.rustc, rust.rustdoc, str(sysroot), _stamp(sysroot.name), llvm_major())
    environment = {**os.environ, **_environment(session)}
    if command == "clippy":
        # Clippy is a rustc of its own.
        environment["SYSROOT"] = session.sysroot
    become(cargo, arguments, environment)


def _command(arguments: list[str]) -> str | None:
    for before, argument in itertools.pairwise(["", *arguments]):
        if not argument.startswith("-") and before not in _TAKE_A_VALUE:
            return argument
    return None


def _values(arguments: list[str], option: str) -> list[str]:
    separate = [value for before, value in itertools.pairwise(arguments) if before == option]
    return separate + [argument.partition("=")[2] for argument in arguments if argument.startswith(f"{option}=")]


def _stamp(sysroot_key: str) -> str:
    """Cargo does not know that a program also depends on our linker and libraries."""
    files = [ROOT / "libexec/ld", *sorted((ROOT / "sysroot/window/usr/lib").glob("*.a"))]
    return cache.digest(sysroot_key, *(f"{file} {file.stat().st_mtime_ns}" for file in files))


def _environment(session: Session) -> dict[str, str]:
    # The cc crate reads a target's variables under either name.
    c_tools = {"CC": str(OCCLUM_GCC), "CXX": str(ROOT / "bin/occlum-g++"), "AR": llvm_tool("llvm-ar")}
    return {
        SESSION_VARIABLE: session.encode(),
        "CARGO_BUILD_TARGET": TARGET,
        "RUSTC": str(WRAPPERS / "rustc"),
        "RUSTDOC": str(WRAPPERS / "rustdoc"),
        # Cargo would take the wrapper's answers to be as old as its file.
        "CARGO_CACHE_RUSTC_INFO": "0",
        **{f"{name}_{target}": path for name, path in c_tools.items() for target in (TARGET, TARGET.replace("-", "_"))},
    }
