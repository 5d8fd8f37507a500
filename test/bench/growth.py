"""The rows that do the same kind of work at one size and at ten times that, to show a cost that grows too fast."""

from dataclasses import dataclass, replace
from pathlib import Path

from bench.images import Image, Part, compiled
from bench.rows import CommandRow, Timing

FACTOR = 10
# The most time at the larger size, as a multiple of Linux's: in general, and where most of the work is adding pages.
NEAR, NEAR_WITH_PAGES = 3, 6
FILES_IN_A_DIRECTORY = 500

_IMAGE = Image("growth", (compiled("growth"),))


@dataclass(frozen=True)
class Growth:
    """The time of an operation should be the same in both rows."""

    name: str
    title: str
    small: CommandRow
    large: CommandRow


def _row(name: str, title: str, size: int) -> CommandRow:
    return CommandRow(
        name=f"{name}-{size}",
        title=title.format(f"{size:,}"),
        section="scaling",
        target=None,
        pair=name,
        rounds=3,
        image=_IMAGE,
        command=("bin/growth", name),
        operations=size,
    )


def _growth(name: str, title: str, size: int, most_time: int) -> Growth:
    """`title` has a place for the size."""
    large = replace(_row(name, title, FACTOR * size), target=1 / most_time)
    return Growth(name, f"time of {large.title}, against {size:,}", _row(name, title, size), large)


def _sync_growth() -> Growth:
    growth = _growth("sync", "fdatasync of one page of a mapping of {} MiB", 20, NEAR)
    small, large = (
        replace(row, command=(*row.command, str(row.operations)), operations=200)
        for row in (growth.small, growth.large)
    )
    return replace(growth, small=small, large=large)


def _many_files(count: int) -> Part:
    def add(root: Path, native: bool) -> None:
        # Linux never looks at them. They are empty, since some disks take minutes to free so many blocks again.
        for number in range(0 if native else count):
            directory = root / f"data/{number // FILES_IN_A_DIRECTORY}"
            directory.mkdir(exist_ok=True)
            (directory / str(number)).touch()

    return add


def _image_growth() -> Growth:
    """Linux starts no enclave, so only the growth has a target."""
    growth = _growth("image", "hello world, from an image of {} files", 5000, NEAR)
    small, large = (
        replace(
            row,
            target=None,
            image=Image(row.name, (compiled("hello"), _many_files(row.operations))),
            command=("bin/hello",),
            timing=Timing.LAUNCH,
            operations=5,
        )
        for row in (growth.small, growth.large)
    )
    return replace(growth, small=small, large=large)


GROWTHS = (
    _growth("mappings", "one of {} unmerged mappings", 6000, NEAR),
    _growth("threads", "one of {} live threads", 400, NEAR_WITH_PAGES),
    _growth("processes", "one of {} live processes", 300, NEAR_WITH_PAGES),
    _growth("epolls", "closing one of {} epolls on a descriptor", 1900, NEAR),
    _growth("tcp-pairs", "one of {} open TCP pairs", 900, NEAR),
    _growth("directory", "create, stat and unlink of one of {} files", 20_000, NEAR),
    _sync_growth(),
    _growth("heap", "touching and freeing one MiB of {}", 300, NEAR_WITH_PAGES),
    _growth("first-fork", "a first fork, for one MiB of {}", 50, NEAR_WITH_PAGES),
    _image_growth(),
)
GROWTH_ROWS = tuple(row for growth in GROWTHS for row in (growth.small, growth.large))
