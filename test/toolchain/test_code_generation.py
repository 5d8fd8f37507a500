"""C programs that make the compiler emit awkward code, run on Linux and in the LibOS at several levels."""

from pathlib import Path

import pytest
from support.self_checking import self_checking_tests

PROGRAMS = Path(__file__).parent / "programs"
# One program has a frame of 3 MB.
MPX = {"guards": "mpx", "settings": {"domain_pool": {"num_of_domains": 4, "code_size": "1MB", "data_size": "24MB"}}}

test_unoptimized = self_checking_tests(PROGRAMS, flags=["-O0"])
test_optimized = self_checking_tests(PROGRAMS, flags=["-O2", "-g"])
test_small = self_checking_tests(PROGRAMS, flags=["-Oz", "-fno-omit-frame-pointer"])
test_vectorized = self_checking_tests(PROGRAMS, flags=["-O3", "-march=x86-64-v3"])
test_dynamic = pytest.mark.slow(self_checking_tests(PROGRAMS, flags=["-O2", "-fPIC", "-Wl,-u,dlopen"]))

test_mpx_vectorized = self_checking_tests(PROGRAMS, flags=["-O3", "-march=x86-64-v3"], **MPX)
test_mpx_unoptimized = pytest.mark.slow(self_checking_tests(PROGRAMS, flags=["-O0"], **MPX))
test_mpx_small = pytest.mark.slow(self_checking_tests(PROGRAMS, flags=["-Oz", "-fno-omit-frame-pointer"], **MPX))
