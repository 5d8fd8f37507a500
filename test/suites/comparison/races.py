"""Tests that depend on an order of events which Linux does not promise either.

Such a test may lose its race on either system. That excuses only the lines that the race changes, so the rest of the
test is checked as strictly as any other.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from comparison.suites import Outcome

UNIFIED_DIFF = re.compile(r"^--- .*\n\+\+\+ .*\n((?:[-+@ \\].*\n)*)", re.MULTILINE)


@dataclass(frozen=True)
class Race:
    """An entry of the table `races` in expectations.toml, which explains the fields."""

    cause: str
    changes: Sequence[str] = ()
    unordered: Sequence[str] = ()

    def is_lost_in(self, outcome: Outcome) -> bool:
        changed = _changed_lines(outcome)
        return len(self._unexplained(changed)) < len("".join(changed))

    def taken_out_of(self, outcome: Outcome) -> Outcome:
        """What would have come of the test had it won. A diff loses its context, which the race can shift."""
        unexplained = self._unexplained(_changed_lines(outcome))
        verdict = "pass" if self.is_lost_in(outcome) and not unexplained else outcome.verdict
        return Outcome(verdict, UNIFIED_DIFF.sub("", outcome.details) + unexplained)

    def _unexplained(self, changed: Sequence[str]) -> str:
        text = "".join(self._cancel_unordered(changed))
        for change in self.changes:
            text = re.sub(rf"^(?:{change})\n", "", text, count=1, flags=re.MULTILINE)
        return text

    def _cancel_unordered(self, changed: Sequence[str]) -> Iterator[str]:
        """Of the lines that consist of unordered writes, leaves only the writes that are extra or missing."""
        write = "|".join(map(re.escape, self.unordered))
        writes: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for line in changed:
            if re.fullmatch(f"[-+](?:{write})+", line):
                writes[line[0]].update(re.findall(write, line[1:]))
            else:
                yield line
        yield from (f"-{extra}" for extra in (writes["-"] - writes["+"]).elements())
        yield from (f"+{missing}" for missing in (writes["+"] - writes["-"]).elements())


def _changed_lines(outcome: Outcome) -> list[str]:
    return re.findall(r"^[-+\\].*\n", "".join(UNIFIED_DIFF.findall(outcome.details)), re.MULTILINE)
