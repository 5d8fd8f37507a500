"""Prints the targets that `make bench` must build for the benchmark's arguments."""

import contextlib
import io
from collections.abc import Iterator

from bench.__main__ import choose, parse_arguments
from bench.images import Image, ThirdParty


def targets() -> list[str]:
    try:
        # The benchmark itself prints the help, or what is wrong.
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            arguments = parse_arguments()
    except SystemExit:
        return []
    if arguments.show:
        return []
    images = (row.image for group in choose(arguments.rows) for row in group)
    return ["all", *dict.fromkeys(target for image in images for target in _targets_of(image))]


def _targets_of(image: Image) -> Iterator[str]:
    kinds = ("guarded", "native") if image.runs_on_linux else ("guarded",)
    for part in image.parts:
        if isinstance(part, ThirdParty):
            yield from (f"build/programs/{kind}/{part.name}" for kind in kinds)


if __name__ == "__main__":
    print(*targets())
