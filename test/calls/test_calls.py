"""Capabilities, pidfds, queues, semaphores and the other calls that some programs ask for behave as on Linux."""

import os
from pathlib import Path

import pytest
from support.self_checking import self_checking_tests

PROGRAMS = Path(__file__).parent / "programs"

test_program = self_checking_tests(PROGRAMS)


@pytest.fixture(autouse=True)
def skip_on_linux_without_root(system):
    if system == "linux" and os.geteuid() != 0:
        pytest.skip("on Linux, these programs need root")
