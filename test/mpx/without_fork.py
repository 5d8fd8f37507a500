"""Turns a self-checking program into one that does not fork, and keeps all the checks that it can.

A line of `main` that runs one function in a child spawns the program again to run it. Any other statement of `main`
that leads to a fork is left out. The result runs on Linux too, which shows that what is left still makes sense.
"""

import re
from collections.abc import Collection
from pathlib import Path

FUNCTION = re.compile(r"^\w[^\n;=]*?(\w+)\([^;{]*\) \{(?: [^\n]*|\n.*?^)\}$", re.MULTILINE | re.DOTALL)
STATEMENT = re.compile(r"^  \S.*?[;}]\n(?=  [^ }]|\n|\})", re.MULTILINE | re.DOTALL)
IN_CHILD = re.compile(r"  (?:RUN\((\w+)\)|CHECK\(IN_CHILD\((\w+)\(\)\) == 0\));\n")
LOCAL_INCLUDE = re.compile(r'^#include "(.*)"', re.MULTILINE)

SPAWN = """
#include <spawn.h>

static void spawn_part(const char *name) {
  pid_t child;
  CHECK(setenv("PART", name, 1) == 0);
  char *command[] = {program_invocation_name, NULL};
  CHECK(posix_spawn(&child, command[0], NULL, NULL, command, environ) == 0);
  CHECK(end_of(child) == 0);
}

"""


def _mentions(text: str, names: Collection[str]) -> bool:
    return any(word in names for word in re.findall(r"\w+", text))


def _forking_names(text: str) -> set[str]:
    names = {"fork", "SYS_fork", "CHILD", "IN_CHILD", "RUN"}
    functions = {found[1]: found[0] for found in FUNCTION.finditer(text) if found[1] != "main"}
    while more := {name for name, body in functions.items() if name not in names and _mentions(body, names)}:
        names |= more
    return names


def convert(source: Path, left_out: Collection[str] = ()) -> str:
    """The new program's text. Statements of `main` that mention a name in `left_out` go too."""
    text = LOCAL_INCLUDE.sub(lambda found: f'#include "{source.parent / found[1]}"', source.read_text())
    headers = "".join(Path(header).read_text() for header in LOCAL_INCLUDE.findall(text))
    unwanted = _forking_names(headers + text) | set(left_out)
    parts = []

    def convert_statement(statement: re.Match[str]) -> str:
        in_child = IN_CHILD.fullmatch(statement[0])
        if in_child and (name := in_child[1] or in_child[2]) not in unwanted:
            parts.append(name)
            return f'  spawn_part("{name}");\n'
        return "" if _mentions(statement[0], unwanted) else statement[0]

    start = text.index("\nint main(") + 1
    heading, body = text[start:].split("\n", 1)
    body = STATEMENT.sub(convert_statement, body)
    dispatch = "".join(
        f'  if (getenv("PART") && !strcmp(getenv("PART"), "{name}"))\n    return {name}(), 0;\n' for name in parts
    )
    return f"{text[:start]}{SPAWN}{heading}\n{dispatch}{body}"
