"""Hand-written assembly does with guards what it does without them."""

from pathlib import Path

from support import SMALL_POOL
from support.self_checking import self_checking_tests

PROGRAMS = Path(__file__).parent / "assembly"
FLAGS = ["-O2", "-std=gnu23"]

test_window = self_checking_tests(PROGRAMS, flags=FLAGS)
test_mpx = self_checking_tests(PROGRAMS, flags=FLAGS, guards="mpx", settings=SMALL_POOL)
