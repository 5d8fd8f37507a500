"""The rustc that Cargo sees. It runs the real one, and gives guards to the libraries which that leaves."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from . import archives, jobs
from .codegen import PLAN_VARIABLE
from .commands import become, output_of, status_of
from .options import Options
from .tools import Session


def main(arguments: list[str]) -> int:
    session = Session.inherited()
    if arguments == ["-vV"]:
        # Cargo builds anew when this text changes. Programs that parse it make no use of this line.
        print(re.sub(r"(?m)^binary: .*", rf"\g<0> (occlum {session.stamp})", output_of(session.rustc, "-vV")), end="")
        return 0
    options = Options(arguments)
    if options.is_for_host:
        become(session.rustc, arguments)

    plan = options.plan(session)
    jobs.share_jobserver()
    environment = {**os.environ, PLAN_VARIABLE: plan.encode()}
    if status := status_of(session.rustc, *arguments, *options.additions(session), env=environment):
        return status

    for crate_type, archive in _archives(options):
        if crate_type == "staticlib":
            archives.add_guards(archive, plan)
        # Cargo asks for bitcode alone when only an LTO will read it.
        elif not options.is_on("linker-plugin-lto"):
            keep_bitcode = options.is_on("embed-bitcode", "yes")
            archives.add_guards(archive, plan._replace(optimised=False, keep_bitcode=keep_bitcode))
    return 0


def _archives(options: Options) -> Iterator[tuple[str, Path]]:
    """The libraries that rustc has just written, by the names that it gives them for Cargo."""
    if options.values("--print") or "link" not in (options.items("--emit") or {"link"}):
        return
    name = "".join(options.values("--crate-name")) + options.codegen("extra-filename")
    for directory in options.values("--out-dir"):
        for crate_type, suffix in (("lib", "rlib"), ("rlib", "rlib"), ("staticlib", "a")):
            archive = Path(directory, f"lib{name}.{suffix}")
            if crate_type in options.items("--crate-type") and archive.exists():
                yield crate_type, archive
