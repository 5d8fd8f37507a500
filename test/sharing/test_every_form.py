"""Every form of access that the verifier accepts does to shared memory what the CPU does to private memory.

Zydis gives the forms and their sizes. Each is placed to end at the end of a page, and to run one byte over it.
"""

import random
import re
import struct
from pathlib import Path

import pytest
from occlum_verifier import memory
from support import Instance, compile_c

from verifier import generator

BOUNDARY = 0x7000_1000
NAMES = ["rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", *(f"r{number}" for number in range(8, 16))]
# The guards change %r10 and %r11.
USABLE = [number for number in range(16) if NAMES[number] not in ("rsp", "r10", "r11")]
VALUES = [random.Random(number).getrandbits(64) for number in range(16)]
# Each function has these 20 bytes, which its instruction replaces.
MARK = 0x1122_3344_5566_7788
SLOT = (b"\x48\xb8" + struct.pack("<Q", MARK)) * 2


def encode(opcode, modrm, target, rng):
    """The cell's instruction with a random form of address that comes to `target`."""
    base, index, shift = rng.choice(USABLE), rng.choice(USABLE), rng.randrange(4)
    kind = rng.choice(["base", "indexed", "indexed", "constant", "short constant"])
    if kind == "base":
        prefix, mode, sib, index = b"\x65\x67", 0x80, 0x20 | base & 7, 0
        target -= VALUES[base]
    elif kind == "indexed":
        prefix, mode, sib = b"\x65\x67", 0x80, shift << 6 | (index & 7) << 3 | base & 7
        target -= VALUES[base] + (VALUES[index] << shift)
    else:
        prefix, mode, sib, base, index = b"\x65" if kind == "constant" else b"\x65\x67", 0, 0x25, 0, 0
    start = opcode.encode(index // 8 * 2 + base // 8, short_vex=base < 8 and index < 8 and rng.random() < 0.5)
    return prefix + start + bytes([mode | modrm, sib]) + struct.pack("<I", target % 2**32) + bytes([1, 2, 3, 4])


def instructions():
    rng = random.Random(1)
    for opcode, modrm, plainest in generator.listed_cells():
        (form,) = generator.listed([plainest]).values()
        operand = memory.explicit_access(form)
        is_refused = not operand or operand.vector_index or not form.has_modrm or not form.falls_through
        has_bit_offset = form.mnemonic in ("bt", "bts", "btr", "btc") and not form.immediate.end
        # `plainest` can start with a prefix of its own, and then the cell is another's.
        if is_refused or has_bit_offset or modrm >= 0xC0 or len(form.head) != len(opcode.encode()) + 2:
            continue
        before, after = {"push": (b"", b"\x58"), "pop": (b"\x50", b"")}.get(form.mnemonic, (b"", b""))
        for overrun in (0, 1):
            ((code, form),) = generator.listed([encode(opcode, modrm, BOUNDARY - operand.size + overrun, rng)]).items()
            moves_stack = any(it.written and it.name in ("rsp", "esp", "sp", "spl") for it in form.registers)
            if not moves_stack or (before + after and operand.size == 8):
                yield form.mnemonic, before + code + after


def assembly(count):
    saved = ["rbx", "rbp", "r12", "r13", "r14", "r15"]
    lines = [".text", ".globl run_form, forms, form_count", ".type run_form, @function", "run_form:"]
    lines += [*(f"push %{name}" for name in saved), "push %rdi", "fninit", "fld1", "fldpi", "ldmxcsr mxcsr(%rip)"]
    # AMD's CPUs forget the addresses of the last instruction at each interruption, so they start as zeros.
    lines += ["fnstenv out+648(%rip)", "movq $0, out+660(%rip)", "movq $0, out+668(%rip)", "fldenv out+648(%rip)"]
    lines += [f"vmovdqu vectors+{7 * number}(%rip), %ymm{number}" for number in range(16)]
    lines += [*(f"movabs ${VALUES[number]}, %{NAMES[number]}" for number in USABLE), "call *(%rsp)"]
    lines += [f"mov %{NAMES[number]}, out+{8 * number}(%rip)" for number in USABLE]
    lines += [f"vmovdqu %ymm{number}, out+{136 + 32 * number}(%rip)" for number in range(16)]
    lines += ["fnsave out+648(%rip)", "stmxcsr out+756(%rip)", "ldmxcsr mxcsr(%rip)", "vzeroupper", "pop %rdi"]
    lines += [*(f"pop %{name}" for name in reversed(saved)), "ret"]
    for number in range(count):
        lines += [f".type form{number}, @function", f"form{number}:", "cmp %rax, %rdx", *[f"movabs ${MARK}, %rax"] * 2]
        lines += ["pushfq", "popq out+128(%rip)", "ret"]
    lines += [".data", "mxcsr: .long 0x1f80", f"vectors: .byte {','.join(map(str, random.Random(2).randbytes(160)))}"]
    return "\n".join([*lines, f"form_count: .quad {count}", "forms:", *(f".quad form{n}" for n in range(count)), ""])


@pytest.mark.slow
def test_every_form(tmp_path):
    forms = list(instructions())
    (tmp_path / "forms.s").write_text(assembly(len(forms)))
    program = compile_c(Path(__file__).parent / "every_form.c", tmp_path / "forms", ["-O2", str(tmp_path / "forms.s")])
    first, *parts = program.read_bytes().split(SLOT)
    filled = (code.ljust(len(SLOT), b"\x90") + part for (_, code), part in zip(forms, parts, strict=True))
    program.write_bytes(first + b"".join(filled))
    instance = Instance.new(tmp_path / "app", [program])
    instance.build()

    printed = instance.run("/bin/forms", timeout=600).check().stdout
    differing = {}
    for index, how in re.findall(r"differs (\d+) (.*)", printed):
        mnemonic, code = forms[int(index)]
        differing.setdefault(mnemonic, f"{mnemonic} ({code.hex()}) {how}")
    assert not differing, "\n".join(differing.values())
    whole, at_the_end, read_only, *_ = map(int, re.findall(r"faults (\d+)", printed))
    assert len(forms) > 10_000
    assert whole < len(forms) / 4 and whole < read_only and len(forms) / 3 < at_the_end < len(forms) * 2 / 3
    print(f"{len(forms)} instructions of {len({mnemonic for mnemonic, _ in forms})} mnemonics")
