"""The one list of what does not simply pass on both systems: expectations.toml."""

import tomllib
from pathlib import Path

from comparison.races import Race
from comparison.suites import SUITES

FILE = Path(__file__).resolve().parents[1] / "expectations.toml"

_tables = tomllib.loads(FILE.read_text())
NOT_RUN: dict[str, str] = _tables["not-run"]
DIFFERENCES: dict[str, str] = _tables["differences"]
RACES = {
    name: Race(race["cause"], race.get("changes", ()), race.get("unordered", ()))
    for race in _tables["races"]
    for name in race["tests"]
}
FAIL_ON_BOTH: dict[str, str] = _tables["fail-on-both"]


def all_jobs() -> list[str]:
    """Every job, as SUITE/JOB, whether it is run or not."""
    return [f"{suite.name}/{job}" for suite in SUITES.values() for job in suite.jobs()]
