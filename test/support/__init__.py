"""What the tests and the benchmark share: compile C, make an instance, and run a program in it or natively."""

from support.instance import SMALL_POOL, Instance
from support.tools import (
    NATIVE_GCC,
    OCCLUM,
    OCCLUM_GCC,
    OCCLUM_VERIFY,
    ROOT,
    Result,
    compile_c,
    run,
    third_party,
)

__all__ = [
    "NATIVE_GCC",
    "OCCLUM",
    "OCCLUM_GCC",
    "OCCLUM_VERIFY",
    "ROOT",
    "SMALL_POOL",
    "Instance",
    "Result",
    "compile_c",
    "run",
    "third_party",
]
