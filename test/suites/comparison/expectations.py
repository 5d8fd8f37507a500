"""The one list of what does not simply pass on both systems: expectations.toml."""

import tomllib
from pathlib import Path

from comparison.races import Race
from comparison.suites import SUITES

FILE = Path(__file__).resolve().parents[1] / "expectations.toml"

_tables = tomllib.loads(FILE.read_text())


def _with_debians(table: dict[str, str]) -> dict[str, str]:
    """What is listed for BusyBox's applets holds for Debian's binary too, unless the cause is in musl."""
    names = [name for name, cause in table.items() if name.startswith("busybox/") and "musl" not in cause]
    return table | {f"debian-{name}": table[name] for name in names}


NOT_RUN = _with_debians(_tables["not-run"])
DIFFERENCES: dict[str, str] = _tables["differences"]
RACES = {
    name: Race(race["cause"], race.get("changes", ()), race.get("unordered", ()))
    for race in _tables["races"]
    for name in race["tests"]
}
FAIL_ON_BOTH = _with_debians(_tables["fail-on-both"])


def all_jobs() -> list[str]:
    """Every job, as SUITE/JOB, whether it is run or not."""
    return [f"{suite.name}/{job}" for suite in SUITES.values() for job in suite.jobs()]
