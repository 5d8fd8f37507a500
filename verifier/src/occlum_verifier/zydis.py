"""The few parts of libzydis 4.0 that the verifier calls. A test checks these layouts against Zydis's headers."""

import ctypes
from ctypes import c_char, c_char_p, c_int, c_int64, c_size_t, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from functools import cache

from .errors import Unusable

MAX_INSTRUCTION_LENGTH = 15
MAX_OPERAND_COUNT = 10

MACHINE_MODE_LONG_64 = 0
STACK_WIDTH_64 = 2
INSTRUCTION_ENCODING_LEGACY = 0
INSTRUCTION_ENCODING_VEX = 3
OPERAND_TYPE_REGISTER = 1
OPERAND_TYPE_MEMORY = 2
OPERAND_VISIBILITY_HIDDEN = 3
OPERAND_ACTION_MASK_WRITE = 0x0A
MEMOP_TYPE_VSIB = 4
PREFIX_TYPE_MANDATORY = 2
BRANCH_TYPE_FAR = 3
ATTRIB_HAS_MODRM = 1

_FAILURE_BIT = 1 << 31


class DecodedOperand(ctypes.Structure):
    """ZydisDecodedOperand, with its union seen as a memory operand. A register's number lies where `mem_type` does."""

    _fields_ = (
        ("id", c_uint8),
        ("visibility", c_int),
        ("actions", c_uint8),
        ("encoding", c_int),
        ("size", c_uint16),
        ("element_type", c_int),
        ("element_size", c_uint16),
        ("element_count", c_uint16),
        ("attributes", c_uint8),
        ("type", c_int),
        ("_union_alignment", c_int64 * 0),
        ("mem_type", c_int),
        ("mem_segment", c_int),
        ("mem_base", c_int),
        ("mem_index", c_int),
        ("mem_scale", c_uint8),
        ("mem_disp", c_int64 * 2),
    )


class RawPrefix(ctypes.Structure):
    _fields_ = (("type", c_int), ("value", c_uint8))


class RawDisplacement(ctypes.Structure):
    _fields_ = (("value", c_int64), ("size", c_uint8), ("offset", c_uint8))


class RawImmediate(ctypes.Structure):
    _fields_ = (
        ("is_signed", c_uint8),
        ("is_relative", c_uint8),
        ("value", c_int64),
        ("size", c_uint8),
        ("offset", c_uint8),
    )


class DecodedInstruction(ctypes.Structure):
    """ZydisDecodedInstruction, with `meta` and `raw` flattened and the parts that nothing reads left opaque."""

    _fields_ = (
        ("machine_mode", c_int),
        ("mnemonic", c_int),
        ("length", c_uint8),
        ("encoding", c_int),
        ("opcode_map", c_int),
        ("opcode", c_uint8),
        ("stack_width", c_uint8),
        ("operand_width", c_uint8),
        ("address_width", c_uint8),
        ("operand_count", c_uint8),
        ("operand_count_visible", c_uint8),
        ("attributes", c_uint64),
        ("cpu_flags", c_void_p),
        ("fpu_flags", c_void_p),
        ("avx", c_int * 9),
        ("meta_category", c_int),
        ("meta_isa_set", c_int),
        ("meta_isa_ext", c_int),
        ("meta_branch_type", c_int),
        ("meta_exception_class", c_int),
        ("raw_prefix_count", c_uint8),
        ("raw_prefixes", RawPrefix * MAX_INSTRUCTION_LENGTH),
        ("raw_encoding2", c_int),
        ("raw_evex", c_uint8 * 15),
        ("raw_modrm", c_uint8 * 4),
        ("raw_sib", c_uint8 * 4),
        ("raw_disp", RawDisplacement),
        ("raw_imm", RawImmediate * 2),
    )


class DisassembledInstruction(ctypes.Structure):
    _fields_ = (
        ("runtime_address", c_uint64),
        ("info", DecodedInstruction),
        ("operands", DecodedOperand * MAX_OPERAND_COUNT),
        ("text", c_char * 96),
    )


class DecoderState(ctypes.Structure):
    _fields_ = (("machine_mode", c_int), ("stack_width", c_int), ("decoder_mode", c_uint8 * 9))


@cache
def _library() -> ctypes.CDLL:
    # The name pins the minor version, since 4.1 lays the structures out differently.
    try:
        library = ctypes.CDLL("libZydis.so.4.0")
    except OSError as error:
        raise Unusable(f"cannot load Zydis 4.0 ({error}); on Debian 12, install libzydis4.0") from error
    library.ZydisDecoderDecodeFull.argtypes = (c_void_p, c_char_p, c_size_t, c_void_p, c_void_p)
    library.ZydisDecoderDecodeFull.restype = c_uint32
    library.ZydisDisassembleATT.argtypes = (c_int, c_uint64, c_char_p, c_size_t, c_void_p)
    library.ZydisDisassembleATT.restype = c_uint32
    return library


def load() -> None:
    """Fails now if the library is missing, so that no file gets the blame."""
    _library()


def version() -> int:
    _library().ZydisGetVersion.restype = c_uint64
    return int(_library().ZydisGetVersion())


@cache
def name_of(enumeration: str, value: int) -> str:
    """Zydis's name for a value of `Mnemonic`, `Register`, `ISASet` or `Category`."""
    to_string = getattr(_library(), f"Zydis{enumeration}GetString")
    to_string.restype = c_char_p
    name: bytes = to_string(value)
    return name.decode()


class Decoder:
    """Decodes 64-bit code into `instruction` and `operands`, which each call overwrites."""

    def __init__(self) -> None:
        self.instruction = DecodedInstruction()
        self.operands = (DecodedOperand * MAX_OPERAND_COUNT)()
        self._state = DecoderState()
        _library().ZydisDecoderInit(ctypes.byref(self._state), MACHINE_MODE_LONG_64, STACK_WIDTH_64)

    def decode(self, code: bytes) -> bool:
        status: int = _library().ZydisDecoderDecodeFull(
            ctypes.byref(self._state), code, len(code), ctypes.byref(self.instruction), self.operands
        )
        return not status & _FAILURE_BIT


def format_instruction(code: bytes, address: int) -> str:
    """The instruction that `code` starts with, in AT&T syntax, or its first bytes if it is not one."""
    result = DisassembledInstruction()
    if (
        _library().ZydisDisassembleATT(MACHINE_MODE_LONG_64, address, code, len(code), ctypes.byref(result))
        & _FAILURE_BIT
    ):
        return ".byte " + ", ".join(f"{byte:#04x}" for byte in code[:4])
    text: bytes = result.text
    return text.decode()
