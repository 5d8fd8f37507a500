"""Shows results as tables, which are also Markdown."""

from collections.abc import Sequence

from bench.results import Measurement, Results, Samples
from bench.summary import Figure, summarize

TIMES = "\N{MULTIPLICATION SIGN}"
LEFT_OUT = "Simulation leaves out the cost of memory encryption and of adding pages."


def markdown(results: Results) -> str:
    measurements = results.measurements
    sizes = [
        (each.row.name, f"{size.native:,}", f"{size.guarded:,}", ratio(size.ratio))
        for each in measurements
        if (size := each.code_size)
    ]
    parts = [
        f"{results.caption}. {LEFT_OUT}",
        _table(
            ("Work", "Linux", "gVisor", "LibOS", "Speed", "Target", "Exits per operation"),
            [_measurement_cells(measurement) for measurement in results.against_linux],
        ),
        _table(
            ("Work", "Without a shield", "gVisor", "With a shield", "Speed", "Target", "Exits per operation"),
            [_measurement_cells(measurement) for measurement in results.against_unshielded],
        ),
        _table(("Figure", "Linux", "LibOS", "Target"), [_figure_cells(figure) for figure in summarize(measurements)]),
        _table(("Bytes of code", "Native", "Guarded", "Ratio"), sizes),
        "\n".join(f"- {note}" for note in results.notes),
    ]
    return "\n\n".join(filter(None, parts))


def ratio(value: float) -> str:
    return _three_digits(value) + TIMES


def _table(headings: Sequence[str], body: Sequence[Sequence[str]]) -> str:
    """Leaves out the columns that are empty."""
    columns = [column for column in zip(headings, *body, strict=True) if any(column[1:])]
    if not columns:
        return ""
    widths = [max(map(len, column)) for column in columns]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]

    def line(cells: Sequence[str]) -> str:
        figures = (cell.rjust(width) for cell, width in zip(cells[1:], widths[1:], strict=True))
        return "| " + " | ".join([cells[0].ljust(widths[0]), *figures]) + " |"

    first, *others = zip(*columns, strict=True)
    return "\n".join(map(line, [first, rule, *others]))


def _measurement_cells(measurement: Measurement) -> tuple[str, ...]:
    row = measurement.row

    def figure(samples: Samples | None) -> str:
        if not samples:
            return ""
        value = f"{1 / samples.median:,.0f} MiB/s" if row.moves_mib else _duration(samples.median)
        return f"{value} ±{samples.spread:.0%}" if len(samples.seconds) > 1 else value

    sides = map(figure, (measurement.linux, measurement.gvisor, measurement.libos))
    target = "" if row.target is None else f"{_short(row.target)}{TIMES} {_verdict(measurement.speed >= row.target)}"
    exits = _three_digits(measurement.exits_per_operation) + (" per MiB" if row.moves_mib else "")
    # The count is a difference between two runs. A busy virtual CPU is pre-empted, so it is never truly zero.
    return (
        row.title,
        *sides,
        ratio(measurement.speed),
        target,
        exits if measurement.exits_per_operation else "in the noise",
    )


def _figure_cells(figure: Figure) -> tuple[str, ...]:
    limit = f"at most {figure.at_most}" if figure.at_most else f"at least {figure.at_least}"
    target = "" if figure.met is None else f"{limit}{figure.unit} {_verdict(figure.met)}"
    linux = _three_digits(figure.linux) + figure.unit if figure.linux else ""
    # Some targets are a few per cent from 1.
    value = f"{figure.libos:.3f}" if 1 <= figure.libos < 1.1 else _three_digits(figure.libos)
    return figure.title, linux, value + figure.unit, target


def _short(target: float) -> str:
    return f"{target:.3g}" if target >= 0.8 else f"{target:.2g}"


def _verdict(met: bool) -> str:
    return "met" if met else "missed"


def _duration(seconds: float) -> str:
    for unit, scale in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= scale:
            return f"{_three_digits(seconds / scale)} {unit}"
    return f"{_three_digits(seconds / 1e-9)} ns"


def _three_digits(value: float) -> str:
    if value >= 100:
        return f"{value:,.0f}"
    return f"{value:.3g}" if value >= 0.001 else f"{value:.6f}".rstrip("0").rstrip(".")
