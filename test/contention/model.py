"""From the counts of a run to the most operations a second that any number of CPUs can make."""

import math
import re
from dataclasses import dataclass

# Nanoseconds for a cache line to move between two cores of a large server.
TRANSFER = 100.0
CPUS = 64


@dataclass(frozen=True)
class Lock:
    """A shared lock or counter, with its takes and the nanoseconds for which it is held in one operation."""

    site: str
    takes: float
    held: float

    @property
    def demand(self) -> float:
        """Nanoseconds of an operation that no other CPU's can overlap. Each take fetches the lock's line."""
        return self.held + self.takes * TRANSFER


def parse_locks(log: str, operations: int) -> list[Lock]:
    """The locks that a counting image reports, the narrowest first."""
    lines = re.findall(r"^contention: (?:libos/trusted/)?(\S+) (\d+) (\d+)$", log, re.MULTILINE)
    locks = [Lock(site, int(takes) / operations, int(held) / operations) for site, takes, held in lines]
    return sorted(locks, key=lambda lock: -lock.demand)


def limit(locks: list[Lock]) -> float:
    """Operations a second, with any number of CPUs."""
    return min((1e9 / lock.demand for lock in locks if lock.demand), default=math.inf)


def speed_up(locks: list[Lock], alone: float) -> float:
    """How many times one CPU's work `CPUS` can do at most, if an operation takes `alone` nanoseconds on one."""
    return min(CPUS, limit(locks) * alone / 1e9)
