"""Judges one run of a job on each system. Nothing runs twice, since a second chance would hide a rare fault."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from comparison.races import Race
from comparison.suites import Outcome


@dataclass(frozen=True)
class Expected:
    """The tests of one job that do not simply pass on both systems."""

    differences: Collection[str] = ()
    races: Mapping[str, Race] = field(default_factory=dict)
    fail_on_both: Collection[str] = ()


class Comparison:
    def __init__(self, on_linux: Mapping[str, Outcome], in_libos: Mapping[str, Outcome], expected: Expected) -> None:
        self.outcomes = {"Linux": on_linux, "LibOS": in_libos}
        """By the system, and then by the test's full name."""
        self._expected = expected

    def lost_races(self) -> Iterator[tuple[str, str]]:
        """The test and the system, for each race that went the way that its test does not expect."""
        for name, race in self._expected.races.items():
            for system, outcomes in self.outcomes.items():
                if name in outcomes and race.is_lost_in(outcomes[name]):
                    yield name, system

    def problems(self) -> Iterator[str]:
        listed = (self._expected.differences, self._expected.races, self._expected.fail_on_both)
        names = sorted({name for names in (*self.outcomes.values(), *listed) for name in names})
        if not names:
            yield "the job reported no test"
        for name in names:
            if complaint := self._complaint(name):
                yield f"{name} {complaint}\n{self._describe(name)}"

    def _complaint(self, name: str) -> str | None:
        on_linux, in_libos = (self._apart_from_races(name, each.get(name)) for each in self.outcomes.values())
        if on_linux != in_libos:
            return None if name in self._expected.differences else "differs"
        if on_linux is None:
            return "is listed, but there is no such test"
        if name in self._expected.differences:
            return "is listed as a difference, but is the same on both systems"
        if name in self._expected.fail_on_both:
            return None if on_linux.verdict == "fail" else "is listed as failing on both systems, but does not"
        # Otherwise a fault in the set-up that broke both systems alike would pass for agreement.
        return "fails on both systems, but is not listed" if on_linux.verdict == "fail" else None

    def _apart_from_races(self, name: str, outcome: Outcome | None) -> Outcome | None:
        race = self._expected.races.get(name)
        return race.taken_out_of(outcome) if race and outcome else outcome

    def _describe(self, name: str) -> str:
        return "".join(
            f"{system}: {each[name].verdict}\n{each[name].details}" if name in each else f"{system}: did not run\n"
            for system, each in self.outcomes.items()
        )
