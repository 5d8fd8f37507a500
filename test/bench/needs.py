"""Prints the targets that `make bench` must build for the benchmark's arguments."""

import contextlib
import io
from collections.abc import Iterator

from bench.__main__ import choose, parse_arguments
from bench.images import Image, ThirdParty
from bench.keys import KEY_ROWS
from bench.webapp import WEBAPP_ROWS

# What every row needs. `all` would also compile OpenSSL, for the keys shield.
BASE = ["toolchain", "libos", "build/bin/occlum-verify", "build/lib/occlum/translation-runtime"]


def targets() -> list[str]:
    try:
        # The benchmark itself prints the help, or what is wrong.
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            arguments = parse_arguments()
    except SystemExit:
        return []
    if arguments.show:
        return []
    rows = [row for group in choose(arguments.rows) for row in group]
    keys = ["keys"] if any(row in (*KEY_ROWS, *WEBAPP_ROWS) for row in rows) else []
    return [*BASE, *keys, *dict.fromkeys(target for row in rows for target in _targets_of(row.image))]


def _targets_of(image: Image) -> Iterator[str]:
    kinds = ("guarded", "native") if image.runs_on_linux else ("guarded",)
    for part in image.parts:
        if isinstance(part, ThirdParty):
            yield from (f"build/programs/{kind}/{part.name}" for kind in kinds)


if __name__ == "__main__":
    print(*targets())
