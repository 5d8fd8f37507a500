"""TCP and UDP behave as on Linux, with io_uring and without."""

from pathlib import Path

from support.self_checking import self_checking_tests

test_program = self_checking_tests(Path(__file__).parent / "programs", both_io_paths=True)
