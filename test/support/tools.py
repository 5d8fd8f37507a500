"""Where the built tools are, and how to run a command so that nothing outlives its time limit.

To use tools outside this checkout's build/, set OCCLUM, OCCLUM_VERIFY, or the directories OCCLUM_TOOLCHAIN and
OCCLUM_PROGRAMS, in the environment.
"""

import contextlib
import os
import re
import shlex
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def _tool(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable, ROOT / default)).absolute()


OCCLUM = _tool("OCCLUM", "build/bin/occlum")
OCCLUM_VERIFY = _tool("OCCLUM_VERIFY", "build/bin/occlum-verify")
TOOLCHAIN = _tool("OCCLUM_TOOLCHAIN", "build/toolchain")
PROGRAMS = _tool("OCCLUM_PROGRAMS", "build/programs")
TRANSLATOR = OCCLUM.resolve().with_name("occlum-translate")
ENCLAVE = OCCLUM.resolve().parent.parent / "lib/occlum/enclave"
# The library for clients of attested TLS.
ATTESTED = ENCLAVE.with_name("attested")
# The same command over a stand-in for the SGX driver, or over a hostile host.
TEST_HOST = ROOT / "build/test-host/bin/occlum"
OCCLUM_GCC = TOOLCHAIN / "bin/occlum-gcc"
NATIVE_GCC = TOOLCHAIN / "bin/occlum-native-gcc"
OCCLUM_GXX = TOOLCHAIN / "bin/occlum-g++"
NATIVE_GXX = TOOLCHAIN / "bin/occlum-native-g++"

DEFAULT_TIMEOUT = 60.0

Argument = str | Path


@dataclass(frozen=True)
class Result:
    """A finished command. Death by a signal gives a negative `returncode`."""

    command: str
    returncode: int
    stdout_bytes: bytes
    stderr: str

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def exits(self) -> dict[str, int]:
        """The counts that `occlum run --stats` has printed, by cause."""
        found = re.findall(r"^occlum:   (\w+): (\d+)$", self.stderr, re.MULTILINE)
        return {cause: int(count) for cause, count in found}

    def check(self) -> "Result":
        """Returns this result if the command succeeded, and otherwise fails with all that it printed."""
        if self.returncode != 0:
            raise AssertionError(f"{self.command}: status {self.returncode}\n{self.stdout}{self.stderr}")
        return self


def run(
    *command: Argument,
    cwd: Path | None = None,
    stdin: str | bytes = b"",
    env: Mapping[str, str] | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> Result:
    """Runs a command natively, in a session of its own, with `env` added to the environment."""
    text = shlex.join(map(str, command))
    with subprocess.Popen(
        command,
        cwd=cwd,
        env={**os.environ, **(env or {})},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        try:
            stdout, stderr = process.communicate(stdin.encode() if isinstance(stdin, str) else stdin, timeout)
        except subprocess.TimeoutExpired as expired:
            printed = ((expired.stdout or b"") + (expired.stderr or b"")).decode(errors="replace")
            raise AssertionError(f"{text}: still running after {timeout} s\n{printed}") from None
        finally:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    return Result(text, process.returncode, stdout, stderr.decode(errors="replace"))


def compile_c(
    source: Path, output: Path, flags: Sequence[Argument] = ("-O2",), *, native: bool = False, guards: str = "window"
) -> Path:
    """Builds a C or C++ program with these guards, or if `native` with the same clang and musl and no guards.

    The guards "translated" are those that `occlum build` gives it: it is built with the system's GCC and glibc.
    """
    output.parent.mkdir(parents=True, exist_ok=True)
    guarded, unguarded = (OCCLUM_GXX, NATIVE_GXX) if source.suffix == ".cpp" else (OCCLUM_GCC, NATIVE_GCC)
    compiler: list[Argument] = [unguarded] if native else [guarded, f"--guards={guards}"]
    if guards == "translated":
        compiler = ["g++" if source.suffix == ".cpp" else "gcc"]
    run(*compiler, source, *flags, "-o", output, timeout=300).check()
    return output


def third_party(name: str, *, native: bool = False, guards: str = "window") -> Path:
    """A program that `make programs` builds: lua, bzip2, busybox, bash or sqlite3. With MPX guards, the first two."""
    path = PROGRAMS / ("native" if native else "guarded" if guards == "window" else guards) / name
    if not path.exists():
        raise FileNotFoundError(f"{path} is not built; run `make programs`")
    return path
