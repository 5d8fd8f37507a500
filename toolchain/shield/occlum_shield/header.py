"""Reads a shield's header into an `Interface`, and reports each declaration that cannot be part of one."""

import contextlib
import hashlib
import re
from collections.abc import Iterator
from pathlib import Path

from occlum_shield.clang import Clang, Failure, Mark, Node, Unsupported, children, location_of, marks_of
from occlum_shield.datatypes import MAX_BYTES, Types
from occlum_shield.interface import Function, Handle, Interface, NewHandle
from occlum_shield.signature import Signature

# Raise it when the stubs change how they lay a call out.
WIRE_VERSION = 1

_TOKEN_OR_COMMENT = re.compile(rb"""("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|\w+)|//[^\n]*|/\*.*?\*/|(\S)""", re.DOTALL)


def read_interface(clang: Clang) -> Interface:
    return _Reader(clang).read()


class _Reader:
    def __init__(self, clang: Clang) -> None:
        self._clang = clang
        self._errors: list[str] = []
        declarations = clang.declarations()
        self._types = Types(clang, declarations)
        self._own = [node for node in declarations if _is_in_main_file(node)]
        self._interface = Interface(name="", inbox_size=MAX_BYTES, sizes=self._types.sizes)

    def read(self) -> Interface:
        functions = []
        for node in self._own:
            with self._blame(node, f"'{node.get('name')}'"):
                if node["kind"] == "VarDecl":
                    self._read_variable(node)
                elif node["kind"] == "FunctionDecl" and node.get("storageClass") != "static":
                    functions.append((node, self._read_function(node)))
        if not self._errors:
            self._check_whole(functions)
        if self._errors:
            raise Failure("\n".join(self._errors))
        self._interface.hash = self._hash()
        return self._interface

    @contextlib.contextmanager
    def _blame(self, node: Node, subject: str) -> Iterator[None]:
        try:
            yield
        except Unsupported as reason:
            place = location_of(node)
            subject = "" if node.get("name") == "shield_declaration" else f"{subject}: "
            self._errors.append(f"{place['file']}:{place['line']}:{place['col']}: error: {subject}{reason}")

    def _read_variable(self, node: Node) -> None:
        match marks_of(node):
            case [Mark("name", name)]:
                if self._interface.name:
                    raise Unsupported("a header can have only one SHIELD")
                if not re.fullmatch(r"[\w-][\w.-]{0,63}", name, re.ASCII):
                    raise Unsupported(
                        f"SHIELD({name}): write up to 64 letters, digits, '_', '-' and '.', with no quotes"
                    )
                self._interface.name = name
            case [Mark("inbox", size)]:
                values = self._clang.evaluate(size)
                if not values or not 0 < values[0] <= MAX_BYTES:
                    raise Unsupported(f"SHIELD_INBOX({size}): the size must be a constant from 1 to {MAX_BYTES}")
                self._interface.inbox_size = values[0]
            case _ if node.get("storageClass") != "static":
                raise Unsupported("a shield and its caller share no variables; add a function that returns it")

    def _read_function(self, node: Node) -> Function:
        name = node["name"]
        for other in self._interface.functions:
            if name == other.name:
                raise Unsupported("it is declared twice; keep one declaration")
            if name == f"{other.name}_try" or other.name == f"{name}_try":
                raise Unsupported(f"it clashes with '{other.name}', since each function gets a twin NAME_try")
        signature = Signature(self._clang, self._types, node)
        parameters = []
        for index, parameter in enumerate(children(node, "ParmVarDecl")):
            label = f"'{parameter['name']}'" if parameter.get("name") else index + 1
            with self._blame(parameter, f"parameter {label} of '{name}'"):
                parameters.append(signature.parameter(index))
        function = signature.function(len(self._interface.functions) + 1, parameters)
        self._interface.functions.append(function)
        return function

    def _check_whole(self, functions: list[tuple[Node, Function]]) -> None:
        if not self._interface.name:
            self._errors.append(f"{self._clang.header}: error: the shield has no name; add SHIELD(name);")
        if not functions:
            self._errors.append(f"{self._clang.header}: error: the header declares no function for the shield")
        destructors = self._interface.destructors
        for _, function in functions:
            if function.freed:
                destructors.setdefault(function.freed.struct, function)
        for node, function in functions:
            with self._blame(node, f"'{function.name}'"):
                for value in (*function.parameters, function.result):
                    if isinstance(value, Handle | NewHandle) and value.struct not in destructors:
                        raise Unsupported(f"nothing frees its handle; add a function of one FREES({value.struct})")

    def _hash(self) -> int:
        """The tokens cover constants that both sides rely on, and the rest what other files and flags decide."""
        text = Path(self._clang.header).read_bytes()
        tokens = [word or sign for word, sign in _TOKEN_OR_COMMENT.findall(text) if word or sign]
        described = repr((WIRE_VERSION, tokens, self._interface.functions))
        return int.from_bytes(hashlib.sha256(described.encode()).digest()[:8])


def _is_in_main_file(node: Node) -> bool:
    place = location_of(node)
    return "offset" in place and "includedFrom" not in place and not node.get("isImplicit")
