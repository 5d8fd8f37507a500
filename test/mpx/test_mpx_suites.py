"""The behaviour tests of the other directories, with MPX guards and the default pool, as far as they need no fork."""

import pytest
from mpx import without_fork
from support import ROOT
from support.self_checking import self_checking_tests

CONVERTED = ROOT / "build/without-fork"

# Their children only run to an end, and share nothing that matters, so vfork will do.
WITH_VFORK = {"futexes", "unix_control_messages", "inotify", "read_write", "running_programs", "rename", "memfd"}
# Nothing of these is left without fork.
ABOUT_FORK = {
    "attributes",
    "clone_parent_signal",
    "fork_memory",
    "job_control",
    "stack_limit",
    "start_order",
    "waiting",
}
# The checks that need what docs/mpx-instances.md rules out, by a name in their statement.
RULED_OUT = {}


def convert(source):
    if source.stem in WITH_VFORK:
        text = f'#define fork vfork\n#include "{source}"\n'
    else:
        text = without_fork.convert(source, RULED_OUT.get(source.stem, ()))
    converted = CONVERTED / f"{source.parent.name}_{source.name}"
    CONVERTED.mkdir(parents=True, exist_ok=True)
    converted.write_text(text)
    return converted


def sources(directory):
    return [source for source in sorted(directory.rglob("*.c")) if source.stem not in ABOUT_FORK]


pytestmark = pytest.mark.slow

test_program = self_checking_tests(
    [convert(source) for name in ["process", "ipc", "files"] for source in sources(ROOT / "test" / name / "programs")],
    timeout=900,
    guards="mpx",
)
