"""Works out what a C type is made of, from clang's spelling of it, and refuses those that cannot cross."""

import re
from dataclasses import dataclass

from occlum_shield.clang import Clang, Node, Unsupported, children, spelling_of

MAX_BYTES = 16 << 20
BUFFER_ALIGNMENT = 64

_INTEGERS = {"char": 1, "short": 2, "int": 4, "long": 8, "long long": 8}
_QUALIFIERS = re.compile(r"\b(?:const|volatile|restrict|_Nonnull|_Nullable)\b")


@dataclass(frozen=True)
class Void:
    pass


@dataclass(frozen=True)
class Scalar:
    # "integer", "bool", "float" or "double".
    kind: str
    # None for an enum, whose size only the compiler knows.
    size: int | None


@dataclass(frozen=True)
class Struct:
    # A tag, or for a struct that has none, the name of its typedef.
    spelling: str
    definition: Node | None


@dataclass(frozen=True)
class Array:
    element: "Type"
    count: int


@dataclass(frozen=True)
class Pointer:
    target: "Type"


@dataclass(frozen=True)
class Type:
    spelling: str
    shape: Void | Scalar | Struct | Array | Pointer
    is_const: bool = False


class Types:
    def __init__(self, clang: Clang, declarations: list[Node]) -> None:
        self._clang = clang
        self._typedefs: dict[str, Node] = {}
        self._records: dict[str, Node] = {}
        self._masks: dict[str, bytes] = {}
        # Of each type whose size the compiler was asked for.
        self.sizes: dict[str, int] = {}
        for node in declarations:
            self._note(node)

    def _note(self, node: Node) -> None:
        if node["kind"] == "TypedefDecl":
            self._typedefs.setdefault(node["name"], node)
        elif node["kind"] == "RecordDecl" and node.get("completeDefinition"):
            self._records[f"{node['tagUsed']} {node['name']}" if node.get("name") else node["id"]] = node
            for inner in children(node, "RecordDecl"):
                self._note(inner)

    def resolve(self, spelling: str) -> Type:
        if re.search(r"\((unnamed|anonymous)", spelling):
            raise Unsupported("its type has no name; give it a tag or a typedef")
        if "(*" in spelling or spelling.endswith(")"):
            raise Unsupported(f"'{spelling}' cannot cross to a shield, which has no callbacks; use plain data")
        if array := re.fullmatch(r"([^\[]*)\[(\d*)\](.*)", spelling):
            if not int(array[2] or 0):
                raise Unsupported(f"'{spelling}' has no fixed size; pass its elements as a buffer of their own")
            element = self.resolve(array[1] + array[3])
            return Type(spelling, Array(element, int(array[2])), element.is_const)
        target, star, last = spelling.rpartition("*")
        is_const = "const" in last.split()
        if star:
            return Type(target + star, Pointer(self.resolve(target.strip())), is_const)
        name = " ".join(_QUALIFIERS.sub("", last).split())
        if name in self._typedefs:
            named = self._resolve_typedef(self._typedefs[name])
            return Type(name, named.shape, is_const or named.is_const)
        return Type(name, self._shape_of(name), is_const)

    def _resolve_typedef(self, typedef: Node) -> Type:
        # Clang spells a struct that has no tag as if the typedef's name were one.
        inner = children(typedef)[0]
        is_const = "const" in inner.get("qualifiers", "")
        if inner["kind"] == "QualType":
            inner = children(inner)[0]
        record = self._records.get(inner["decl"]["id"]) if inner["kind"] == "RecordType" else None
        if record and record["tagUsed"] == "struct":
            return Type(typedef["name"], Struct(typedef["name"], record), is_const)
        return self.resolve(spelling_of(typedef))

    def _shape_of(self, name: str) -> Void | Scalar | Struct:
        first, _, rest = name.partition(" ")
        if size := _INTEGERS.get(rest if first in ("signed", "unsigned") else name):
            return Scalar("integer", size)
        match first:
            case "void":
                return Void()
            case "_Bool" | "bool":
                return Scalar("bool", 1)
            case "float" | "double":
                return Scalar(name, 4 if name == "float" else 8)
            case "enum":
                return Scalar("integer", None)
            case "struct":
                return Struct(name, self._records.get(name))
            case "union":
                raise Unsupported(f"'{name}' is a union, whose unused bytes would leak; use a struct or bytes")
        raise Unsupported(f"'{name}' cannot cross to a shield; use integers of up to 64 bits, float or double")

    def mask_of(self, data: Type) -> bytes:
        """A byte for each of the type's, with the bits that are part of its value: none in padding, one in a bool."""
        match data.shape:
            case Void():
                return b"\xff"
            case Scalar("bool"):
                return b"\x01"
            case Scalar(_, size):
                return b"\xff" * (size or self._measure(data.spelling)[0])
            case Array(element, count):
                mask = self.mask_of(element)
                _check_size(data.spelling, len(mask) * count)
                return mask * count
            case Struct(spelling, definition):
                if definition is None:
                    raise Unsupported(f"'{spelling}' is not defined; define it, or pass it as HANDLE({spelling})")
                if spelling not in self._masks:
                    self._masks[spelling] = self._lay_out(spelling, definition)
                return self._masks[spelling]
            case Pointer():
                raise Unsupported(f"'{data.spelling}' is a pointer, which means nothing in another window")

    def _lay_out(self, spelling: str, definition: Node) -> bytes:
        fields = {}
        for field in children(definition, "FieldDecl"):
            try:
                if field.get("isBitfield"):
                    raise Unsupported("it is a bit-field; use a whole integer")
                mask = self.mask_of(self.resolve(spelling_of(field)))
                fields[field["name"]] = mask
            except Unsupported as reason:
                raise Unsupported(f"field '{field.get('name', '')}' of '{spelling}': {reason}") from None
        size, *offsets = self._measure(spelling, *(f"__builtin_offsetof({spelling}, {name})" for name in fields))
        whole = bytearray(size)
        for offset, mask in zip(offsets, fields.values(), strict=True):
            whole[offset : offset + len(mask)] = mask
        return bytes(whole)

    def _measure(self, spelling: str, *more: str) -> list[int]:
        """Returns the size, and then the values of `more`."""
        values = self._clang.evaluate(f"_Alignof({spelling})", f"sizeof({spelling})", *more)
        if values is None:
            raise Unsupported(f"clang cannot give the layout of '{spelling}'; declare it outside the function")
        alignment, size, *rest = values
        if alignment > BUFFER_ALIGNMENT:
            raise Unsupported(f"'{spelling}' is aligned to {alignment} bytes, and the most is {BUFFER_ALIGNMENT}")
        _check_size(spelling, size)
        self.sizes[spelling] = size
        return [size, *rest]


def _check_size(spelling: str, size: int) -> None:
    if not 0 < size <= MAX_BYTES:
        raise Unsupported(f"'{spelling}' has {size} bytes, and a call takes from 1 to {MAX_BYTES}")
