"""Draws results as one SVG chart: a bar for each row, from Linux's speed to the LibOS's, on a logarithmic axis.

The chart has a background of its own, so it can be read on any page, and dark colours for a reader who prefers them.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from xml.sax.saxutils import escape

from bench.report import LEFT_OUT, TIMES
from bench.results import Results
from bench.summary import summarize

WIDTH = 860
MARGIN = 20
AXIS_LEFT, AXIS_RIGHT = 330, 770
TOP = 112
LINE_HEIGHT = 20
SECTION_GAP = 10

STYLE = """
svg { font: 13px system-ui, "DejaVu Sans", sans-serif }
.page { fill: #ffffff; stroke: #d0d7de } text { fill: #1f2328 } .faint { fill: #59636e; font-size: 12px }
.grid { stroke: #e4e8ec } .linux { stroke: #59636e } .target { stroke: #1f2328; stroke-width: 2 }
.faster { fill: #2f81f7 } .slower { fill: #e8833a } .gvisor { fill: #ffffff; stroke: #59636e; stroke-width: 1.5 }
.title { font-size: 16px; font-weight: 600 } .middle { text-anchor: middle } .end { text-anchor: end }
@media (prefers-color-scheme: dark) {
  .page { fill: #0d1117; stroke: #3d444d } text { fill: #e6edf3 } .faint { fill: #9198a1 }
  .grid { stroke: #262c36 } .linux { stroke: #9198a1 } .target { stroke: #e6edf3 }
  .gvisor { fill: #0d1117; stroke: #9198a1 }
}
"""


@dataclass(frozen=True)
class Bar:
    """Speeds are multiples of Linux's."""

    section: str
    title: str
    speed: float
    target: float | None
    gvisor: float | None = None


@dataclass(frozen=True)
class Axis:
    """From one power of ten to another."""

    lowest: int
    highest: int

    @classmethod
    def around(cls, bars: Sequence[Bar]) -> "Axis":
        speeds = [1.0, *(speed for bar in bars for speed in (bar.speed, bar.target, bar.gvisor) if speed)]
        return cls(math.floor(math.log10(min(speeds))), max(1, math.ceil(math.log10(max(speeds)))))

    def position(self, speed: float) -> float:
        share = (math.log10(speed) - self.lowest) / (self.highest - self.lowest)
        return round(AXIS_LEFT + share * (AXIS_RIGHT - AXIS_LEFT), 1)


def svg(results: Results) -> str:
    bars = _bars(results)
    axis = Axis.around(bars)
    shapes: list[str] = []
    y = TOP
    for _, section in itertools.groupby(bars, lambda bar: bar.section):
        for bar in section:
            shapes += _draw_bar(bar, axis, y + LINE_HEIGHT // 2)
            y += LINE_HEIGHT
        y += SECTION_GAP
    height = y + 32
    elements = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}">',
        f"<title>Speed against native Linux</title><style>{STYLE}</style>",
        f'<rect class="page" x="0.5" y="0.5" width="{WIDTH - 1}" height="{height - 1}" rx="8"/>',
        _text(MARGIN, 28, "Speed against native Linux", "title"),
        _text(MARGIN, 50, results.caption, "faint"),
        *_draw_legend(76, with_gvisor=any(bar.gvisor for bar in bars)),
        *_draw_grid(axis, y - SECTION_GAP),
        *shapes,
        _text(MARGIN, y + 10, LEFT_OUT, "faint"),
        "</svg>",
    ]
    return "\n".join(elements) + "\n"


def _bars(results: Results) -> list[Bar]:
    """The programs that measure the guards appear as their mean and their worst. Scaling is not a speed."""
    bars = [
        Bar(row.section, row.title, each.speed, row.target, each.gvisor_speed)
        for each in results.against_linux
        if (row := each.row).section not in ("guards", "scaling", "concurrency")
    ]
    for figure in summarize(results.measurements):
        if figure.name.startswith("guards-"):
            title = figure.title.replace("time with guards", "CPU-bound").replace("geometric ", "")
            bars.append(Bar("guards", title, 1 / figure.libos, figure.at_most and 1 / figure.at_most))
    return bars


def _draw_bar(bar: Bar, axis: Axis, y: int) -> Iterator[str]:
    left, right = sorted((axis.position(1), axis.position(bar.speed)))
    yield _text(MARGIN, y, bar.title)
    yield _box(left, y, max(1, right - left), "faster" if bar.speed >= 1 else "slower")
    if bar.target:
        yield _line(axis.position(bar.target), y - 8, y + 8, "target")
    if bar.gvisor:
        yield _dot(axis.position(bar.gvisor), y)
    yield _text(WIDTH - MARGIN, y, (f"{bar.speed:,.0f}" if bar.speed >= 10 else f"{bar.speed:.2g}") + TIMES, "end")


def _draw_grid(axis: Axis, bottom: int) -> Iterator[str]:
    for power in range(axis.lowest, axis.highest + 1):
        x = axis.position(10.0**power)
        yield _line(x, TOP, bottom, "grid" if power else "linux")
        yield _text(x, TOP - 10, f"{10.0**power:g}{TIMES}" if power else "Linux", "faint middle")


def _draw_legend(y: int, *, with_gvisor: bool) -> Iterator[str]:
    keys = [
        (_box(0, y, 14, "faster"), "LibOS, faster"),
        (_box(0, y, 14, "slower"), "LibOS, slower"),
        (_line(7, y - 8, y + 8, "target"), "target"),
        *([(_dot(7, y), "gVisor")] if with_gvisor else []),
    ]
    x = MARGIN
    for shape, meaning in keys:
        yield f'<g transform="translate({x})">{shape}{_text(20, y, meaning, "faint")}</g>'
        x += 44 + 7 * len(meaning)


def _text(x: float, middle: float, content: str, style: str = "") -> str:
    return f'<text class="{style}" x="{x}" y="{middle + 4}">{escape(content)}</text>'


def _box(left: float, middle: float, width: float, style: str) -> str:
    return f'<rect class="{style}" x="{left}" y="{middle - 6}" width="{width:.1f}" height="12"/>'


def _line(x: float, top: float, bottom: float, style: str) -> str:
    return f'<line class="{style}" x1="{x}" y1="{top}" x2="{x}" y2="{bottom}"/>'


def _dot(x: float, y: float) -> str:
    return f'<circle class="gvisor" cx="{x}" cy="{y}" r="3.5"/>'
