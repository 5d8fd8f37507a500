"""An instance whose shields are all raw/puppet.c, under settings of every kind, with programs that pull its strings."""

import re
import shutil
from pathlib import Path

from support import Instance

RAW = Path(__file__).parent / "raw"
SHIELDS = {
    "shared": {"allow": ["files"]},
    "private": {"scope": "process", "callers": {"users": "all"}},
    "worldly": {"allow": ["files", "network", "attestation"]},
    "wild": {"scope": "process", "allow": ["files"]},
    "stillborn": {},
    "for-33": {"callers": {"users": ["www-data"]}},
    "for-calls": {"callers": {"programs": ["/bin/link-to-calls"]}},
    "for-another": {"callers": {"programs": ["/bin/puppet"]}},
}


def cases_of(program):
    return re.findall(r"CASE\((\w+)\)", (RAW / f"{program}.c").read_text())


def add_shield(instance, name, program):
    directory = instance.image / "shields" / name
    directory.mkdir(parents=True)
    shutil.copy(program, directory / "program")
    return directory


def new_instance(directory, programs, **settings):
    """`programs` has them by name. Does not build."""
    shields = {**SHIELDS, **({"crossing": {}} if "crossing" in programs else {})}
    instance = Instance.new(directory, programs.values(), {"shields": shields, "mount": [], **settings})
    for name in shields:
        add_shield(instance, name, programs.get(name, programs["puppet"]))
    (instance.image / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\nwww-data:x:33:33::/:/bin/sh\n")
    (instance.image / "bin/link-to-calls").symlink_to("calls")
    (instance.image / "shields/shared/etc").mkdir()
    (instance.image / "shields/shared/etc/key").write_text("the key")
    (instance.image / "shields/shared/etc/key").chmod(0o600)
    return instance
