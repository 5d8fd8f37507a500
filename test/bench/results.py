"""What a run has measured, and its JSON form. Figures are always worked out from the samples."""

import json
import statistics
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from bench.rows import Row

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Samples:
    """Seconds per operation in each round, on these CPUs."""

    cpus: tuple[int, ...]
    seconds: list[float]

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    @property
    def spread(self) -> float:
        """Half the interquartile range, as a share of the median."""
        if len(self.seconds) < 2:
            return 0.0
        lower, _, upper = statistics.quantiles(self.seconds, method="inclusive")
        return (upper - lower) / 2 / self.median

    def over(self, other: "Samples") -> float:
        """The median ratio of these times to the other's. The samples of one round share the machine's state."""
        return statistics.median(mine / theirs for mine, theirs in zip(self.seconds, other.seconds, strict=True))


@dataclass(frozen=True)
class CodeSize:
    """The bytes in a program's executable segments."""

    native: int
    guarded: int

    @property
    def ratio(self) -> float:
        return self.guarded / self.native


@dataclass(frozen=True)
class Measurement:
    row: Row
    linux: Samples
    libos: Samples
    exits_per_operation: float
    gvisor: Samples | None = None
    code_size: CodeSize | None = None

    @property
    def speed(self) -> float:
        """The LibOS's speed as a multiple of Linux's."""
        return self.linux.over(self.libos)

    @property
    def gvisor_speed(self) -> float | None:
        """gVisor has rounds of its own, so its samples do not pair with Linux's."""
        return self.linux.median / self.gvisor.median if self.gvisor else None


@dataclass
class Results:
    machine: str
    measurements: list[Measurement] = field(default_factory=list)
    # What is missing, and why.
    notes: list[str] = field(default_factory=list)

    @property
    def against_linux(self) -> list[Measurement]:
        return [measurement for measurement in self.measurements if measurement.row.is_against_linux]

    @property
    def against_unshielded(self) -> list[Measurement]:
        return [measurement for measurement in self.measurements if measurement.row.is_against_unshielded]

    @property
    def caption(self) -> str:
        rounds = sorted({measurement.row.rounds for measurement in self.measurements})
        count = f"{rounds[0]} to {rounds[-1]}" if len(rounds) > 1 else "".join(map(str, rounds)) or "no"
        return f"{self.machine}; medians of {count} rounds"

    def save(self, path: Path, summary: list[dict[str, Any]]) -> None:
        """`summary` and each row's speed and medians are for other readers; `load` has no use for them."""
        rows = [_as_json(measurement) for measurement in self.measurements]
        document = {"version": FORMAT_VERSION, "machine": self.machine, "notes": self.notes}
        unfinished = path.with_name(path.name + ".new")
        unfinished.write_text(json.dumps({**document, "summary": summary, "rows": rows}, indent=2) + "\n")
        unfinished.replace(path)

    @classmethod
    def load(cls, path: Path) -> "Results":
        try:
            document = json.loads(path.read_text())
            if document["version"] != FORMAT_VERSION:
                raise ValueError(f"its version is {document['version']}, not {FORMAT_VERSION}")
            measurements = [_from_json(row) for row in document["rows"]]
            return cls(document["machine"], measurements, document["notes"])
        except (KeyError, TypeError) as error:
            raise ValueError(f"a field is missing or wrong ({error})") from None


def _as_json(measurement: Measurement) -> dict[str, Any]:
    def side(samples: Samples | None) -> dict[str, Any] | None:
        return {"median": samples.median, "spread": samples.spread, **asdict(samples)} if samples else None

    return {
        **{key.name: getattr(measurement.row, key.name) for key in fields(Row)},
        "speed": measurement.speed,
        "exits_per_operation": measurement.exits_per_operation,
        "linux": side(measurement.linux),
        "libos": side(measurement.libos),
        "gvisor": side(measurement.gvisor),
        "code_size": measurement.code_size and asdict(measurement.code_size),
    }


def _from_json(row: dict[str, Any]) -> Measurement:
    def side(name: str) -> Samples:
        return Samples(tuple(row[name]["cpus"]), row[name]["seconds"])

    return Measurement(
        Row(**{key.name: row[key.name] for key in fields(Row)}),
        side("linux"),
        side("libos"),
        row["exits_per_operation"],
        row["gvisor"] and side("gvisor"),
        row["code_size"] and CodeSize(**row["code_size"]),
    )
