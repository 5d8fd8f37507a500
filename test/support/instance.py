"""An instance on disk, driven through the `occlum` command as a user would drive it."""

import functools
import json
import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from support.tools import DEFAULT_TIMEOUT, OCCLUM, ROOT, Argument, Result, run

# Many instances have the same programs and libraries, each under another key.
VERDICTS = ROOT / "build/test-verdicts"
# Stands for the user's own, which keeps translations.
USER_CACHE = ROOT / "build/test-cache"

# Settings for MPX guards that make an enclave of 256 MiB, which starts and spawns quickly under QEMU.
SMALL_POOL = {
    "domain_pool": {
        "num_of_domains": 8,
        "code_size": "1MB",
        "data_size": "8MB",
        "kernel_heap_size": "64MB",
        "num_of_threads": 64,
    },
    "process": {"default_stack_size": "256KB"},
}


@functools.cache
def shared_signing_key() -> Path:
    """One key for every instance's enclave, kept between runs, since making one takes longer than most tests."""
    path = ROOT / "build/test-enclave.pem"
    if not path.exists():
        fresh = path.with_suffix(f".{os.getpid()}")
        run("openssl", "genrsa", "-3", "-out", fresh, "3072").check()
        fresh.replace(path)
    return path


class Instance:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.image = directory / "image"
        self.settings = directory / "Occlum.json"
        self.signing_key = directory / "keys/enclave.pem"
        self.image_key = directory / "keys/image.key"
        self.volume = directory / "run/volume"
        self.log = directory / "run/volume.log"

    @classmethod
    def new(
        cls, directory: Path, programs: Iterable[Path] = (), settings: Mapping[str, object] | None = None
    ) -> "Instance":
        """Makes an instance with `programs` in /bin and `settings` as top-level keys of Occlum.json. Does not build.

        Unless `settings` has its own metadata, the enclave is a debug one in either mode.
        """
        run(OCCLUM, "new", directory).check()
        instance = cls(directory)
        instance.signing_key.parent.mkdir(mode=0o700)
        shutil.copy(shared_signing_key(), instance.signing_key)
        for program in programs:
            shutil.copy(program, instance.image / "bin")
        instance.configure({"metadata": {"debuggable": True}, **(settings or {})})
        return instance

    def add_from_system(self, *paths: Argument) -> "Instance":
        """Copies files of this machine to the same paths in the image, with the libraries that they need."""
        for path in map(Path, paths):
            (self.image / path.parent.relative_to("/")).mkdir(parents=True, exist_ok=True)
            shutil.copy(path, self.image / path.relative_to("/"))
        return self.add_libraries_of(*paths)

    def add_libraries_of(self, *programs: Argument) -> "Instance":
        """Copies the system's libraries that these ordinary Linux programs need."""
        for library in set(re.findall(r"\s/((?:usr/)?lib\S*) \(0x", run("ldd", *programs).stdout)):
            (self.image / library).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(f"/{library}", self.image / library)
        return self

    def configure(self, settings: Mapping[str, object]) -> None:
        """Replaces top-level keys of Occlum.json."""
        self.settings.write_text(json.dumps({**json.loads(self.settings.read_text()), **settings}, indent=2))

    def occlum(
        self,
        *arguments: Argument,
        stdin: str | bytes = b"",
        env: Mapping[str, str] | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> Result:
        """Runs any `occlum` subcommand in the instance."""
        env = {"OCCLUM_VERIFY_CACHE": str(VERDICTS), "XDG_CACHE_HOME": str(USER_CACHE), **(env or {})}
        return run(OCCLUM, *arguments, cwd=self.directory, stdin=stdin, env=env, timeout=timeout)

    def build(self, *options: Argument) -> "Instance":
        self.occlum("build", *options, timeout=600).check()
        return self

    def run(
        self,
        *command: Argument,
        options: Sequence[Argument] = (),
        stdin: str | bytes = b"",
        env: Mapping[str, str] | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> Result:
        """Runs a program in the LibOS. `options` are those of `occlum run`, such as --trace."""
        return self.occlum("run", *options, *command, stdin=stdin, env=env, timeout=timeout)

    def discard_volume(self) -> None:
        """Makes the next run start with an empty volume."""
        self.volume.unlink(missing_ok=True)
