"""Without any one of its checks, the verifier fails a hostile case. For many, the fuzzer finds an escape on its own."""

import sys
from functools import cache, partial

import pytest
from occlum_verifier import verify
from occlum_verifier.errors import Unusable
from verifier.kinds import KINDS
from verifier.soundness.removal import all_checks, escapes_without_checks, outcome, removed
from verifier.twins import assemble_cases

from verifier import elf_cases, limits

CHECKS = all_checks()


def lines_run(case):
    lines = set()

    def trace(frame, *_):
        lines.add((frame.f_globals["__name__"].removeprefix("occlum_verifier."), frame.f_lineno))
        return trace

    sys.settrace(trace)
    result = outcome(case)
    sys.settrace(None)
    return result, lines


@cache
def hostile_cases():
    """Each case of the suite, what the whole verifier says of it, and the lines that this takes."""
    cases = [partial(verify.check_shape, case.hostile.to_bytes()) for case in elf_cases.ALL_CASES]
    for kind in KINDS.values():
        cases += [partial(kind.check, code.hostile) for code in assemble_cases(kind.name).values()]
    return [(case, *lines_run(case)) for case in cases]


def is_noticed_by_a_case(check):
    reaching = [(case, expected) for case, expected, lines in hostile_cases() if (check.module, check.line) in lines]
    with removed(check):
        return any(outcome(case) != expected for case, expected in reaching)


# Only the large files of limits.py get to these.
LIMITS = {
    "elf.check_size:file-size-1": limits.large_file,
    "elf._read_relocations:dynamic-table-2": limits.many_relocations,
    "disassembly.Disassembly.__init__:code-limit-1": limits.large_code,
    "disassembly.Disassembly._check_limits:code-limit-1": limits.tiny_instructions,
    "disassembly.Disassembly._check_limits:code-limit-2": limits.many_forms,
    "mpx.analysis._Search._walk:code-limit-1": limits.many_facts,
}


def test_a_hostile_case_notices_each_removal():
    assert {str(check) for check in CHECKS if not is_noticed_by_a_case(check)} == set(LIMITS)


@pytest.mark.slow
@pytest.mark.parametrize("check", [check for check in CHECKS if str(check) in LIMITS], ids=str)
def test_a_large_file_notices_the_removal_of_a_limit(check):
    make = LIMITS[str(check)]
    with removed(check):
        try:
            violation = verify.verify(make()).violation
        except Unusable:
            return
    assert violation is None or violation.rule.title != limits.RULES[make]


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_the_fuzzer_notices_removals(kind):
    """Which of the rarer ones it finds changes with the compiled program that it starts from."""
    escapes = escapes_without_checks(kind, 20_000, seed=1)
    print(*(f"{check}: {escape}".splitlines()[0] for check, escape in escapes.items()), sep="\n")
    common = {"forbidden-instruction", "unguarded-branch", "jump-into-guard", "unguarded-access", "out-of-range"}
    assert {check.rule for check in escapes} >= common and len(escapes) >= 12
