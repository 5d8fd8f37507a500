"""Finds Rust's ordinary standard library for the musl target, or builds it from its source."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from . import cache
from .commands import Failure, output_of, say
from .installation import Rust
from .tools import TARGET

LIBRARIES = f"lib/rustlib/{TARGET}/lib"
_SOURCE = "lib/rustlib/src/rust/library"


def sysroot(rust: Rust, *, offline: bool) -> Path:
    """A directory with the rlibs in LIBRARIES. Each of their Rust objects holds its bitcode too."""
    if any((rust.sysroot / LIBRARIES).glob("libstd-*.rlib")):
        return rust.sysroot
    return cache.directory("plain", cache.digest(rust.version), lambda result: _build(rust, result, offline))


def _find_source(rust: Rust, work: Path, offline: bool) -> Path:
    if (rust.sysroot / _SOURCE / "sysroot").is_dir():
        return (rust.sysroot / _SOURCE).resolve()
    release = rust.field("release")
    problem = f"Rust {release} has no standard library for {TARGET}, and no source to build one from"
    advice = f"run `rustup target add {TARGET}`, or for Debian's Rust `apt-get install rust-web-src`"
    if offline or "-" in release or not shutil.which("micromamba"):
        raise Failure(f"{problem}; {advice}")
    say(f"fetching rust-src {release} from conda-forge")
    try:
        create = ("create", "--yes", "--quiet", "--no-deps", "--override-channels", "--channel", "conda-forge")
        output_of("micromamba", *create, "--prefix", work / "conda", f"rust-src=={release}")
    except Failure as failure:
        raise Failure(f"{problem}; {advice}\n{failure}") from None
    return work / "conda" / _SOURCE


def _environment(rust: Rust, source: Path) -> dict[str, str]:
    """The user's flags and profiles are for the user's crates. These follow Rust's own releases."""
    unwanted = ("CARGO_PROFILE_", "CARGO_UNSTABLE_", "CARGO_BUILD_BUILD_DIR", "CARGO_INCREMENTAL", "RUSTC_")
    flags = [
        "-Zforce-unstable-if-unmarked",
        "-Cembed-bitcode=yes",
        f"--remap-path-prefix={source}=/rustc/{rust.field('commit-hash')}/library",
    ]
    return {
        **{name: value for name, value in os.environ.items() if not name.startswith(unwanted)},
        "RUSTC": rust.rustc,
        # The standard library uses unstable features, even in a stable release.
        "RUSTC_BOOTSTRAP": "1",
        "CARGO_ENCODED_RUSTFLAGS": "\x1f".join(flags),
        "CARGO_PROFILE_RELEASE_CODEGEN_UNITS": "1",
        "CARGO_PROFILE_RELEASE_DEBUG": "line-tables-only",
        "CARGO_PROFILE_RELEASE_LTO": "false",
        "CARGO_PROFILE_RELEASE_OPT_LEVEL": "3",
        "CARGO_PROFILE_RELEASE_PANIC": "unwind",
        # Keeps its own libc, hashbrown and so on apart from the same crates in a program.
        "__CARGO_DEFAULT_LIB_METADATA": "occlum",
    }


def _build(rust: Rust, result: Path, offline: bool) -> None:
    # Outside the user's project, whose .cargo/config.toml must not apply.
    with tempfile.TemporaryDirectory(prefix="occlum-cargo-") as name:
        work = Path(name)
        source = _find_source(rust, work, offline)
        say(f"building the standard library of Rust {rust.field('release')} for {TARGET}; this is done once")
        command = [rust.cargo, "build", "--release", "--locked", "--features=backtrace", f"--target={TARGET}"]
        command += [f"--manifest-path={source}/sysroot/Cargo.toml", f"--target-dir={work}/target"]
        command += ["--message-format=json", *(["--offline"] if offline else [])]
        done = subprocess.run(command, cwd=work, env=_environment(rust, source), stdout=subprocess.PIPE, text=True)
        messages = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
        if done.returncode != 0:
            diagnostics = [entry["message"] for entry in messages if entry["reason"] == "compiler-message"]
            errors = "".join(entry["rendered"] for entry in diagnostics if entry["level"] == "error")
            raise Failure(
                f"the standard library did not build; `rustup target add {TARGET}` gets one\n{errors}".strip()
            )

        (result / LIBRARIES).mkdir(parents=True)
        for entry in messages:
            for file in map(Path, entry.get("filenames", [])):
                if file.suffix == ".rlib" and file.is_relative_to(work / "target" / TARGET):
                    shutil.copy(file, result / LIBRARIES)
