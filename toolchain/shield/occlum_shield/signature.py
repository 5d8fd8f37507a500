"""Gives each parameter of a function, and its result, the meaning that its type and its mark call for."""

import re

from occlum_shield.clang import Clang, Mark, Node, Unsupported, children, marks_of, spelling_of
from occlum_shield.datatypes import MAX_BYTES, Pointer, Scalar, Struct, Type, Types, Void
from occlum_shield.interface import (
    MAX_BUFFERS,
    MAX_WORDS,
    Buffer,
    Function,
    Handle,
    NewHandle,
    String,
    Value,
    Word,
    Written,
)

RESULT = "shield_result"


class Signature:
    def __init__(self, clang: Clang, types: Types, node: Node) -> None:
        self._clang, self._types, self._name = clang, types, node["name"]
        self._parameters = children(node, "ParmVarDecl")
        self._indices = {parameter.get("name"): index for index, parameter in enumerate(self._parameters)}
        if node.get("variadic"):
            raise Unsupported("a shield's function cannot take '...'; pass a buffer")
        if children(node, "CompoundStmt"):
            raise Unsupported("the header defines it; make it static, or move its body into the shield")
        if self._name == "main":
            raise Unsupported("the shield's runtime has that name; choose another")
        result, parenthesis, rest = spelling_of(node).partition("(")
        if not parenthesis or rest.startswith("*"):
            raise Unsupported("write it as RESULT NAME(PARAMETERS), with a result that is no function or array")
        try:
            data = types.resolve(result.strip())
            if data.is_const or "volatile" in result.rpartition("*")[2].split():
                raise Unsupported("it is const or volatile, which means nothing to a caller; remove that")
            self._result = self._read_result(data, _only_mark(node))
        except Unsupported as reason:
            raise Unsupported(f"its result: {reason}") from None

    def function(self, number: int, parameters: list[Value]) -> Function:
        function = Function(self._name, number, parameters, self._result)
        if len(function.words) > MAX_WORDS:
            raise Unsupported(f"a call takes at most {MAX_WORDS} numbers and handles; put some into a struct")
        if len(function.buffers) > MAX_BUFFERS:
            raise Unsupported(f"a call takes at most {MAX_BUFFERS} buffers, strings and structs; join some in a struct")
        counts = [value.written for value in parameters if isinstance(value, Buffer) and value.written]
        if len(set(counts)) < len(counts):
            raise Unsupported("two OUT buffers share one count of what is written; give each its own")
        return function

    def _read_result(self, data: Type, mark: Mark | None) -> Word | NewHandle | Buffer | None:
        match data.shape, mark:
            case Void(), None:
                return None
            case Scalar(kind), None:
                return Word(RESULT, data.spelling, kind)
            case Struct(), None:
                return Buffer(RESULT, data.spelling, False, True, self._types.mask_of(data), by_value=True)
            case Pointer(target), Mark("handle"):
                return NewHandle(RESULT, data.spelling, _new_handle_struct(target))
        raise Unsupported("only a number, a struct or HANDLE(type) can be one; for anything else add an OUT parameter")

    def parameter(self, index: int) -> Value:
        node, name = self._parameters[index], f"shield_{index}"
        data, mark = self._types.resolve(spelling_of(node)), _only_mark(node)
        match data.shape, mark:
            case Scalar(kind), None:
                return Word(name, data.spelling, kind)
            case Struct(), None:
                return Buffer(name, data.spelling, True, False, self._types.mask_of(data), by_value=True)
            case Pointer(Type(integer, Scalar("integer"), False)), None if self._is_written(node):
                return Written(name, data.spelling, integer)
            case Pointer(), None:
                raise Unsupported("a pointer needs a mark: IN(count), OUT(count), INOUT(count), STRING or HANDLE(type)")
            case Pointer(Type(shape=Scalar("integer", 1), is_const=True)), Mark("string"):
                return String(name, data.spelling)
            case _, Mark("string"):
                raise Unsupported("STRING is for a 'const char *'; use OUT for text that comes back")
            case Pointer(Type(shape=Pointer(target))), Mark("handle"):
                return NewHandle(name, data.spelling, _new_handle_struct(target))
            case Pointer(target), Mark("handle"):
                return Handle(name, data.spelling, _handle_struct(target), "SHARED" if target.is_const else "EXCLUSIVE")
            case Pointer(target), Mark("frees"):
                return Handle(name, data.spelling, _handle_struct(target), "FREED")
            case Pointer(target), Mark("in" | "out" | "inout" as direction, counts):
                return self._buffer(name, data, target, direction, counts)
        raise Unsupported("only a pointer takes a mark; remove it")

    def _buffer(self, name: str, pointer: Type, element: Type, direction: str, counts: str) -> Buffer:
        if direction != "in" and element.is_const:
            raise Unsupported(f"{direction.upper()} elements come back, so they cannot be const")
        mask = self._types.mask_of(element)
        room, written = _split(counts)
        count = self._count(room)
        if isinstance(count, int) and count * len(mask) > MAX_BYTES:
            raise Unsupported(f"it has {count * len(mask)} bytes, and a call takes at most {MAX_BYTES}")
        return Buffer(
            name, pointer.spelling, direction != "out", direction != "in", mask, count, self._written(written)
        )

    def _count(self, text: str) -> int | Word:
        if re.fullmatch(r"[1-9]\d*", text):
            return int(text)
        names = re.findall(r"(?<![\w.])[A-Za-z_]\w*", re.sub(r"\b(struct|enum) \w+", "", text))
        if text in self._indices:
            if not _only_mark(self._parameters[self._indices[text]]):
                with_count = self.parameter(self._indices[text])
                if isinstance(with_count, Word) and with_count.kind == "integer":
                    return with_count
        elif not self._indices.keys() & names and (values := self._clang.evaluate(text)):
            return values[0]
        raise Unsupported(f"its count, '{text}', must be the name of an integer parameter, or a constant of 0 or more")

    def _written(self, text: str | None) -> Written | Word | None:
        if text is None:
            return None
        if text == "return":
            if isinstance(self._result, Word) and self._result.kind == "integer":
                return self._result
            raise Unsupported("OUT(room, return) needs a function that returns an integer")
        if text in self._indices and not _only_mark(self._parameters[self._indices[text]]):
            match self._types.resolve(spelling_of(self._parameters[self._indices[text]])).shape:
                case Pointer(Type(_, Scalar("integer"), False)):
                    written = self.parameter(self._indices[text])
                    assert isinstance(written, Written)
                    return written
        raise Unsupported(f"'{text}' must be 'return', or a parameter without a mark that points to an integer")

    def _is_written(self, node: Node) -> bool:
        marks = [mark for other in self._parameters for mark in marks_of(other) if mark.kind == "out"]
        return "name" in node and any(_split(mark.argument)[1] == node["name"] for mark in marks)


def _only_mark(node: Node) -> Mark | None:
    marks = marks_of(node)
    if len(marks) > 1:
        raise Unsupported("it has more than one mark; keep one")
    return marks[0] if marks else None


def _split(counts: str) -> tuple[str, str | None]:
    """Into the room, and what is written."""
    both = re.fullmatch(r"(.*?)\s*,\s*(\w+)", counts)
    return (both[1], both[2]) if both else (counts, None)


def _handle_struct(target: Type) -> str:
    match target.shape:
        case Struct(spelling, None):
            return spelling
    raise Unsupported(
        f"a handle points to a struct that the header does not define, so that no caller can follow it; "
        f"'{target.spelling}' is not one"
    )


def _new_handle_struct(target: Type) -> str:
    if target.is_const:
        raise Unsupported("a new handle cannot be const, since its caller may pass it to any function")
    return _handle_struct(target)
