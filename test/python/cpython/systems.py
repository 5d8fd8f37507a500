"""The two systems that run a module of CPython's tests. Each run has a pristine image, and only a loopback."""

import os
import shutil
import struct
import tempfile
from pathlib import Path

from comparison.systems import ENVIRONMENT, ETC, SOURCES, UNSHARE
from support import OCCLUM, Instance, compile_c, run, third_party

TESTS = "usr/local/cpython/lib/python3.11/test"
# Within the prefix, where a test of `trace` expects all that runs.
REPORT = "usr/local/cpython/report.py"
INTERPRETER = "lib/ld-musl-x86_64.so.1"
WITH_LOOPBACK = ("sh", "-c", 'ip link set lo up && exec "$@"', "sh")
# The suite runs as root, and would set the machine's clock, which no namespace covers.
WITHOUT_POWER = ("setpriv", "--inh-caps=-all", "--bounding-set=-sys_time,-sys_module,-sys_rawio,-sys_boot,-syslog")
TIMEOUT = 1200.0
"""For one module. The longest mostly sleep, for a few minutes."""
# Its thread's `drop_gil` reads an interpreter that may have been freed by then, on Linux too.
CRASHES_CPYTHON = "test.test__xxsubinterpreters.RunStringTests.test_create_thread"


def modules() -> list[str]:
    paths = (third_party("python-tests") / TESTS).glob("test_*")
    return sorted(path.stem for path in paths if path.suffix == ".py" or (path / "__init__.py").exists())


def _fill_image(image: Path, *, native: bool) -> None:
    for name in ("python", "python-tests"):
        shutil.copytree(third_party(name, native=native), image, symlinks=True, dirs_exist_ok=True)
    for name in ("bin", "sbin", "lib", "usr/sbin", "etc", "suite"):
        (image / name).mkdir(exist_ok=True)
    for name, text in ETC.items():
        (image / "etc" / name).write_text(text)
    shutil.copy(third_party("busybox", native=native), image / "bin")
    for link in (third_party("busybox-tree") / "busybox.links").read_text().split():
        (image / link.lstrip("/")).symlink_to("/bin/busybox")
    compile_c(SOURCES / "session.c", image / "bin/session", native=native)
    shutil.copy(Path(__file__).parents[1] / "report.py", image / REPORT)


def _move_interpreter(program: Path, image: Path) -> None:
    """A native program names the C library by its path in the toolchain, which the image lacks."""
    data = bytearray(program.read_bytes())
    (table,), (count,) = struct.unpack_from("<Q", data, 32), struct.unpack_from("<H", data, 56)
    segments = struct.iter_unpack("<I4xQ16xQ16x", data[table : table + 56 * count])
    offset, size = next((offset, size) for kind, offset, size in segments if kind == 3)
    shutil.copy(data[offset : offset + size - 1].decode(), image / INTERPRETER)
    data[offset : offset + size] = f"/{INTERPRETER}".encode().ljust(size, b"\0")
    program.write_bytes(data)


def _session(arguments: list[str]) -> list[str]:
    # With no --use, the runner skips the tests that need the network, a screen, or much time or memory.
    runner = ["/usr/bin/python3", f"/{REPORT}", "--tempdir=/root", f"--ignore={CRASHES_CPYTHON}", *arguments]
    return ["/usr/bin/env", "-i", *ENVIRONMENT, "/bin/session", "0", "/root", *runner]


def _output(*command: str | Path, cwd: Path | None = None) -> str:
    """All that it printed, also if it hung."""
    try:
        result = run(*command, cwd=cwd, timeout=TIMEOUT)
    except AssertionError as hang:
        return str(hang)
    return result.stdout + result.stderr


class LibOS:
    def __init__(self, directory: Path) -> None:
        self._instance = Instance.new(directory)
        _fill_image(self._instance.image, native=False)
        self._instance.build()

    def run(self, *arguments: str) -> str:
        built = self._instance.directory
        with tempfile.TemporaryDirectory(dir=built.parent) as copy:
            for name in ("build", "keys"):
                Path(copy, name).mkdir()
            for name in ("Occlum.json", "build/image", "build/config", "build/signature", "keys/image.key"):
                os.link(built / name, Path(copy, name))
            return _output("unshare", "--net", *WITH_LOOPBACK, OCCLUM, "run", *_session([*arguments]), cwd=Path(copy))


class Linux:
    def __init__(self, directory: Path) -> None:
        self._image, self._mount_point = directory / "image", directory / "root"
        self._mount_point.mkdir(parents=True)
        _fill_image(self._image, native=True)
        _move_interpreter(self._image / "usr/local/cpython/bin/python3.11", self._image)

    def run(self, *arguments: str) -> str:
        enter = (SOURCES / "enter-root", self._image, self._mount_point, "/suite")
        return _output(*WITHOUT_POWER, *UNSHARE, *WITH_LOOPBACK, *enter, *_session([*arguments]))
