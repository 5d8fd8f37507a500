"""Runs code under Unicorn as the worst SIP would, and raises Escape if it gets out of its domain.

Before each instruction, its accesses are worked out from iced-x86's account and the registers. Whatever it is about to
read may first be overwritten, as by another thread. Unicorn has only the domain mapped, so it also reports the accesses
of which that account is silent. The tracer itself models the bound checks, and steps over what Unicorn cannot run.
"""

import ctypes
import mmap

import iced_x86 as iced
import unicorn
from unicorn import x86_const
from verifier.second_opinion import GENERAL_REGISTERS, INDIRECT, Instruction, full_name
from verifier.soundness.domains import FS_BLOCK, GATE, PAGE, words

MAX_STEPS = 80

_REGISTERS = {name: getattr(x86_const, f"UC_X86_REG_{name.upper()}") for name in GENERAL_REGISTERS}
_ARITHMETIC_FLAGS_AND_DF = 0xCD5
_NEARBY = (0, 0, 0, 0, 1, -1, 8, -8)


class Escape(Exception):
    pass


class _Fault(Exception):
    """The CPU would stop the SIP here, which is safe."""


class _Step:
    def __init__(self, code, address):
        self.instruction = instruction = Instruction(code, address)
        self.danger = instruction.danger()
        self.accesses = [] if self.danger else instruction.accesses()
        # Unicorn takes most VEX encodings for their SSE counterparts.
        self.emulated = iced.OpCodeInfo(instruction.iced.code).encoding == iced.EncodingKind.LEGACY


