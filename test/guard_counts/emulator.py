"""Runs a program with MPX guards under Unicorn, to count exactly how often each instruction executes.

The bound checks are no-ops here, and the few system calls are those that a filter from stdin to stdout needs.
"""

import errno
import io
import struct
from collections import Counter
from collections.abc import Sequence

from occlum_verifier import elf
from unicorn import UC_ARCH_X86, UC_HOOK_BLOCK, UC_HOOK_INSN, UC_MODE_64, UC_PROT_READ, UC_PROT_WRITE, x86_const
from unicorn.unicorn_py3.unicorn import Uc

MEMORY_SIZE = 1 << 30
GATE_POINTER, GATE, THREAD_BLOCK = 0x1_0010, 0x1_0100, 0x1_0200
HEAP, PROGRAM_HEADERS, STRINGS, STACK = 0x1000_0000, 0x3FF0_2000, 0x3FF0_1000, 0x3FF0_0000

_GATE_CODE = bytes.fromhex("0f05 ffe1")  # syscall; jmp *%rcx
_ARGUMENT_REGISTERS = (x86_const.UC_X86_REG_RDI, x86_const.UC_X86_REG_RSI, x86_const.UC_X86_REG_RDX)
_AT_PHDR, _AT_PHENT, _AT_PHNUM, _AT_PAGESZ = 3, 4, 5, 6
_READ, _WRITE, _CLOSE, _MMAP, _MPROTECT, _MUNMAP, _READV, _WRITEV = 0, 1, 3, 9, 10, 11, 19, 20
_ARCH_PRCTL, _SET_TID_ADDRESS, _EXIT_GROUP = 158, 218, 231


class Emulator:
    def __init__(self, file: bytes, arguments: Sequence[str], stdin: bytes) -> None:
        self.output = b""
        self.status: int | None = None
        # By address and size.
        self.blocks: Counter[tuple[int, int]] = Counter()
        self._input = io.BytesIO(stdin)
        self._free = HEAP
        self._program = elf.parse(file)
        self._cpu = Uc(UC_ARCH_X86, UC_MODE_64)
        # Stores to executable pages take Unicorn's slow path.
        data = self._program.data.start
        self._cpu.mem_map(0, data)
        self._cpu.mem_map(data, MEMORY_SIZE - data, UC_PROT_READ | UC_PROT_WRITE)
        self._load(file)
        self._build_stack(file, arguments)

    def run(self) -> None:
        def count(_cpu: Uc, address: int, size: int, blocks: Counter[tuple[int, int]]) -> None:
            blocks[address, size] += 1

        self._cpu.hook_add(UC_HOOK_BLOCK, count, self.blocks)
        self._cpu.hook_add(UC_HOOK_INSN, self._system_call, aux1=x86_const.UC_X86_INS_SYSCALL)
        assert self._program.entry is not None, "a shared object cannot be run"
        self._cpu.emu_start(self._program.entry, 0)

    def _store(self, address: int, *words: int) -> None:
        self._cpu.mem_write(address, struct.pack(f"<{len(words)}Q", *words))

    def _load(self, file: bytes) -> None:
        for segment in self._program.loads:
            self._cpu.mem_write(segment.vaddr, file[segment.offset : segment.offset + segment.filesz])
        for target, _, value in struct.iter_unpack("<QQQ", self._program.relocations):
            self._store(target, value)
        self._store(GATE_POINTER, GATE)
        self._cpu.mem_write(GATE, _GATE_CODE)
        self._cpu.reg_write(x86_const.UC_X86_REG_FS_BASE, THREAD_BLOCK)

    def _build_stack(self, file: bytes, arguments: Sequence[str]) -> None:
        header = elf.read_header(file)
        self._cpu.mem_write(PROGRAM_HEADERS, file[header.phoff : header.phoff + header.phnum * header.phentsize])
        pointers, address = [], STRINGS
        for argument in arguments:
            pointers.append(address)
            self._cpu.mem_write(address, argument.encode())
            address += len(argument.encode()) + 1
        auxiliary = (_AT_PHDR, PROGRAM_HEADERS, _AT_PHENT, header.phentsize, _AT_PHNUM, header.phnum)
        self._store(STACK, len(pointers), *pointers, 0, 0, *auxiliary, _AT_PAGESZ, elf.PAGE_SIZE, 0)
        self._cpu.reg_write(x86_const.UC_X86_REG_RSP, STACK)

    def _system_call(self, cpu: Uc, _: object) -> None:
        result = self._serve(cpu.reg_read(x86_const.UC_X86_REG_RAX), *map(cpu.reg_read, _ARGUMENT_REGISTERS))
        cpu.reg_write(x86_const.UC_X86_REG_RAX, result % (1 << 64))

    def _serve(self, number: int, first: int, second: int, third: int) -> int:
        if number == _READ:
            chunk = self._input.read(third)
            self._cpu.mem_write(second, chunk)
            return len(chunk)
        if number == _WRITE:
            self.output += self._cpu.mem_read(second, third)
            return third
        if number in (_READV, _WRITEV):
            vectors = struct.iter_unpack("<QQ", self._cpu.mem_read(second, 16 * third))
            return sum(self._serve(_READ if number == _READV else _WRITE, first, *vector) for vector in vectors)
        if number == _MMAP:
            address = self._free
            self._free += second + -second % elf.PAGE_SIZE
            return address
        if number == _SET_TID_ADDRESS:
            return 1
        if number == _ARCH_PRCTL:
            self._store(THREAD_BLOCK, second)
        elif number == _EXIT_GROUP:
            self.status = first
            self._cpu.emu_stop()
        elif number not in (_CLOSE, _MPROTECT, _MUNMAP):
            return -errno.ENOSYS
        return 0
