"""The two ways in which a file fails: it breaks a rule, or it cannot be read at all."""

from enum import Enum

STAGE_NAMES = ("ELF shape", "disassembly", "instruction set", "control transfers", "memory accesses")


class Rule(Enum):
    """Every rule, with its stage. docs/reference/verifier.md explains each."""

    FILE_SIZE = (0, "file-size")
    ELF_MACHINE = (0, "elf-machine")
    ELF_TYPE = (0, "elf-type")
    PROGRAM_HEADERS = (0, "program-headers")
    NOT_OCCLUM = (0, "not-occlum")
    ABI_NOTE = (0, "abi-note")
    STATIC_LINK = (0, "static-link")
    INTERPRETER = (0, "interpreter")
    SEGMENT_LAYOUT = (0, "segment-layout")
    SEGMENT_RIGHTS = (0, "segment-rights")
    CODE_SEGMENT = (0, "code-segment")
    ENTRY_POINT = (0, "entry-point")
    DYNAMIC_TABLE = (0, "dynamic-table")
    RELOCATION = (0, "relocation")

    CODE_LIMIT = (1, "code-limit")
    INVALID_INSTRUCTION = (1, "invalid-instruction")
    OVERLAP = (1, "overlap")
    LEAVES_CODE = (1, "leaves-code")

    FORBIDDEN_INSTRUCTION = (2, "forbidden-instruction")
    FORBIDDEN_REGISTER = (2, "forbidden-register")
    FORBIDDEN_PREFIX = (2, "forbidden-prefix")

    UNGUARDED_BRANCH = (3, "unguarded-branch")
    UNGUARDED_RETURN = (3, "unguarded-return")
    JUMP_INTO_GUARD = (3, "jump-into-guard")
    RETURN_LABEL = (3, "return-label")

    ADDRESSING_MODE = (4, "addressing-mode")
    IMPLICIT_ACCESS = (4, "implicit-access")
    UNGUARDED_STRING = (4, "unguarded-string")
    UNGUARDED_ACCESS = (4, "unguarded-access")
    RIP_ACCESS = (4, "rip-access")
    SHORT_ACCESS = (4, "short-access")
    OUT_OF_RANGE = (4, "out-of-range")
    FS_ACCESS = (4, "fs-access")
    STACK_WRITE = (4, "stack-write")
    LOOSE_STACK = (4, "loose-stack")

    def __init__(self, stage: int, title: str) -> None:
        self.stage = stage
        self.title = title


class Rejection(Exception):
    """The file breaks `rule`. From stage 1 on, `offset` is that of the instruction at fault, in the code."""

    def __init__(self, rule: Rule, detail: str, offset: int | None = None) -> None:
        super().__init__(detail)
        self.rule = rule
        self.detail = detail
        self.offset = offset


class Unusable(Exception):
    """There is no verdict: a file, the key or the decoder cannot be used. The message is one line that says why."""
