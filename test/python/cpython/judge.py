"""Reads what report.py prints, and judges a module's tests against Linux and differences.toml."""

import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from comparison.suites import Outcome

Outcomes = Mapping[str, Outcome]
_WORST_FIRST = ("fail", "pass", "skip")


@dataclass(frozen=True)
class Difference:
    name: str
    tests: list[str]
    """Patterns for MODULE/TEST, where TEST is unittest's name."""
    error: str
    """A regular expression for the error in the LibOS, or for the reason of the skip."""
    depends_on_linux: bool = False
    """Some kernels fail these tests too."""

    def excuses(self, test: str, in_libos: Outcomes) -> bool:
        # Why a test did not run can only be in the last words of its module.
        outcome = in_libos.get(test) or in_libos[f"{test.partition('/')[0]}/end"]
        return bool(re.search(self.error, outcome.details)) and any(fnmatchcase(test, each) for each in self.tests)


_tables = tomllib.loads((Path(__file__).parents[1] / "differences.toml").read_text())
DIFFERENCES = [Difference(name, **fields) for name, fields in _tables.items()]


def read_outcomes(module: str, printed: str) -> dict[str, Outcome]:
    """By MODULE/TEST. A test that never ended has failed. `MODULE/end` says whether the runner came to its end."""
    verdicts: dict[str, list[Outcome]] = {}
    for line in re.findall(r"^@@ (.*)$", printed, re.MULTILINE):
        test, verdict, details = json.loads(line)
        ends = verdicts.setdefault(f"{module}/{test}", [])
        if verdict != "start":
            ends.append(Outcome(verdict, details))
    last_words = re.sub(r"\n@@ .*\n", "", printed)[-2000:]
    outcomes = {
        test: min(ends, key=lambda end: _WORST_FIRST.index(end.verdict), default=Outcome("fail", last_words))
        for test, ends in verdicts.items()
    }
    # A module that cannot be imported has no tests, and "crashes".
    ended = re.search(r"^Tests result: ", printed, re.MULTILINE) and f"test {module} crashed" not in printed
    verdict = "fail" if not ended else "pass" if outcomes else "skip"
    return {**outcomes, f"{module}/end": Outcome(verdict, "" if verdict == "pass" else last_words)}


def all_pass(outcomes: Outcomes) -> bool:
    return all(outcome.verdict == "pass" for outcome in outcomes.values())


def differing(on_linux: Outcomes, in_libos: Outcomes) -> list[str]:
    """The tests that do worse in the LibOS: they fail only there, or pass only on Linux."""

    def is_worse(test: str) -> bool:
        there, here = (side[test].verdict if test in side else None for side in (on_linux, in_libos))
        return here != there and (here == "fail" or there == "pass")

    return sorted(filter(is_worse, {*on_linux, *in_libos}))


def problems(module: str, on_linux: Outcomes, in_libos: Outcomes) -> Iterator[str]:
    # Otherwise a fault in the set-up that broke both systems alike would pass for agreement.
    if on_linux[f"{module}/end"].verdict == "fail":
        yield f"{module} does not run to its end on Linux\n{on_linux[f'{module}/end'].details}"
    tests = differing(on_linux, in_libos)
    for test in tests:
        if not any(difference.excuses(test, in_libos) for difference in DIFFERENCES):
            yield f"{test} differs\nLinux: {_describe(on_linux.get(test))}\nLibOS: {_describe(in_libos.get(test))}"
    for pattern in (pattern for each in DIFFERENCES if not each.depends_on_linux for pattern in each.tests):
        if pattern.startswith(f"{module}/") and not any(fnmatchcase(test, pattern) for test in tests):
            yield f"{pattern} is listed as a difference, but is the same on both systems"


def _describe(outcome: Outcome | None) -> str:
    return f"{outcome.verdict}\n{outcome.details}" if outcome else "did not run"
