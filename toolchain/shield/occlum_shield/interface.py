"""What a shield's header says, and the place in a call that each parameter takes. Both sides' stubs come from this."""

from dataclasses import dataclass, field

REGISTER_WORDS = 3
MAX_WORDS = REGISTER_WORDS + 8
MAX_BUFFERS = 4


@dataclass(frozen=True)
class Value:
    """A parameter or a result. Its name is the generator's own, so that none can clash with the runtime's."""

    name: str
    spelling: str

    @property
    def declaration(self) -> str:
        return f"{self.spelling} {self.name}".replace("* ", "*")


@dataclass(frozen=True)
class Word(Value):
    """A number, of one of the kinds of `Scalar`."""

    kind: str


@dataclass(frozen=True)
class Handle(Value):
    """A handle that the shield gets. It travels as a word."""

    struct: str
    # "SHARED", "EXCLUSIVE" or "FREED".
    use: str


@dataclass(frozen=True)
class NewHandle(Value):
    """A handle that the shield makes: in the result's word, or in a buffer if it is a parameter."""

    struct: str


@dataclass(frozen=True)
class Written(Value):
    """Points to the count of what an OUT buffer got. It travels as that buffer's `written`."""

    integer: str


@dataclass(frozen=True)
class String(Value):
    pass


@dataclass(frozen=True)
class Buffer(Value):
    goes_in: bool
    comes_out: bool
    # Of one element: see `Types.mask_of`.
    mask: bytes
    count: int | Word = 1
    # What says how many elements come back: a parameter, or the result. With None, all do.
    written: Written | Word | None = None
    # A struct, and not a pointer to one.
    by_value: bool = False


@dataclass(frozen=True)
class Function:
    name: str
    # Function 0 gives the hash of the header.
    number: int
    parameters: list[Value]
    result: Word | NewHandle | Buffer | None

    @property
    def words(self) -> list[Word | Handle]:
        return [value for value in self.parameters if isinstance(value, Word | Handle)]

    @property
    def buffers(self) -> list[Buffer | String | NewHandle]:
        buffers = [value for value in self.parameters if isinstance(value, Buffer | String | NewHandle)]
        return [*buffers, self.result] if isinstance(self.result, Buffer) else buffers

    @property
    def has_block(self) -> bool:
        return len(self.words) > REGISTER_WORDS or bool(self.buffers)

    @property
    def freed(self) -> Handle | None:
        """The only parameter, if that is a handle which the function frees."""
        match self.parameters:
            case [Handle(use="FREED") as handle]:
                return handle
        return None


@dataclass
class Interface:
    name: str
    inbox_size: int
    functions: list[Function] = field(default_factory=list)
    # For each type of handle, the function that frees those which a connection leaves.
    destructors: dict[str, Function] = field(default_factory=dict)
    # The size that the stubs take each struct and enum to have.
    sizes: dict[str, int] = field(default_factory=dict)
    hash: int = 0
