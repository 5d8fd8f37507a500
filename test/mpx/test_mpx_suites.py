"""The behaviour tests of the other directories, with MPX guards and the default pool, as far as they need no fork."""

import pytest
from mpx import without_fork
from support import ROOT
from support.self_checking import self_checking_tests

# Their children only run to an end, and share nothing that matters, so vfork will do.
WITH_VFORK = {"futexes", "unix_control_messages", "inotify", "read_write", "running_programs", "rename", "memfd"}
# Nothing of these is left without fork.
ABOUT_FORK = {
    "attributes",
    "clone_parent_signal",
    "fork_memory",
    "job_control",
    "other_users",
    "proc_isolation",
    "stack_limit",
    "start_order",
    "waiting",
}
# The statements to leave out besides those that fork, by a word in them.
LEFT_OUT = {
    # docs/guide/mpx-instances.md rules these out.
    ("process", "signal_context"): {"takes_edits"},
    ("process", "mappings"): {"tells_what_is_resident", "touches_scattered_pages"},
    # QEMU raises no SIMD exception, and the verifier rejects a store that names the code.
    ("process", "faults"): {"_MM_MASK_DIV_ZERO", "main"},
    # It looks for what a child wrote.
    ("files", "mappings"): {"Stub"},
}

pytestmark = pytest.mark.slow


def suite(name):
    directory = ROOT / "build/without-fork" / name
    directory.mkdir(parents=True, exist_ok=True)
    programs = (ROOT / "test" / name / "programs").rglob("*.c")
    sources = sorted(source for source in programs if source.stem not in ABOUT_FORK)
    for source in sources:
        if source.stem in WITH_VFORK:
            text = f'#define fork vfork\n#include "{source}"\n'
        else:
            text = without_fork.convert(source, LEFT_OUT.get((name, source.stem), ()))
        (directory / source.name).write_text(text)
    return self_checking_tests([directory / source.name for source in sources], timeout=300, guards="mpx")


test_process = suite("process")
test_ipc = suite("ipc")
test_files = suite("files")
