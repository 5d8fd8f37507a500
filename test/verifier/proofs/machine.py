"""Executes machine code on z3 integers, and proves that it keeps to its domain.

The code is decoded by iced-x86. The few instructions that guards are made of have their exact meaning here. Any other
makes the accesses that iced-x86 lists, and leaves anything at all in the registers that it writes. Memory that a SIP
can write gives an arbitrary value on each read, since another thread may be writing it.
"""

import copy
from contextlib import contextmanager

import iced_x86 as iced
import z3
from iced_x86 import FlowControl, OpKind
from verifier.binaries import CODE_ADDRESS, LABEL
from verifier.proofs.symbolic import is_possible
from verifier.second_opinion import GENERAL_REGISTERS, INDIRECT, Instruction, full_name, signed

WORD = 2**64
_MAX_VISITS = 3
_FIRST_REGISTERS = {name: z3.Int(name) for name in GENERAL_REGISTERS}
_REGISTERS_ARE_WORDS = z3.And([z3.And(value >= 0, value < WORD) for value in _FIRST_REGISTERS.values()])


class Disproved(Exception):
    pass


class Machine:
    """One path's state. `constants` has, by offset, a z3 term for each displacement or immediate that may vary."""

    def __init__(self, domain, code, constants=None):
        self.domain, self.code, self.constants = domain, code, constants or {}
        self._solver = z3.SimpleSolver()
        self.assume(domain.layout, domain.code_end >= domain.code_start + len(code), _REGISTERS_ARE_WORDS)
        self.registers = dict(_FIRST_REGISTERS)
        self.zero_flag = z3.FreshBool("zf")
        self.return_slot = self.arbitrary("slot")
        self.trail, self.accessed = [], ()

    def assume(self, *facts):
        self._solver.add(*facts)

    def arbitrary(self, name, size=8):
        value = z3.FreshInt(name)
        self.assume(value >= 0, value < 256**size)
        return value

    @contextmanager
    def supposing(self, condition):
        """A copy of the machine that lasts as long as the supposition."""
        other = copy.copy(self)
        other.registers, other.trail = dict(self.registers), list(self.trail)
        self._solver.push()
        self.assume(condition)
        yield other
        self._solver.pop()

    def is_reachable(self):
        return is_possible(self._solver)

    def require(self, claim, what):
        if is_possible(self._solver, z3.Not(claim)):
            trail = "; ".join(str(self.decode(offset)) for offset in self.trail)
            raise Disproved(f"{what}, after {trail}, with {self._solver.model()}")

    def decode(self, offset):
        return Instruction(self.code[offset : offset + 15], CODE_ADDRESS + offset)

    def run(self, offset):
        """Follows every path from `offset`, and returns whether one can get to a trap, a label or an indirect transfer.

        A jump to a label ends a path, if the registers are such as a label may be entered with. So a proof from each
        label is an induction. Other loops are followed for a few rounds only.
        """
        if self.trail.count(offset) == _MAX_VISITS:
            return False
        instruction = self.decode(offset)
        if instruction.is_trap() and instruction.mnemonic != "int3":
            return self.is_reachable()
        zero_flag, target = self.zero_flag, self.step(offset)
        flow = instruction.iced.flow_control
        if flow in INDIRECT:
            self.domain.check_transfer(self, target, instruction)
            return self.is_reachable()
        if not instruction.is_direct_branch():
            return self.run(offset + instruction.length)
        destination = signed(instruction.iced.near_branch_target - CODE_ADDRESS)
        if flow != FlowControl.CONDITIONAL_BRANCH:
            return self._jump(destination)
        taken = {"je": zero_flag, "jne": z3.Not(zero_flag)}.get(instruction.mnemonic, z3.FreshBool("taken"))
        with self.supposing(taken) as jumping:
            can_jump = jumping._jump(destination)
        with self.supposing(z3.Not(taken)) as running_on:
            return running_on.run(offset + instruction.length) or can_jump

    def _jump(self, offset):
        if not self.code.startswith(LABEL, offset):
            return self.run(offset)
        self.require(self.domain.entries(self.registers)[LABEL], "it jumps to a label with %rsp astray")
        return self.is_reachable()

    def step(self, offset):
        """Executes one instruction, but for its change to %rip. Returns the target of an indirect transfer."""
        instruction = self.decode(offset)
        self.trail.append(offset)
        if danger := instruction.danger():
            raise Disproved(f"{instruction} must not run: {danger}")
        loaded = [self._access(instruction, access) for access in instruction.accesses()]
        operands = [self._operand(instruction, number, loaded) for number in range(len(instruction.operand_kinds))]
        results = self._results(instruction, operands, loaded)
        for name in instruction.written_registers():
            self.registers[name] = results[name] if name in results else self.arbitrary(name)
        if instruction.mnemonic == "cmp" and self._is_whole_register(instruction) and operands[1] is not None:
            self.zero_flag = (operands[0] - operands[1]) % self._modulus(instruction) == 0
        elif instruction.iced.rflags_modified & iced.RflagsBits.ZF:
            self.zero_flag = z3.FreshBool("zf")
        if instruction.mnemonic in ("bndcl", "bndcu"):
            lower, upper = self.domain.bounds(instruction.iced.op0_register - iced.Register.BND0)
            self.assume(operands[1] >= lower if instruction.mnemonic == "bndcl" else operands[1] <= upper)
        return loaded[0] if instruction.mnemonic == "ret" else next(iter(operands), None)

    def _constant(self, instruction, position, size):
        """How far the constant at `position` in the instruction may differ from the one that its bytes hold."""
        start = instruction.address - CODE_ADDRESS + position
        if size == 0 or start not in self.constants:
            return 0
        return self.constants[start] - int.from_bytes(self.code[start : start + size], "little", signed=True)

    def _effective_address(self, instruction, access):
        address, fields = z3.IntVal(access.displacement), instruction.constants
        if access.explicit:
            address += self._constant(instruction, fields.displacement_offset, fields.displacement_size)
            if instruction.iced.is_ip_rel_memory_operand:
                address += self.domain.code_bias
        if access.base:
            address += self.registers[access.base]
        if access.index:
            # A vector's elements may hold anything.
            address += self.registers.get(access.index, z3.FreshInt("element")) * access.scale
        return z3.simplify(address % 2**access.bits)

    def _access(self, instruction, access):
        """Checks an access, and returns the value that it reads."""
        address = self._effective_address(instruction, access)
        if access.segment:
            address = (address + self.domain.segment_base(access.segment)) % WORD
        if instruction.mnemonic in ("bt", "bts", "btr", "btc") and instruction.operand_kinds[1] == OpKind.REGISTER:
            address = self.arbitrary("bit_string")
        self.accessed += (address,)
        succeeds, is_allowed = self.domain.judge(address, access.size, access.written)
        self.require(is_allowed, "it accesses memory outside the domain")
        if access.must_fault:
            self.assume(succeeds)
        if access.written:
            is_plain_store = instruction.mnemonic == "mov" and access.size == 8
            value = self._operand(instruction, 1, []) if is_plain_store else None
            value = self.arbitrary("stored") if value is None else value
            self.return_slot = z3.If(address == self.domain.slot, value, self.return_slot)
        value = self.arbitrary("loaded", min(access.size, 8))
        if access.size == 8 and not access.written:
            self.assume(self.domain.constrain_load(address, value, self.return_slot))
        return value

    def _operand(self, instruction, number, loaded):
        """An operand's value, or None if this model has none. That of `lea` or a bound check is its address."""
        kind, fields = instruction.operand_kinds[number], instruction.constants
        if kind == OpKind.MEMORY and instruction.mnemonic in ("lea", "bndcl", "bndcu"):
            return self._effective_address(instruction, instruction.memory_operand())
        if kind == OpKind.MEMORY:
            return next(iter(loaded), None)
        if kind == OpKind.REGISTER:
            register = instruction.iced.op_register(number)
            if not self._is_whole_register(instruction, number):
                return None
            value = self.registers[full_name(register)]
            return value if iced.RegisterExt.is_gpr64(register) else value % 2**32
        if kind == OpKind.IMMEDIATE8:
            return instruction.iced.immediate8
        if kind in (OpKind.IMMEDIATE32, OpKind.IMMEDIATE8TO32, OpKind.IMMEDIATE8TO64, OpKind.IMMEDIATE32TO64):
            change = self._constant(instruction, fields.immediate_offset, fields.immediate_size)
            return z3.IntVal(instruction.iced.immediate(number)) + change
        return None

    @staticmethod
    def _is_whole_register(instruction, number=0):
        """Whether the operand is a general register of 32 or 64 bits, a write to which replaces all 64."""
        register = instruction.iced.op_register(number)
        is_wide = iced.RegisterExt.is_gpr32(register) or iced.RegisterExt.is_gpr64(register)
        return instruction.operand_kinds[number] == OpKind.REGISTER and is_wide

    @staticmethod
    def _modulus(instruction):
        return 256 ** iced.RegisterExt.size(instruction.iced.op0_register)

    def _results(self, instruction, operands, loaded):
        """The new values of the registers for which this model knows them."""
        results, name = {}, instruction.mnemonic
        if increment := instruction.iced.stack_pointer_increment:
            results["rsp"] = (self.registers["rsp"] + increment) % WORD
        if not operands or not self._is_whole_register(instruction):
            return results
        destination = full_name(instruction.iced.op0_register)
        if name == "pop":
            results[destination] = loaded[0]
        elif name == "movzx":
            source = instruction.iced.op1_register
            size = iced.RegisterExt.size(source) if source else iced.MemorySizeExt.size(instruction.iced.memory_size)
            results[destination] = self.arbitrary("extended", size)
        elif not any(operand is None for operand in operands):
            modulus = self._modulus(instruction)
            if name == "and":
                results[destination] = self.arbitrary("masked")
                self.assume(*(results[destination] <= operand % modulus for operand in operands))
            elif name in ("shl", "sal", "shr"):
                factor = 2 ** (operands[1] % (modulus.bit_length() - 1))
                results[destination] = operands[0] * factor % modulus if name != "shr" else operands[0] / factor
            elif name in _OPERATIONS:
                results[destination] = _OPERATIONS[name](*operands) % modulus
        return results


_OPERATIONS = {
    "mov": lambda _, source: source,
    "lea": lambda _, address: address,
    "add": lambda first, second: first + second,
    "sub": lambda first, second: first - second,
    "inc": lambda value: value + 1,
    "dec": lambda value: value - 1,
}
