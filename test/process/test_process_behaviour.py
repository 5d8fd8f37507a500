"""Processes, threads, memory, signals and time behave as on Linux."""

import re
from pathlib import Path

from support.self_checking import self_checking_tests

PROGRAMS = Path(__file__).parent / "programs"

test_program = self_checking_tests(PROGRAMS)
test_program_on_one_cpu = self_checking_tests(
    [PROGRAMS / name for name in ("threads.c", "job_control.c", "signal_context.c", "timers.c")],
    settings={"resource_limits": {"num_of_cpus": 1}},
)


def test_free_and_malloc_do_not_leave_the_enclave(cc, make_instance):
    report = make_instance(cc(PROGRAMS / "malloc_churn.c")).occlum("run", "--stats", "/bin/malloc_churn").check().stderr
    assert int(re.search(r"ProtectPages: (\d+)", report)[1]) < 20
