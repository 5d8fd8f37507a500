"""The rows of shields. Each is measured against the same guarded code without a shield, in the same instance."""

from dataclasses import replace
from pathlib import Path

from support import OCCLUM_GCC, Instance, run

from bench.images import WORKLOADS, Image, Part, ThirdParty, compiled
from bench.rows import NOISY_ROUNDS, CommandRow

SOURCES = WORKLOADS / "shields"


def _compile(output: Path, *arguments: str | Path) -> None:
    output.parent.mkdir(parents=True, exist_ok=True)
    run(OCCLUM_GCC, "-O2", "-std=gnu23", *arguments, "-o", output, cwd=SOURCES, timeout=300).check()


def _shield(name: str, *flags: str, driver: str = "") -> Part:
    """The instance's only shield, of process scope. Its driver is bin/DRIVER, and linked plainly bin/DRIVER-plain."""

    def add(root: Path, _native: bool) -> None:
        library = [f"{name}.c", f"-L{root}/usr/lib", *flags]
        _compile(root / "shields" / name / "program", f"--shield={name}.h", *library)
        Instance(root.parent).configure({"shields": {name: {"scope": "process"}}})
        if driver:
            _compile(root / "bin" / driver, f"--use-shield={name}.h", f"{driver}.c")
            _compile(root / "bin" / f"{driver}-plain", f"{driver}.c", *library)

    return add


def _libraries_for_python(root: Path, _native: bool) -> None:
    _compile(root / "usr/lib/shielded.so", "-shared", "-fPIC", "--use-shield=ciphers.h", "-xc", "/dev/null")
    _compile(root / "usr/lib/plain.so", "-shared", "-fPIC", "ciphers.c", f"-L{root}/usr/lib", "-lpycryptodome")
    script = root / "bin/set-up-keys"
    script.write_text("#!/usr/bin/python3\n" + (SOURCES / "set_up_keys.py").read_text())
    script.chmod(0o755)


def _row(name: str, title: str, image: Image, command: str, reference: str, operations: int) -> CommandRow:
    return CommandRow(
        name=f"shield-{name}",
        title=title,
        section="shields",
        target=None,
        rounds=NOISY_ROUNDS,
        image=image,
        command=tuple(command.split()),
        reference_command=tuple(reference.split()),
        operations=operations,
    )


def _image(name: str, *parts: Part) -> Image:
    return Image(f"shield-{name}", parts, runs_on_linux=False)


_CALL = _image("call", _shield("nothing", driver="call"))
_OPEN = _image(
    "open",
    _shield("nothing", "-DSIZE=400000"),
    compiled("shields/open", "open"),
    compiled("processes"),
    compiled("sized", "400k", "-DSIZE=400000"),
)
_CIPHERS = _image("ciphers", ThirdParty("pycryptodome"), _shield("ciphers", "-lpycryptodome", driver="encrypt"))
_PYTHON = _image("python", ThirdParty("python"), *_CIPHERS.parts, _libraries_for_python)


def _open_row(name: str, state: str, warm_up: int, operations: int) -> CommandRow:
    """Without shields, the library would be kept apart in a process."""
    spawn = f"bin/processes -w {warm_up} spawn /bin/400k"
    return _row(name, f"opening a shield of 400 KB, {state}", _OPEN, f"bin/open {warm_up}", spawn, operations)


def _cipher_row(name: str, title: str, arguments: str, operations: int, most_time: float) -> CommandRow:
    commands = (f"bin/encrypt {arguments}", f"bin/encrypt-plain {arguments}")
    return replace(_row(name, f"PyCryptodome, {title}, 16 KiB", _CIPHERS, *commands, operations), target=1 / most_time)


SHIELD_ROWS = (
    replace(_row("call", "an empty call", _CALL, "bin/call", "bin/call-plain", 1_000_000), exit_run_factor=10),
    _open_row("open-cold", "cold", 0, 1),
    _open_row("open", "warm", 20, 500),
    _cipher_row("ctr", "AES-NI CTR", "ctr aes-ni", 20_000, 1.45),
    _cipher_row("gcm", "AES-NI GCM", "gcm aes-ni", 10_000, 1.3),
    _cipher_row("ctr-software", "CTR in software", "ctr software", 4000, 1.1),
    _cipher_row("gcm-software", "GCM in software", "gcm software", 2000, 1.1),
    _row(
        "python",
        "PyCryptodome, setting up a key from CPython",
        _PYTHON,
        "bin/set-up-keys /usr/lib/shielded.so",
        "bin/set-up-keys /usr/lib/plain.so",
        50_000,
    ),
)
