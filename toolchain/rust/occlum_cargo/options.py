"""Reads a command line of rustc or rustdoc, and says what to add to it so that the crate can get guards."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

from .codegen import Plan
from .commands import Failure, output_of
from .tools import TARGET, WRAPPERS, Session

_NO = ("n", "no", "off", "false")
_NEED_A_PROFILER = ("instrument-coverage", "profile-generate")
# Any other CPU may have extensions that the verifier does not accept, or be tuned to use gathers.
_PLAIN_CPUS = ("x86-64", "x86-64-v2", "x86-64-v3")
_FEATURES = {
    *("fxsr", "x87", "sse", "sse2", "sse3", "ssse3", "sse4.1", "sse4.2", "popcnt", "cmpxchg16b", "lahfsahf"),
    *("avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"),
    *("aes", "pclmulqdq", "sha", "adx", "rdrand", "rdseed", "crt-static"),
}


class Options:
    def __init__(self, arguments: list[str]) -> None:
        self.arguments: list[str] = []
        for argument in arguments:
            self.arguments += Path(argument[1:]).read_text().splitlines() if argument[:1] == "@" else [argument]
        self._codegen: dict[str, list[str]] = {}
        for option in self._codegen_options():
            name, has_value, value = option.partition("=")
            self._codegen.setdefault(name.replace("_", "-"), []).append(value if has_value else "yes")

    def _codegen_options(self) -> Iterator[str]:
        rest = iter(self.arguments)
        for argument in rest:
            if argument in ("-C", "--codegen"):
                yield next(rest, "")
            elif argument.startswith(("-C", "--codegen=")):
                yield argument.removeprefix("-C").removeprefix("--codegen=")
            elif argument == "-O":
                yield "opt-level=3"

    def values(self, option: str) -> list[str]:
        """Every value of an option such as --target."""
        found = []
        rest = iter(self.arguments)
        for argument in rest:
            if argument == option:
                found.append(next(rest, ""))
            elif argument.startswith(f"{option}="):
                found.append(argument.removeprefix(f"{option}="))
        return found

    def items(self, option: str) -> set[str]:
        """The items of an option that takes lists."""
        return {item for value in self.values(option) for item in value.split(",")}

    def codegen(self, name: str, default: str = "") -> str:
        return self._codegen.get(name, [default])[-1]

    def is_on(self, name: str, default: str = "no") -> bool:
        return self.codegen(name, default) not in _NO

    @property
    def is_for_host(self) -> bool:
        """Cargo names no target for build scripts, procedural macros and what they use."""
        return TARGET not in self.values("--target")

    def plan(self, session: Session) -> Plan:
        level = self.codegen("opt-level", "0")
        cache = None
        if incremental := self.codegen("incremental"):
            crate = "".join(self.values("--crate-name"))
            unit = f"{session.stamp} {self.codegen('metadata')} {self.codegen('extra-filename')}"
            cache = f"{incremental}/guards-{crate}-{hashlib.sha256(unit.encode()).hexdigest()[:16]}"
        return Plan(
            opt_level=level,
            imports=level != "0" and self.is_on("lto", "yes"),
            optimised=self.is_on("lto"),
            cache=cache,
        )

    def additions(self, session: Session) -> list[str]:
        """These come after the user's flags, and so prevail."""
        for name in _NEED_A_PROFILER:
            if self.is_on(name):
                raise Failure(f"-C {name} is not supported: its run-time library has no guards; build without it")
        # With the first, an object is bitcode. A crate with #![no_builtins] ignores that, and needs the second.
        codegen = ["linker-plugin-lto", "embed-bitcode=yes"]
        codegen += [f"linker={WRAPPERS / 'linker'}", "link-self-contained=no", "split-debuginfo=off"]
        # rustc would leave the thin kind to a linker's plugin.
        if self.is_on("lto"):
            codegen.append("lto=fat")
        codegen += self._instruction_set(session)
        sysroot = [] if self.values("--sysroot") else [f"--sysroot={session.sysroot}"]
        return [*sysroot, *(f"-C{option}" for option in codegen)]

    def _instruction_set(self, session: Session) -> list[str]:
        """Refuses an extension that the user names and the verifier does not accept, and takes such from a CPU."""

        def features(*flags: str) -> set[str]:
            lines = output_of(session.rustc, "--print=cfg", f"--target={TARGET}", *flags).splitlines()
            return {line.split('"')[1] for line in lines if line.startswith("target_feature=")}

        named = [f"-Ctarget-feature={value}" for value in self._codegen.get("target-feature", [])]
        if named and (refused := features(*named) - _FEATURES):
            raise Failure(
                f"-C target-feature turns on {', '.join(sorted(refused))}, but the verifier accepts instructions up "
                "to x86-64-v3; use -C target-cpu=x86-64-v3"
            )
        cpu = self.codegen("target-cpu", "x86-64")
        if cpu in _PLAIN_CPUS:
            return []
        kept = (features(f"-Ctarget-cpu={cpu}", *named) & _FEATURES) - {"x87", "lahfsahf"}
        return ["target-cpu=x86-64", "target-feature=" + ",".join(f"+{name}" for name in sorted(kept))]
