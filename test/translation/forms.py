"""Makes the cases for forms.c: an instruction, and registers with which its accesses land in the test's arena."""

import random
from collections.abc import Iterable
from typing import NamedTuple

from iced_x86 import Code, CpuidFeature, Decoder, FlowControl, Mnemonic, OpKind, Register, RegisterExt, RflagsBits

ARENA = 0x7000_0000
OPERAND = ARENA + 0x8000
STACK = ARENA + 0x28000
NAMES = ["rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", *(f"r{number}" for number in range(8, 16))]
RCX, RBX, RSP, RBP, RSI, RDI = 1, 3, 4, 5, 6, 7
FLAG_BITS = {
    RflagsBits.CF: 0x1,
    RflagsBits.PF: 0x4,
    RflagsBits.AF: 0x10,
    RflagsBits.ZF: 0x40,
    RflagsBits.SF: 0x80,
    RflagsBits.OF: 0x800,
}
ARITHMETIC, DIRECTION = sum(FLAG_BITS.values()), 0x400


def _all(kind: object, names: str) -> set[int]:
    return {getattr(kind, name) for name in names.split()}


EXTENSIONS = _all(
    CpuidFeature,
    """INTEL8086 INTEL186 INTEL286 INTEL386 INTEL486 X64 CMOV CX8 CMPXCHG16B FPU FPU287 FPU387 MMX SSE SSE2 SSE3 SSSE3
    SSE4_1 SSE4_2 AVX AVX2 FMA F16C BMI1 BMI2 ADX POPCNT LZCNT MOVBE AES PCLMULQDQ SHA MULTIBYTENOP PAUSE""",
)
# These show the CPU's own state, or addresses of code.
NOT_COMPARABLE = _all(Mnemonic, "CPUID FNSTENV FNSAVE PUSHF PUSHFQ POPF POPFQ")
# docs/internals/translation.md lists these, which become ud2.
UNAVAILABLE = _all(
    Mnemonic,
    """SGDT SIDT SLDT SMSW STR LAR LSL VERR VERW LFS LGS LSS MASKMOVQ MASKMOVDQU VMASKMOVDQU FSTPNCE FNENI FNDISI
    FNSETPM""",
)
# A prefetch of a register, which Intel's CPUs pass over and AMD's refuse.
BY_VENDOR = _all(Code, "RESERVEDNOP_RM16_R16_0F0D RESERVEDNOP_RM32_R32_0F0D RESERVEDNOP_RM64_R64_0F0D")
BIT_TESTS = _all(Mnemonic, "BT BTS BTR BTC")


class Case(NamedTuple):
    text: str
    """For people."""
    assembly: str
    registers: list[int]
    flags: int
    indices: int
    flags_compared: int
    """If it is zero, then the flags, %r10 and %r11 are dead after the instruction, so it may get cheaper guards."""


def _number(register: int) -> int:
    return RegisterExt.number(RegisterExt.full_register(register))


def _is_tested(instruction) -> bool:
    kinds = [instruction.op_kind(index) for index in range(instruction.op_count)]
    registers = [instruction.op_register(index) for index, kind in enumerate(kinds) if kind == OpKind.REGISTER]
    mnemonic = instruction.mnemonic
    is_narrow = abs(instruction.stack_pointer_increment) == 2 or (
        instruction.op_code().operand_size == 16
        and mnemonic in _all(Mnemonic, "LEAVE ENTER BSWAP MOVSXD FLDENV FRSTOR")
    )
    return (
        instruction.flow_control == FlowControl.NEXT
        and not instruction.is_privileged
        and set(instruction.cpuid_features()) <= EXTENSIONS
        and mnemonic not in NOT_COMPARABLE | UNAVAILABLE
        and not is_narrow
        and instruction.code not in BY_VENDOR
        and not (mnemonic == Mnemonic.ENTER and instruction.immediate8_2nd)
        and not any(map(RegisterExt.is_segment_register, registers))
        and not {OpKind.MEMORY_SEG_ESI, OpKind.MEMORY_ESEDI} & set(kinds)
        and instruction.segment_prefix != Register.GS
        and not (
            instruction.segment_prefix == Register.FS
            and (instruction.is_ip_rel_memory_operand or instruction.is_string_instruction)
        )
    )


def _aim(instruction, offsets, code: bytearray, registers: list[int], rng: random.Random) -> str | None:
    """Makes the memory operand land in the arena. Returns the assembly, or None if that cannot be done."""
    base, index = instruction.memory_base, instruction.memory_index
    target = OPERAND + rng.choice((0, 0, 0, 32, -64, 4, 1)) - (instruction.segment_prefix == Register.FS) * ARENA
    at, size = offsets.displacement_offset, offsets.displacement_size
    if instruction.mnemonic == Mnemonic.XLATB:
        registers[RBX] = target
    elif instruction.is_ip_rel_memory_operand:
        return f"{_bytes(code[:at])}; .long {target} - 1f; {_bytes(code[at + 4 :])}; 1:"
    else:
        if RegisterExt.is_gpr(index):
            registers[_number(index)] = rng.randrange(-4, 5) * 32 % 2**64
            target -= registers[_number(index)] * instruction.memory_index_scale
        if base == Register.NONE:
            code[at : at + size] = (target % 2 ** (8 * size)).to_bytes(size, "little")
        elif _number(base) == RSP and instruction.is_vsib:
            # Its indices would reach below the red zone.
            if size < 4:
                return None
            code[at : at + size] = (256).to_bytes(size, "little")
        elif _number(base) == RSP:
            code[at : at + size] = (rng.randrange(-3, 4) * 32).to_bytes(size or 1, "little", signed=True)[:size]
        elif RegisterExt.is_gpr(index) and _number(base) == _number(index):
            return None
        else:
            registers[_number(base)] = (target - instruction.memory_displacement) % 2**64
    return _bytes(code)


