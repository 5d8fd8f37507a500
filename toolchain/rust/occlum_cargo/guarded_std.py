"""Makes the sysroot that rustc builds against: the standard library, compiled again with guards."""

import shutil
from pathlib import Path

from . import archives, cache, jobs, plain_std
from .codegen import Plan
from .commands import say
from .installation import Rust
from .tools import ROOT

# All that decides what code comes from some bitcode.
_CODE_GENERATOR = ("bin/occlum-gcc", "lib/*.so", "libexec/as", "lib/rust/occlum_cargo/codegen.py")
_PLAN = Plan(opt_level="3", keep_bitcode=True)


def sysroot(rust: Rust, *, offline: bool) -> Path:
    plain = plain_std.sysroot(rust, offline=offline) / plain_std.LIBRARIES
    generator = (file.read_bytes() for pattern in _CODE_GENERATOR for file in sorted(ROOT.glob(pattern)))
    key = cache.digest(rust.version, str(rust.sysroot), *sorted(path.name for path in plain.iterdir()), *generator)
    return cache.directory("guarded", key, lambda result: _build(rust, plain, result))


def _build(rust: Rust, plain: Path, result: Path) -> None:
    say(f"adding guards to the standard library of Rust {rust.field('release')}; this is done once")
    libraries = result / plain_std.LIBRARIES
    libraries.mkdir(parents=True)
    for file in (*plain.glob("*.rlib"), *plain.glob("*.rmeta")):
        # That one is all C.
        if not file.name.startswith("libprofiler_builtins-"):
            shutil.copyfile(file, libraries / file.name)
    # Clippy takes one sysroot for both the host and the target.
    host = f"lib/rustlib/{rust.field('host')}"
    if not (result / host).exists():
        (result / host).symlink_to(rust.sysroot / host)

    rlibs = sorted(libraries.glob("*.rlib"))

    def add_guards(rlib: Path) -> None:
        say(f"  {rlibs.index(rlib) + 1}/{len(rlibs)} {rlib.stem.removeprefix('lib').partition('-')[0]}")
        # Its hundreds of tiny objects would take as long as all the rest. Those from C are in libgcc.a, with guards.
        if rlib.name.startswith("libcompiler_builtins-"):
            archives.merge_rust_objects(rlib)
        archives.add_guards(rlib, _PLAN)

    jobs.for_each(rlibs, add_guards)
