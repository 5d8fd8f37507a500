"""Turns the objects that rustc makes, which are bitcode or hold some, into objects with guards."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from . import objects
from .commands import Failure, output_of
from .jobs import for_each
from .tools import OCCLUM_GCC, llvm_tool

PLAN_VARIABLE = "OCCLUM_CARGO_PLAN"
# As rustc sets up its own code generator.
_FLAGS = ["-fPIC", "-ffunction-sections", "-fdata-sections"]
_FLAGS += ["-mllvm", "-trap-unreachable", "-mllvm", "-no-trap-after-noreturn"]


class Plan(NamedTuple):
    """How to compile one crate's objects."""

    opt_level: str
    # The modules may inline from each other, which rustc calls thin local LTO.
    imports: bool = False
    # rustc has run all of the optimiser, and not only the half that comes before a link.
    optimised: bool = False
    # Each object keeps its bitcode, for a later LTO.
    keep_bitcode: bool = False
    # The directory with the objects of this crate's last build, if it is incremental.
    cache: str | None = None

    def encode(self) -> str:
        return json.dumps(self)

    @classmethod
    def inherited(cls) -> "Plan":
        return cls(*json.loads(os.environ[PLAN_VARIABLE]))


def add_guards(files: Sequence[Path], plan: Plan) -> None:
    """Replaces each of one crate's objects. They must be our own copies: rustc links its own to its cache."""
    if not files:
        return
    with tempfile.TemporaryDirectory(dir=files[0].parent) as name:
        work = Path(name)
        modules = {path: extract_bitcode(path, work) for path in files}
        distinct = sorted(set(modules.values()))
        # Embedded bitcode need not have the summary that an index is made from.
        indexed = plan.imports and len(distinct) > 1 and all(objects.is_bitcode(path.read_bytes()) for path in files)
        if indexed:
            output_of(llvm_tool("ld.lld"), "-r", "--thinlto-index-only", "--threads=1", *distinct, cwd=work)

        store = Path(plan.cache).absolute() if plan.cache else work
        store.mkdir(parents=True, exist_ok=True)
        compiled: dict[str, Path] = {}

        def compile_module(module: str) -> None:
            compiled[module] = _compile(work / module, plan, indexed, store)

        for_each(sorted(distinct, key=lambda module: -(work / module).stat().st_size), compile_module)
        for path, module in modules.items():
            shutil.copyfile(compiled[module], path)
        for stale in set(store.glob("*.o")) - set(compiled.values()):
            stale.unlink()


def extract_bitcode(path: Path, work: Path) -> str:
    """Returns the name of a file in `work`. That is its hash, so an index changes with each module that it names."""
    bitcode = objects.bitcode(path.read_bytes())
    if not bitcode:
        raise Failure(f"{path.name} holds no bitcode; rebuild its crate with occlum-cargo")
    name = f"{hashlib.sha256(bitcode).hexdigest()[:32]}.bc"
    (work / name).write_bytes(bitcode)
    return name


def _compile(module: Path, plan: Plan, indexed: bool, store: Path) -> Path:
    """Returns an object in `store`, which an earlier build may have left."""
    flags = [f"-O{plan.opt_level}", *_FLAGS]
    if plan.optimised:
        flags += ["-Xclang", "-disable-llvm-passes"]
    key = hashlib.sha256(f"{module.name} {flags} {plan.keep_bitcode}".encode())
    if indexed:
        index = Path(f"{module}.thinlto.bc")
        flags.append(f"-fthinlto-index={index.name}")
        key.update(index.read_bytes())
    result = store / f"{key.hexdigest()[:32]}.o"
    if not result.exists():
        fresh = result.with_suffix(".new")
        output_of(OCCLUM_GCC, "-c", *flags, "-x", "ir", module.name, "-o", fresh, cwd=module.parent)
        if plan.keep_bitcode:
            section = (f"--add-section=.llvmbc={module}", "--set-section-flags=.llvmbc=exclude,readonly")
            output_of(llvm_tool("llvm-objcopy"), *section, fresh)
        fresh.replace(result)
    return result
