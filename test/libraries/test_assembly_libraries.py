"""libffi, GMP and zstd, built from their unchanged sources with their assembly, give right answers in the LibOS."""

import math
import re
import shutil
from pathlib import Path

import pytest
from support import Instance, compile_c, run, third_party

HERE = Path(__file__).parent

pytestmark = pytest.mark.slow


def run_with(library, source, directory, *flags):
    usr = third_party(library) / "usr"
    instance = Instance.new(directory / "instance")
    shutil.copytree(usr / "lib", instance.image / "usr/lib", symlinks=True, ignore=shutil.ignore_patterns("*.a"))
    search = [f"-I{usr}/include", f"-L{usr}/lib", f"-l{library.removeprefix('lib')}"]
    compile_c(HERE / source, instance.image / "bin/program", ["-O2", *search, *flags])
    return instance.build().run("/bin/program").check().stdout


@pytest.mark.parametrize("source", ["ffi_calls.c", "ffi_unwinding.cpp"])
def test_libffi(source, tmp_path):
    run_with("libffi", source, tmp_path)


def test_zstd(tmp_path):
    wraps = [f"-Wl,--wrap=HUF_decompress4X{n}_usingDTable_internal_fast_asm_loop" for n in (1, 2)]
    run_with("zstd", "zstd_round_trip.c", tmp_path, *wraps)


def test_gmp_computes_what_python_does(tmp_path):
    expected, size = [], 7
    while size < 40000:
        a, b, c = 3 ** (4 * size), 7**size, 11 ** (size % 1000)
        expected += [a * b, a // b, math.isqrt(a), pow(b, c, c), math.gcd(a - 1, b - 1)]
        expected += [(a - 1).bit_count(), ((a - 1) ^ (b - 1)).bit_count(), (a - 1) % 1000003]
        size = size * 3 + 1
    assert [int(line, 16) for line in run_with("gmp", "gmp_numbers.c", tmp_path).split()] == expected


def borrowed(difference, size):
    """A difference as GMP gives it: the low limbs, and above them how much was borrowed."""
    return difference % size - difference // size * size


LIMB = 1 << 64
# The shape of each call, and its result for operands of n limbs, which are less than `size`.
OPERATIONS = {
    "add_n": ("TWO", lambda a, b, n, size: a + b),
    "sub_n": ("TWO", lambda a, b, n, size: borrowed(a - b, size)),
    "addlsh1_n": ("TWO", lambda a, b, n, size: a + 2 * b),
    "addlsh2_n": ("TWO", lambda a, b, n, size: a + 4 * b),
    "sublsh1_n": ("TWO", lambda a, b, n, size: borrowed(a - 2 * b, size)),
    "mul_1": ("LIMB", lambda a, b, n, size: a * (b % LIMB)),
    "addmul_1": ("LIMB", lambda a, b, n, size: b + a * (b % LIMB)),
    "submul_1": ("LIMB", lambda a, b, n, size: borrowed(b - a * (b % LIMB), size)),
    "lshift": ("SHIFT", lambda a, b, n, size: a << n),
    "rshift": ("SHIFT", lambda a, b, n, size: (a >> n) + (a << 64 - n) % LIMB * size),
    "com": ("ONE", lambda a, b, n, size: size - 1 - a),
    "copyi": ("ONE", lambda a, b, n, size: a),
    "copyd": ("ONE", lambda a, b, n, size: a),
    "mul_basecase": ("PRODUCT", lambda a, b, n, size: a * (b % LIMB ** ((n + 1) // 2))),
    "mullo_basecase": ("LOW_PRODUCT", lambda a, b, n, size: a * b % size),
    "sqr_basecase": ("SQUARE", lambda a, b, n, size: a * a),
}


def test_gmp_is_right_with_the_assembly_for_every_cpu(tmp_path):
    if "adx" not in Path("/proc/cpuinfo").read_text().split():
        pytest.skip("some of the routines need ADX")
    symbols = run("nm", "--defined-only", third_party("gmp") / "usr/lib/libgmp.a").check().stdout
    variants = re.findall(rf" T (__gmpn_({'|'.join(OPERATIONS)})_(?!init)[a-z][a-z0-9]+(?:_64)?)$", symbols, re.M)
    assert len(variants) > 100
    lines = (f"VARIANT({OPERATIONS[operation][0]}, {operation}, {symbol})\n" for symbol, operation in variants)
    (tmp_path / "variants.h").write_text("".join(lines))

    printed = run_with("gmp", "gmp_variants.c", tmp_path, "-O0", "-std=gnu17", "-w", f"-I{tmp_path}").splitlines()
    assert len(printed) == 20 * len(variants)
    for symbol, operation, limbs, a, b, result in map(str.split, printed):
        n = int(limbs)
        assert int(result, 16) == OPERATIONS[operation][1](int(a, 16), int(b, 16), n, LIMB**n), (symbol, n)
