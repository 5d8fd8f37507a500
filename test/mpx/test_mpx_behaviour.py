"""Programs behave with MPX guards, in the fixed pool, as they do on Linux."""

from pathlib import Path

from support import SMALL_POOL
from support.self_checking import self_checking_tests

test_program = self_checking_tests(Path(__file__).parent / "programs", settings=SMALL_POOL, timeout=300, guards="mpx")
