"""The soundness fuzzer: whatever mutant of an accepted program is still accepted must stay in its domain.

cd test && ../build/venv/bin/python -m verifier.soundness.fuzzer window --mutants 1000000 --seed 7
"""

import argparse
import random
import tempfile
from collections import Counter
from functools import cache
from pathlib import Path

from occlum_verifier import elf
from support import compile_c
from verifier.binaries import HERE, UD2
from verifier.kinds import KINDS, Kind
from verifier.soundness import programs
from verifier.soundness.domains import CODE_SIZE, DOMAINS
from verifier.soundness.tracer import Escape, Tracer
from verifier.twins import assemble_cases

_PUSH = b"\x50"
_PIECES = 100
_MAX_DESCENDANTS = 2000
_MAX_LINES = 60
_RUNS_PER_MUTANT = 4


def _compiled_code(kind):
    with tempfile.TemporaryDirectory() as directory:
        flags = ["-O2", f"--guards={kind.name}"]
        return elf.parse(compile_c(HERE / "soundness/library.c", Path(directory, "library"), flags).read_bytes()).code


def _using_the_stack(kind, code):
    """A wrong %rsp does harm only once it is used, so a push goes before the last trap if it may."""
    pushing = code.removesuffix(UD2) + _PUSH + UD2
    return pushing if kind.accepts(pushing) else code


@cache
def seeds(kind):
    """The accepted twin of each hostile case, and accepted stretches of a compiled program."""
    legal = dict.fromkeys(code.legal for code in assemble_cases(kind.name).values())
    twins = [programs.split(_using_the_stack(kind, code)) for code in legal]
    pieces = programs.pieces(_compiled_code(kind), random.Random(1))
    candidates = (next(pieces) for _ in range(20 * _PIECES))
    accepted = (lines for lines in candidates if kind.accepts(programs.assemble(lines)))
    return twins, [next(accepted) for _ in range(_PIECES)]


def fuzz(kind, mutants, seed, accepts=Kind.accepts):
    """Returns how much was tried, or raises Escape."""
    rng, counts = random.Random(seed), Counter()
    twins, pieces = seeds(kind)
    descendants, tried = [], set()
    mutator, tracer = programs.Mutator(rng, twins + pieces), Tracer(DOMAINS[kind.name], rng)
    for number in range(1, mutants + 1):
        lines = mutator.mutate(
            rng.choice(rng.choice((twins, twins, pieces, descendants or twins, descendants or twins)))
        )
        code = programs.assemble(lines)
        if code in tried or len(code) >= CODE_SIZE or not accepts(kind, code):
            continue
        tried.add(code)
        entries = tracer.load(code)
        if not entries:
            continue
        try:
            for _ in range(_RUNS_PER_MUTANT):
                tracer.run(rng.choice(entries))
        except Escape as escape:
            raise Escape(f"in mutant {number}, {escape}\nof the accepted code {code.hex()}") from None
        counts.update(accepted=1, runs=_RUNS_PER_MUTANT)
        if len(lines) <= _MAX_LINES:
            descendants.append(lines)
        if len(descendants) > _MAX_DESCENDANTS:
            del descendants[rng.randrange(len(descendants))]
    return counts + Counter(mutants=mutants, instructions=tracer.instructions_run)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("--mutants", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    counts = fuzz(KINDS[arguments.kind], arguments.mutants, arguments.seed)
    print("no escape:", ", ".join(f"{count} {name}" for name, count in counts.items()))


if __name__ == "__main__":
    main()