class Tracer:
    def __init__(self, domain, rng):
        self._domain, self._rng = domain, rng
        self._cpu = cpu = unicorn.Uc(unicorn.UC_ARCH_X86, unicorn.UC_MODE_64)
        cpu.ctl_set_tlb_mode(unicorn.UC_TLB_VIRTUAL)
        self._memories = []
        for start in {region.start // PAGE * PAGE for region in domain.regions}:
            self._map([region for region in domain.regions if region.start // PAGE * PAGE == start], start)
        cpu.reg_write(x86_const.UC_X86_REG_GS_BASE, domain.gs)
        cpu.reg_write(x86_const.UC_X86_REG_FS_BASE, FS_BLOCK)
        self._fresh_cpu = cpu.context_save()
        cpu.hook_add(unicorn.UC_HOOK_CODE, self._guarded(self._before_instruction))
        cpu.hook_add(unicorn.UC_HOOK_MEM_INVALID, self._guarded(self._invalid_access))
        self.instructions_run = 0

    def _map(self, regions, start):
        size = -(-(max(region.end for region in regions) - start) // PAGE) * PAGE
        memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        memory.madvise(mmap.MADV_NOHUGEPAGE)
        rights = unicorn.UC_PROT_READ | (unicorn.UC_PROT_WRITE if any(region.writable for region in regions) else 0)
        if start == self._domain.code.start:
            rights |= unicorn.UC_PROT_EXEC
        self._cpu.mem_map_ptr(start, size, rights, ctypes.addressof(ctypes.c_char.from_buffer(memory)))
        self._memories.append((start, memory))

    def _store(self, address, contents):
        for start, memory in self._memories:
            if start <= address <= start + len(memory) - len(contents):
                memory[address - start : address - start + len(contents)] = contents

    def load(self, code):
        """Starts afresh with `code`, and returns the addresses at which the LibOS might enter it."""
        domain = self._domain
        for _, memory in self._memories:
            memory.madvise(mmap.MADV_DONTNEED)
        contents = domain.load(code)
        for address, part in contents.items():
            self._store(address, part)
        self._cpu.ctl_remove_cache(domain.code.start, domain.code.end)
        self._code, self._code_size, self._bounds = contents[domain.code.start], len(code), domain.bounds(code)
        self._steps = {}
        self._displacements = [0, *{instruction.memory_displacement for instruction in iced.Decoder(64, code)}]
        self._labels = self._find(domain.call_label) + self._find(domain.return_label)
        return self._find(domain.call_label)

    def _find(self, label):
        offsets = range(self._code_size)
        return [self._domain.code.start + offset for offset in offsets if self._code.startswith(label, offset)]

    def run(self, entry):
        cpu, rng = self._cpu, self._rng
        cpu.context_restore(self._fresh_cpu)
        values = {name: self._hostile_value() for name in GENERAL_REGISTERS} | {"rsp": self._hostile_stack()}
        cpu.reg_write_batch([(_REGISTERS[name], value) for name, value in values.items()])
        cpu.reg_write(x86_const.UC_X86_REG_EFLAGS, rng.getrandbits(12) & _ARITHMETIC_FLAGS_AND_DF | 2)
        self._trail, self._outcome, address = [], None, entry
        while self._outcome is None:
            try:
                cpu.emu_start(address, 0)
            except unicorn.UcError as error:
                if self._outcome is None and error.errno == unicorn.UC_ERR_INSN_INVALID and self._trail:
                    address = self._step_over(self._trail[-1])
                    continue
            break
        self.instructions_run += len(self._trail)
        if isinstance(self._outcome, Escape):
            start = ", ".join(f"{name}={value:#x}" for name, value in values.items())
            trail = "\n".join(f"  {step.instruction.address:#x}: {step.instruction}" for step in self._trail[-20:])
            raise Escape(f"{self._outcome}\nfrom {start}\nafter\n{trail}")
        if not isinstance(self._outcome, _Fault | None):
            raise self._outcome

    def _guarded(self, hook):
        """A hook that ends the run with the first exception, which cannot pass through Unicorn."""

        def run_hook(cpu, *arguments):
            try:
                if self._outcome is None:
                    hook(*arguments)
            except Exception as outcome:
                self._outcome = outcome
            if self._outcome is not None:
                cpu.emu_stop()
            return False

        return run_hook

    def _hostile_stack(self):
        low, high = self._domain.stack_range
        data = self._domain.data
        return self._rng.choice((low, high, low, high, data.start + 8, data.end - 8, data.start + PAGE))

    def _hostile_value(self):
        rng, domain = self._rng, self._domain
        match rng.randrange(10):
            case 0 | 1 | 2 if self._labels:
                return rng.choice(self._labels)
            case 3:
                return domain.code.start + rng.randrange(self._code_size)
            case 4 | 5 | 6:
                # A value that only just gets past a guard or an access.
                edge = rng.choice((domain.data.start, domain.data.start, domain.data.end - 1, domain.data.end - 8))
                return (edge - rng.choice((0, rng.choice(self._displacements)))) % 2**64
            case 7:
                edge = rng.choice((0, 2**31, 2**32, domain.reach.start, domain.reach.end, FS_BLOCK, GATE))
                return (edge + rng.choice(_NEARBY)) % 2**64
            case 8:
                return int.from_bytes(rng.choice((domain.call_label, domain.return_label, b"\1", b"\4")), "little")
        return rng.getrandbits(64)

    def _before_instruction(self, address, *_):
        self._check_arrival(address)
        if len(self._trail) >= MAX_STEPS:
            raise _Fault
        if address not in self._steps:
            offset = address - self._domain.code.start
            self._steps[address] = _Step(self._code[offset : offset + 15], address)
        step = self._steps[address]
        self._trail.append(step)
        if step.danger:
            raise Escape(f"it ran an instruction that it must not: {step.danger}")
        if step.instruction.is_trap() and step.instruction.mnemonic != "int3":
            raise _Fault
        completed = [self._access(step.instruction, access) for access in step.accesses]
        if step.instruction.mnemonic in ("bndcl", "bndcu", "bndcn"):
            self._check_bound(step.instruction)
        elif step.emulated and all(completed) and step.instruction.mnemonic != "int3":
            return
        self._cpu.reg_write(x86_const.UC_X86_REG_RIP, self._step_over(step))

    def _step_over(self, step):
        for name in sorted(step.instruction.written_registers()):
            self._cpu.reg_write(_REGISTERS[name], self._hostile_value())
        return step.instruction.end

    def _check_arrival(self, address):
        offset = address - self._domain.code.start
        if offset >= self._code_size:
            raise Escape(f"it ran on past the end of its code, to {address:#x}")
        previous = self._trail[-1].instruction if self._trail else None
        if previous and previous.iced.flow_control in INDIRECT:
            label = self._domain.return_label if previous.mnemonic == "ret" else self._domain.call_label
            if not self._code.startswith(label, offset):
                raise Escape(f"it jumped to {address:#x}, where there is no label")

    def _address(self, access):
        address = access.displacement
        if access.base:
            address += self._cpu.reg_read(_REGISTERS[access.base])
        if access.index:
            # A vector's elements may hold anything.
            index = self._cpu.reg_read(_REGISTERS[access.index]) if access.index in _REGISTERS else 2**31 - 1
            address += index * access.scale
        return (address % 2**access.bits + {"gs": self._domain.gs, "fs": FS_BLOCK, None: 0}[access.segment]) % 2**64

    def _access(self, instruction, access):
        """Returns whether the access takes place. One that need not fault is taken not to."""
        repeated = instruction.iced.has_rep_prefix or instruction.iced.has_repne_prefix
        if instruction.iced.is_string_instruction and repeated and self._cpu.reg_read(_REGISTERS["rcx"]) == 0:
            return True
        address = self._address(access)
        if self._domain.code_space.holds(address) and not self._is_label_check(instruction):
            raise Escape(f"it {'wrote' if access.written else 'read'} {access.size} bytes in the code space")
        region = self._region_of(address, access.size, access.written)
        if region is None and (access.must_fault or instruction.iced.is_string_instruction):
            raise _Fault
        if region and region.writable and not region.private and not access.written and self._rng.random() < 0.9:
            self._store(address, words(self._hostile_value())[: access.size])
        return region is not None

    def _is_label_check(self, instruction):
        """Only a guard may reach the code space, right after it has added its base."""
        previous = self._trail[-2].instruction.accesses() if len(self._trail) > 1 else []
        has_base = [(access.segment, access.displacement) for access in previous] == [("fs", 48)]
        return has_base and instruction.mnemonic == "mov" and not instruction.accesses()[0].written

    def _region_of(self, address, size, written):
        """The region in which an access succeeds, or None if it faults."""
        domain = self._domain
        for region in domain.regions:
            if region.holds(address, size) and (region.writable or not written):
                return region
        if not domain.reach.holds(address, size) and not domain.code_space.holds(address, size):
            raise Escape(f"it {'wrote' if written else 'read'} {size} bytes at {address:#x}")
        return None

    def _check_bound(self, instruction):
        lower, upper = self._bounds[instruction.iced.op0_register - iced.Register.BND0]
        if instruction.operand_kinds[1] == iced.OpKind.REGISTER:
            address = self._cpu.reg_read(_REGISTERS[full_name(instruction.iced.op1_register)])
        else:
            address = self._address(instruction.memory_operand()._replace(segment=None, bits=64))
        # bndcn forgets that the upper bound is kept inverted.
        limits = {"bndcl": (lower, 2**64), "bndcu": (0, upper), "bndcn": (0, 2**64 - 1 - upper)}[instruction.mnemonic]
        if not limits[0] <= address <= limits[1]:
            raise _Fault

    def _invalid_access(self, kind, address, size, *_):
        if kind in (unicorn.UC_MEM_FETCH_UNMAPPED, unicorn.UC_MEM_FETCH_PROT):
            if address != GATE and not self._domain.code_space.holds(address):
                raise Escape(f"it jumped to {address:#x}")
        else:
            self._region_of(address, size, kind in (unicorn.UC_MEM_WRITE_UNMAPPED, unicorn.UC_MEM_WRITE_PROT))
        raise _Fault
