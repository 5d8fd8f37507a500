"""The allowlist against iced-x86, a decoder that shares nothing with Zydis.

For each encoding that the generator makes and stage 2 passes, both decoders must agree on the length (as Intel and as
AMD decode it), the flow, the memory operands and the registers written. The generator reaches the whole allowlist.
"""

import re

import iced_x86 as iced
import pytest
from iced_x86 import FlowControl
from occlum_verifier import instruction_set, memory
from occlum_verifier.forms import Flow
from verifier.binaries import CODE_ADDRESS
from verifier.second_opinion import CODE_NAMES, FEATURES, REGISTER_NAMES, WRITES, Instruction, full_name

from verifier import generator

REGISTERS = {name: value for value, name in REGISTER_NAMES.items()}
REGISTERS |= {f"r{number}b": REGISTERS[f"r{number}l"] for number in range(8, 16)}

FLOWS = {
    Flow.NEXT: {FlowControl.NEXT},
    Flow.BRANCH: {FlowControl.CONDITIONAL_BRANCH},
    Flow.JUMP: {FlowControl.UNCONDITIONAL_BRANCH, FlowControl.CALL},
    Flow.INDIRECT: {FlowControl.INDIRECT_BRANCH, FlowControl.INDIRECT_CALL, FlowControl.RETURN},
    Flow.TRAP: {FlowControl.EXCEPTION},
}


def check_instruction(form, code, instruction):
    assert instruction.danger() is None
    assert instruction.length == form.length
    if form.mnemonic not in ("hlt", "int3"):
        assert instruction.iced.flow_control in FLOWS[form.flow]
    if form.is_direct_branch:
        assert instruction.iced.near_branch_target == (CODE_ADDRESS + form.target(code, 0)) % 2**64


def check_registers(form, instruction):
    written = [REGISTERS.get(register.name, iced.Register.NONE) for register in form.registers if register.written]
    ours = {full_name(register) for register in written if iced.RegisterExt.is_gpr(register)}
    theirs = instruction.written_registers()
    if form.mnemonic.startswith(("cmps", "scas")) and instruction_set.is_string(form):
        # Zydis 4.0 does not say that these advance %rsi and %rdi. The range analysis adds them.
        theirs -= {"rsi", "rdi"}
    assert ours == theirs


def check_memory(form, code, instruction):
    operand = memory.explicit_access(form)
    hidden = [operand for operand in form.memory if operand.hidden]
    accesses = instruction.accesses()
    if form.mnemonic in ("lea", "bndcl", "bndcu") and form.memory:
        check_address(form, form.memory[0], code, instruction)
    if operand is None:
        # enter copies up to 31 frame pointers, of which Zydis lists one.
        assert len(accesses) == len(hidden) or (form.mnemonic == "enter" and hidden)
        return
    assert len(accesses) == len(hidden) + 1
    check_address(form, operand, code, instruction)
    if not form.mnemonic.startswith(("prefetch", "clflush")):
        assert operand.size == iced.MemorySizeExt.size(instruction.iced.memory_size)
        access = instruction.info.op_access(instruction.operand_kinds.index(iced.OpKind.MEMORY))
        assert operand.written == (access in WRITES)


def check_address(form, operand, code, instruction):
    theirs, address = instruction.iced, instruction.memory_operand()
    # Zydis 4.0 sees %r13d in a 32-bit address that has REX.B and no base. No rule depends on a 32-bit address's base.
    if (operand.base, theirs.memory_base) != ("r13d", iced.Register.NONE):
        assert REGISTERS[operand.base] == theirs.memory_base
    assert REGISTERS[operand.scaled_index] == theirs.memory_index
    assert operand.scaled_index == "none" or operand.scale == address.scale
    assert (operand.segment if operand.segment in ("fs", "gs") else None) == address.segment or form.mnemonic == "lea"
    assert form.has_short_address == (address.bits == 32) or not form.has_modrm
    displacement = form.displacement.read(code, 0) + (instruction.end if operand.base in ("rip", "eip") else 0)
    assert (displacement - theirs.memory_displacement) % 2**address.bits == 0


@pytest.mark.parametrize("variants", [1, pytest.param(generator.MANY_VARIANTS, marks=pytest.mark.slow)])
def test_decoders_agree(variants):
    encodings, disagreements = generator.listed_encodings(variants), {}
    for code, form in encodings.items():
        instruction = Instruction(code, CODE_ADDRESS)
        try:
            check_instruction(form, code, instruction)
            check_registers(form, instruction)
            check_memory(form, code, instruction)
        except AssertionError as error:
            disagreements[form.mnemonic] = f"{instruction}: {error}"
    assert not disagreements, "\n".join(disagreements.values())
    print(f"{len(encodings)} encodings of {len({form.mnemonic for form in encodings.values()})} mnemonics")


def test_generator_reaches_every_name_on_the_allowlist():
    forms = generator.listed_encodings().values()
    reached = {form.mnemonic for form in forms} | {form.extension for form in forms}
    lists = [names for names in vars(instruction_set).values() if isinstance(names, frozenset)]
    listed = {name for names in lists for name in names if isinstance(name, str)}
    assert (listed | {"bndcl", "bndcu"}) - reached == instruction_set._UNDOCUMENTED_X87 | instruction_set._CONDITIONS


def test_generator_reaches_every_instruction_of_the_listed_extensions():
    """The allowlist takes whole extensions, so iced-x86's table of instructions says what there is to reach."""
    reached = {iced.Decoder(64, code, iced.DecoderOptions.MPX).decode().code for _, _, code in generator.cells()}
    missed = []
    for code, name in CODE_NAMES.items():
        opcode, instruction = iced.OpCodeInfo(code), iced.Instruction()
        instruction.code = code
        is_of_listed_extension = FEATURES.issuperset(instruction.cpuid_features()) and not instruction.is_privileged
        if opcode.is_instruction and opcode.mode64 and is_of_listed_extension and code not in reached:
            # One with fwait is two instructions, and those that only AMD has are branches with a 66 prefix.
            missed += [name] if opcode.intel_decoder64 and not opcode.fwait else []
    # No branch may have a 67 prefix, and this no-op's encoding decodes as bndmov.
    assert [name for name in missed if not re.fullmatch(r"jecxz.*|loop.*_ecx|reservednop_rm16_r16_0f1a", name)] == []