def _bytes(code: bytes | bytearray) -> str:
    return ".byte " + ",".join(map(str, code)) if code else ""


def make(encoding: bytes, rng: random.Random) -> Case | None:
    decoder = Decoder(64, encoding)
    instruction = decoder.decode()
    if instruction.is_invalid or not _is_tested(instruction):
        return None
    code, mnemonic = bytearray(encoding[: instruction.len]), instruction.mnemonic
    # After REX.B, AMD's CPUs take it for an exchange.
    if mnemonic == Mnemonic.PAUSE and code[-2] & 0xF1 == 0x41:
        return None
    registers = [rng.getrandbits(rng.choice((1, 6, 31, 32, 64, 64, 64))) for _ in NAMES]
    registers[RSP] = STACK
    if instruction.is_string_instruction:
        registers[RCX], registers[RSI], registers[RDI] = rng.randrange(12), OPERAND - 128, OPERAND + 128
    if mnemonic == Mnemonic.LEAVE:
        registers[RBP] = STACK + 64

    assembly, undefined = _bytes(code), instruction.rflags_undefined
    has_address = any(instruction.op_kind(index) == OpKind.MEMORY for index in range(instruction.op_count))
    if has_address and (mnemonic != Mnemonic.LEA or instruction.is_ip_rel_memory_operand):
        assembly = _aim(instruction, decoder.get_constant_offsets(instruction), code, registers, rng)
        if mnemonic in BIT_TESTS and instruction.op1_kind == OpKind.REGISTER:
            named = (instruction.memory_base, instruction.memory_index, Register.RSP)
            if _number(instruction.op1_register) in [_number(register) for register in named if register]:
                return None
            registers[_number(instruction.op1_register)] = rng.randrange(-1000, 1000) % 2**64
            undefined |= RflagsBits.ZF
    if assembly is None:
        return None
    compared = ARITHMETIC - sum(bit for flag, bit in FLAG_BITS.items() if undefined & flag)
    return Case(
        f"{instruction:g} ({code.hex()})",
        assembly,
        registers,
        rng.getrandbits(12) & (ARITHMETIC | DIRECTION),
        RegisterExt.number(instruction.memory_index) if instruction.is_vsib else -1,
        rng.choice((0, compared | DIRECTION)),
    )


def _each(pattern: str, numbers: Iterable[int]) -> str:
    return "\n".join(pattern.format(name=NAMES[number], number=number) for number in numbers)


def program(cases: list[Case]) -> str:
    """One function, which jumps to a case through a table with every register and flag live."""
    general, kept = [number for number in range(16) if number != RSP], (3, 5, 12, 13, 14, 15)
    bodies = "\n".join(
        f"case{number}: {case.assembly}; jmp {'done' if case.flags_compared else 'done_with_dead_state'}"
        for number, case in enumerate(cases)
    )
    table = "\n".join(f".quad {','.join(map(str, [*case.registers, case.flags, case.indices]))}" for case in cases)
    return f"""
        .globl run_case, faulted, cases, case_count
        .type run_case, @function
        .set FLAGS, state + 128; .set VECTORS, FLAGS + 8; .set FLOATS, VECTORS + 512; .set X87, FLOATS + 32
        run_case:
            {_each("push %{name}", kept)}
            mov %rsp, own_stack
            mov labels(,%rdi,8), %rax
            mov %rax, target
            {_each("vmovups VECTORS + 32 * {number}, %ymm{number}", range(16))}
            {_each("fldl FLOATS + 8 * {number}", range(4))}
            pushq FLAGS; popfq
            {_each("mov state + 8 * {number}, %{name}", [*general, RSP])}
            jmp *target
        {bodies}
        done_with_dead_state:
            xor %r10d, %r10d; xor %r11d, %r11d; cmp %eax, %eax
        done:
            {_each("mov %{name}, state + 8 * {number}", general)}
            mov %esp, state + 8 * {RSP}
        faulted:
            mov own_stack, %rsp
            pushfq; popq FLAGS; cld
            {_each("vmovups %ymm{number}, VECTORS + 32 * {number}", range(16))}
            fnsave X87; stmxcsr X87 + 108; ldmxcsr usual_mxcsr; vzeroupper
            {_each("pop %{name}", reversed(kept))}
            ret
        .data
        own_stack: .quad 0
        target: .quad 0
        usual_mxcsr: .quad 0x1F80
        case_count: .quad {len(cases)}
        labels: .quad {",".join(f"case{number}" for number in range(len(cases)))}
        cases: {table}
        .section .note.GNU-stack, "", @progbits
    """
