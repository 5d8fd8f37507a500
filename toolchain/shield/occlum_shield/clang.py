"""Asks clang about a header: for its syntax tree, and for the values of constants."""

import json
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

Node = dict[str, Any]


class Failure(Exception):
    """Ends the generator. Its text is a whole message."""


class Unsupported(Exception):
    """Says what is wrong with a declaration, and how to mend it. Whoever catches it adds the place."""


@dataclass(frozen=True)
class Clang:
    command: Sequence[str]
    header: str

    def declarations(self) -> list[Node]:
        """Those of the header and of all that it includes, with the file and line in every location."""
        done = self._dump("-D__occlum_shield_generator__", self.header)
        if done.returncode != 0:
            raise Failure(done.stderr.rstrip())
        last: Node = {}

        def complete(node: Node) -> Node:
            # Clang leaves out a file or line that is the same as in the location before.
            if "offset" in node:
                last.update({key: node[key] for key in ("file", "line") if key in node})
                node.update(last)
            return node

        return children(json.loads(done.stdout, object_hook=complete))

    def evaluate(self, *expressions: str) -> list[int] | None:
        """Returns None unless each is an integer constant, and none is negative."""
        arrays = ", ".join(f"char (*)[({text}) < 0 ? -1 : ({text})]" for text in expressions)
        probe = f"typedef void shield_probe({arrays});"
        done = self._dump("-Xclang", "-ast-dump-filter=shield_probe", "-include", self.header, "-", source=probe)
        if done.returncode != 0:
            return None
        values = re.findall(r"char \(\*\)\[(\d+)\]", spelling_of(json.loads(done.stdout)))
        return [int(value) for value in values] if len(values) == len(expressions) else None

    def _dump(self, *arguments: str, source: str = "") -> subprocess.CompletedProcess[str]:
        command = [*self.command, "-w", "-fsyntax-only", "-Xclang", "-ast-dump=json", "-xc", *arguments]
        return subprocess.run(command, input=source, capture_output=True, encoding="utf-8", errors="replace")


def children(node: Node, kind: str | None = None) -> list[Node]:
    return [child for child in node.get("inner", []) if kind in (None, child.get("kind"))]


def descendants(node: Node, kind: str) -> list[Node]:
    own = [node] if node.get("kind") == kind else []
    return own + [found for child in children(node) for found in descendants(child, kind)]


def spelling_of(node: Node) -> str:
    return str(node["type"]["qualType"])


def location_of(node: Node) -> Node:
    location: Node = node.get("loc", {})
    return location.get("expansionLoc", location)  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Mark:
    """One of the macros of <occlum/shield.h>."""

    kind: str
    argument: str


def marks_of(node: Node) -> list[Mark]:
    marks = []
    for attribute in children(node, "AnnotateAttr"):
        texts = [literal["value"][1:-1] for literal in descendants(attribute, "StringLiteral")]
        if len(texts) == 2 and texts[0].startswith("shield ") and not attribute.get("inherited"):
            marks.append(Mark(texts[0].removeprefix("shield "), texts[1]))
    return marks
