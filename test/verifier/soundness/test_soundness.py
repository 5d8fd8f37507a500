"""No mutant that the verifier accepts gets out of its domain, and the tracer does see those that get out."""

import random

import pytest
from verifier.kinds import KINDS
from verifier.soundness.domains import DOMAINS
from verifier.soundness.fuzzer import fuzz
from verifier.soundness.programs import split
from verifier.soundness.tracer import Escape, Tracer
from verifier.twins import TRAP_SIZE, assemble_cases


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
@pytest.mark.parametrize(("mutants", "seed"), [(600, 1), pytest.param(20_000, 2, marks=pytest.mark.slow)])
def test_no_accepted_mutant_escapes(kind, mutants, seed):
    counts = fuzz(kind, mutants, seed)
    print(dict(counts))
    assert counts["accepted"] > mutants / 5 and counts["instructions"] > 3 * counts["runs"]


@pytest.mark.parametrize(
    ("guards", "name", "how"),
    [
        ("window", "store", "it wrote 8 bytes"),
        ("window", "avx", "it wrote 32 bytes"),
        ("window", "bt-register-offset", "it read"),
        ("window", "wrgsbase", "it must not"),
        ("window", "return-checked-in-place", "it jumped"),
        ("window", "write-thread-pointer", "it wrote 8 bytes"),
        ("window", "write-code-base", "it wrote 8 bytes"),
        ("window", "rip-load-of-own-code", "it read 1 bytes in the code space"),
        ("window", "rip-store-to-own-code", "it wrote 1 bytes in the code space"),
        ("window", "rip-far-below", "it read 8 bytes"),
        ("window", "cfi-with-window-base", "it jumped"),
        ("window", "cfi-with-spill-word-as-base", "it read"),
        ("mpx", "past-upper-margin", "it read 8 bytes"),
        ("mpx", "lower-check-only", "it read 8 bytes"),
        ("mpx", "address-of-code", "it wrote 1 bytes"),
        ("mpx", "no-upper-label-check", "it jumped"),
    ],
)
def test_tracer_sees_a_hostile_program_escape(guards, name, how):
    (code,) = (code.hostile for case, code in assemble_cases(guards).items() if case.name == name)
    tracer = Tracer(DOMAINS[guards], random.Random(1))
    (entry,) = tracer.load(code)
    with pytest.raises(Escape, match=how):
        for _ in range(2000):
            tracer.run(entry)


def test_tracer_follows_a_return_through_the_slot():
    """Otherwise the fuzzer would say nothing of the code after a return."""
    (code,) = (code.legal for case, code in assemble_cases().items() if case.name == "return-checked-in-place")
    tracer = Tracer(DOMAINS["window"], random.Random(1))
    (entry,) = tracer.load(code)
    longest = 0
    for _ in range(200):
        before = tracer.instructions_run
        tracer.run(entry)
        longest = max(longest, tracer.instructions_run - before)
    assert longest == len(split(code[TRAP_SIZE:]))
