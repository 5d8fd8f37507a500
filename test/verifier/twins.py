"""Reads cases/*.txt, and cases/mpx/*.txt for MPX guards: hostile programs, each with an accepted twin one step away.

    [rule]
    name: statement; statement <hostile|legal> ...; statement

The part in angle brackets is the only difference between the two. The rule must fire at the statement that starts
with `!`, or else at the one in which the difference starts. A case follows a label, and ud2 follows it unless it ends
in `$`. A line that starts with a space continues the one before.
"""

import re
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

from verifier.binaries import HERE, assemble_sections

TRAP_SIZE = 4

_DIFFERENCE = re.compile(r"<([^<|>]*)\|([^<|>]*)>")


class Case(NamedTuple):
    name: str
    rule: str
    hostile: str  # with `!` before the statement at fault
    legal: str


def _parse(line, rule):
    name, text = line.split(": ", 1)
    (difference,) = _DIFFERENCE.finditer(text)
    before, after = text[: difference.start()], text[difference.end() :]
    hostile, legal = (before + choice + after for choice in difference.groups())
    if "!" not in hostile:
        statement = before.rfind(";") + 1
        hostile = f"{hostile[:statement]}!{hostile[statement:]}"
    return Case(name, rule, hostile, legal.replace("!", ""))


def read_cases(guards="window"):
    cases = []
    for path in sorted((HERE / ("cases/mpx" if guards == "mpx" else "cases")).glob("*.txt")):
        for line in path.read_text().replace("\n ", " ").splitlines():
            if line.startswith("["):
                rule = line.strip("[]")
            elif line and not line.startswith("#"):
                cases.append(_parse(line, rule))
    return cases


def _section(name, statements):
    """One program's code: the trap, the entry label and the case. A second section holds the offset of the fault."""
    ending = "" if statements.endswith("$") else "ud2"
    marker = f'.section "{name}.fault"\n.long "{name}.at" - "{name}.start"' if "!" in statements else ""
    statements = statements.removesuffix("$").replace("!", f'"{name}.at": ')
    return f"""
        .section "{name}", "ax"
        "{name}.start":
        .set trap, .
        ud1 %r11d, %r11d
        label
        {statements}
        {ending}
        {marker}
    """


class Assembled(NamedTuple):
    hostile: bytes
    legal: bytes
    fault: int  # the offset of the hostile instruction


@cache
def assemble_cases(guards="window"):
    """The code of each case, whose entry label is at TRAP_SIZE."""
    cases = read_cases(guards)
    source = "".join(_section(case.name, case.hostile) + _section(f"{case.name}.twin", case.legal) for case in cases)
    with tempfile.TemporaryDirectory() as directory:
        sections = assemble_sections(source, Path(directory), guards)
    return {
        case: Assembled(
            sections[case.name], sections[f"{case.name}.twin"], int.from_bytes(sections[f"{case.name}.fault"], "little")
        )
        for case in cases
    }
