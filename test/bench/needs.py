"""Prints the targets that `make bench` must build for the benchmark's arguments."""

import contextlib
import io

from bench.__main__ import choose, parse_arguments
from bench.images import ThirdParty


def targets() -> list[str]:
    try:
        # The benchmark itself prints the help, or what is wrong.
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            arguments = parse_arguments()
    except SystemExit:
        return []
    if arguments.show:
        return []
    parts = (part for group in choose(arguments.rows) for row in group for part in row.image.parts)
    names = dict.fromkeys(part.name for part in parts if isinstance(part, ThirdParty))
    return ["all", *(f"build/programs/{kind}/{name}" for name in names for kind in ("guarded", "native"))]


if __name__ == "__main__":
    print(*targets())
