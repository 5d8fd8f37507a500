"""Memory that is shared between processes behaves as on Linux."""

from pathlib import Path

from support.self_checking import self_checking_tests

test_program = self_checking_tests(Path(__file__).parent / "programs")
