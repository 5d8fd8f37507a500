"""What an instruction does according to iced-x86, a decoder that shares nothing with Zydis or the verifier.

The tracer and the proofs take their account of an instruction from here, so neither inherits a mistake of the verifier.
"""

from typing import NamedTuple

import iced_x86 as iced
from iced_x86 import FlowControl, OpAccess, OpKind, Register, RegisterExt


def names_of(enumeration):
    return {value: name.lower() for name, value in vars(enumeration).items() if name.isupper()}


REGISTER_NAMES, FEATURE_NAMES = names_of(Register), names_of(iced.CpuidFeature)
MNEMONICS, CODE_NAMES = names_of(iced.Mnemonic), names_of(iced.Code)
GENERAL_REGISTERS = tuple(REGISTER_NAMES[Register.RAX + number] for number in range(16))
WRITES = {OpAccess.WRITE, OpAccess.COND_WRITE, OpAccess.READ_WRITE, OpAccess.READ_COND_WRITE}
INDIRECT = {FlowControl.INDIRECT_BRANCH, FlowControl.INDIRECT_CALL, FlowControl.RETURN}

# The extensions that hold instructions for SIPs, though not only such.
_EXTENSIONS = """
    intel8086 intel186 intel286 intel386 intel486 x64 cmov cx8 cmpxchg16b multibytenop pause cet_ibt xsave
    fpu fpu287 fpu387 mmx sse sse2 sse3 ssse3 sse4_1 sse4_2 avx avx2 fma f16c bmi1 bmi2 lzcnt popcnt movbe
    adx aes pclmulqdq sha rdrand rdseed clfsh clflushopt prefetchw mpx
"""
FEATURES = {value for value, name in FEATURE_NAMES.items() if name in _EXTENSIONS.split()}
_TRAPS = {"hlt", "int3"}
_DANGEROUS = """
    int int1 iret iretd iretq retf popf popfq cpuid sgdt sidt sldt str smsw lar lsl verr verw
    xsave xsave64 xrstor xrstor64 bndmk bndmov bndldx bndstx
"""
_CERTAIN = {OpAccess.READ, OpAccess.WRITE, OpAccess.READ_WRITE, OpAccess.READ_COND_WRITE}
_FACTORY = iced.InstructionInfoFactory()


class Access(NamedTuple):
    """`size` bytes at segment + (base + index * scale + displacement) mod 2^bits. An absent register is None.

    A displacement from %rip has become an absolute address.
    """

    segment: str | None
    base: str | None
    index: str | None
    scale: int
    displacement: int
    bits: int
    size: int
    written: bool
    must_fault: bool  # if its address is not mapped
    explicit: bool  # the address is the instruction's memory operand


def signed(value, bits=64):
    return (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def full_name(register):
    return None if register == Register.NONE else REGISTER_NAMES[RegisterExt.full_register(register)]


class Instruction:
    """The instruction that `code` starts with, as Intel decodes it at `address`."""

    def __init__(self, code, address):
        decoder = iced.Decoder(64, code, iced.DecoderOptions.MPX, ip=address)
        self.iced = decoder.decode()
        self.constants = decoder.get_constant_offsets(self.iced)
        self.info = _FACTORY.info(self.iced)
        self.address, self.end, self.length = address, address + self.iced.len, self.iced.len
        self.mnemonic = MNEMONICS[self.iced.mnemonic]
        self.operand_kinds = [self.iced.op_kind(number) for number in range(self.iced.op_count)]
        self._window = code

    def __str__(self):
        return f"{self._window[: self.length].hex(' ')} ({self.iced:G})"

    def is_direct_branch(self):
        return self.iced.op0_kind == OpKind.NEAR_BRANCH64

    def is_trap(self):
        return self.mnemonic in _TRAPS or self.iced.flow_control == FlowControl.EXCEPTION

    def danger(self):
        """Why a SIP must not run this, whatever its registers hold; or None."""
        if self.iced.is_invalid:
            return "it may be an instruction on another CPU"
        options = iced.DecoderOptions.MPX | iced.DecoderOptions.AMD
        if not iced.Decoder(64, self._window, options, ip=self.address).decode().eq_all_bits(self.iced):
            return "AMD decodes it differently"
        if self.mnemonic in _TRAPS:
            return None
        if not FEATURES.issuperset(self.iced.cpuid_features()) or self.iced.is_privileged:
            return "it is privileged, or of an extension that SIPs do not have"
        if self.mnemonic in _DANGEROUS.split() or self.iced.is_call_far_indirect or self.iced.is_jmp_far_indirect:
            return "it leaves the domain, or uses state that is not the SIP's"
        if any(RegisterExt.is_segment_register(register) for register in self._written()):
            return "it writes a segment register"
        if self.iced.rflags_modified & (iced.RflagsBits.AC | iced.RflagsBits.IF):
            return "it changes a system flag"
        return None

    def _written(self):
        return [used.register for used in self.info.used_registers() if used.access in WRITES]

    def written_registers(self):
        """The general registers of which it may change any part."""
        return {full_name(register) for register in self._written() if RegisterExt.is_gpr(register)}

    def memory_operand(self):
        """The explicit operand's address, as a one-byte read that need not fault."""
        instruction = self.iced
        registers = (instruction.memory_base, instruction.memory_index)
        base, index = (None if r in (Register.RIP, Register.EIP) else full_name(r) for r in registers)
        short = instruction.memory_displ_size == 4 or any(RegisterExt.size(r) == 4 for r in registers)
        address = (base, index, instruction.memory_index_scale, signed(instruction.memory_displacement))
        return Access(_segment(instruction.memory_segment), *address, 32 if short else 64, 1, False, False, True)

    def accesses(self):
        """Every access that it may make, reads first."""
        if self.mnemonic.startswith(("prefetch", "clflush")):
            return [self.memory_operand()]
        accesses = [self._access(used) for used in self.info.used_memory()]
        return sorted(accesses, key=lambda access: access.written)

    def _access(self, used):
        written = used.access in WRITES
        # An x87 store that raises an unmasked exception is skipped. Those of control words never raise one.
        skippable = "maskmov" in self.mnemonic or (written and self.mnemonic.startswith(("fs", "fi", "fb")))
        implicit = self.iced.stack_pointer_increment and written == (self.iced.stack_pointer_increment < 0)
        return Access(
            _segment(used.segment),
            full_name(used.base),
            full_name(used.index),
            used.scale,
            signed(used.displacement),
            32 if used.address_size == iced.CodeSize.CODE32 else 64,
            # A repeated string instruction has no size of its own, and moves one element at a time.
            iced.MemorySizeExt.size(used.memory_size) or iced.MemorySizeExt.size(self.iced.memory_size),
            written,
            used.access in _CERTAIN and not skippable,
            OpKind.MEMORY in self.operand_kinds and not implicit,
        )


def _segment(register):
    return REGISTER_NAMES[register] if register in (Register.FS, Register.GS) else None
