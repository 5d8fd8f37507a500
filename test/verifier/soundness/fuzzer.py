"""The soundness fuzzer: whatever mutant of an accepted program is still accepted must stay in its domain.

cd test && ../build/venv/bin/python -m verifier.soundness.fuzzer window --mutants 1000000 --seed 7
"""

import argparse
import random
import tempfile
from collections import Counter, defaultdict
from functools import cache
from itertools import chain, islice
from pathlib import Path

from occlum_verifier import elf
from occlum_verifier.errors import Rejection
from support import compile_c
from verifier.binaries import HERE, LABEL, UD2
from verifier.kinds import KINDS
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
    """Families of accepted programs: for each rule the twins of its hostile cases, and stretches of a real program."""
    twins = defaultdict(list)
    for case, code in assemble_cases(kind.name).items():
        if len(code.legal) < CODE_SIZE // 2:
            twins[case.rule].append(programs.split(_using_the_stack(kind, code.legal)))
    pieces = programs.pieces(_compiled_code(kind), random.Random(1))
    candidates = (next(pieces) for _ in range(20 * _PIECES))
    accepted = (lines for lines in candidates if kind.accepts(programs.assemble(lines)))
    return [*twins.values()], [*islice(accepted, _PIECES)]


def judged_mutants(kind, count, rng):
    """(code, rejection or None) for so many new mutants. Those that are accepted are mutated further."""
    twins, pieces = seeds(kind)
    mutator, descendants, tried = programs.Mutator(rng, [*chain(*twins), *pieces]), [], set()
    while len(tried) < count:
        parents = rng.choice((*rng.choices(twins, k=4), pieces, descendants or pieces, descendants or pieces))
        lines = mutator.mutate(rng.choice(parents))
        code = programs.assemble(lines)
        if code in tried or len(code) >= CODE_SIZE or LABEL not in code:
            continue
        tried.add(code)
        try:
            kind.check(code)
        except Rejection as rejection:
            yield code, rejection
            continue
        yield code, None
        if len(lines) <= _MAX_LINES:
            descendants.append(lines)
        if len(descendants) > _MAX_DESCENDANTS:
            del descendants[rng.randrange(len(descendants))]


def attack(tracer, code, rng):
    """Runs the code from a few hostile states. Raises Escape."""
    entries = tracer.load(code)
    try:
        for _ in range(_RUNS_PER_MUTANT):
            tracer.run(rng.choice(entries))
    except Escape as escape:
        raise Escape(f"{escape}\nof the accepted code {code.hex()}") from None


def fuzz(kind, mutants, seed):
    """Returns how much was tried, or raises Escape."""
    rng, counts = random.Random(seed), Counter(mutants=mutants)
    tracer = Tracer(DOMAINS[kind.name], rng)
    for code, rejection in judged_mutants(kind, mutants, rng):
        if rejection is None:
            attack(tracer, code, rng)
            counts.update(accepted=1, runs=_RUNS_PER_MUTANT)
    return counts + Counter(instructions=tracer.instructions_run)


def parse_arguments(description):
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("--mutants", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=1)
    return parser.parse_args()


def main():
    arguments = parse_arguments(__doc__)
    counts = fuzz(KINDS[arguments.kind], arguments.mutants, arguments.seed)
    print("no escape:", ", ".join(f"{count} {name}" for name, count in counts.items()))


if __name__ == "__main__":
    main()
