"""The toolchain and the verifier analyse ranges apart. The verifier must prove whatever the toolchain leaves unguarded.

The programs are random assembly that is never run, dense in what the analyses follow and in constants at their limits.
"""

import random

import pytest
from support import OCCLUM_GCC, OCCLUM_VERIFY, run

REGISTERS = {
    "rax": ("eax", "ax", "al"),
    "rcx": ("ecx", "cx", "cl"),
    "rbp": ("ebp", "bp", "bpl"),
    "rsi": ("esi", "si", "sil"),
    "rdi": ("edi", "di", "dil"),
    "r12": ("r12d", "r12w", "r12b"),
}
LIMITS = (0, 0, 0, 0, 0, 0, 128, 1 << 16, 128 << 10, 512 << 10, 1 << 20, (1 << 31) - 256)

# Capital letters stand for operands: A for an address, K for a constant, N for a shift count, T for a branch target,
# P and Q for 64-bit registers that may be %rsp, and R, E, W and B for the parts of one register.
COMMON = """
    movl A, E; movq R, A; incq A; vmovups A, %ymm0; fistpl A; prefetcht0 A; leaq A, P; movq P, Q; addq $K, P;
    subq $K, P; incq P; decq P; addq R, P; movzbl A, E; movzwl W, E; andl $K, E; andq $K, R; shrl $N, E; shll $N, E;
    shlq $N, R; movl $K, E; movl %eax, E; leaq table+K(%rip), R; pushq R; popq P; pushq A; popq A;
    jz T; jnz T; jc T; jmp T
"""
RARE = """
    call function; call callee; call *A; jmp *R; ret; jz function; leave; syscall; rep movsb; lodsq; xchgq P, Q; mulq R;
    cmpxchgq R, A; xaddq R, A; movb %al, B; cqto; lock btsq R, A; vpmaskmovd A, %ymm1, %ymm0; movq %fs:8(R), P; pushfq;
    andq $-32, %rsp; cmovzq P, Q; leal A, E; movq %fs:0, R; fnsave A; shlq %cl, R; shrl E; loop 1f\\n1:
"""


def templates(text):
    return [template.strip().replace("\\n", "\n") for template in text.split(";")]


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)

    def constant(self):
        return self.random.choice((1, 1, -1)) * self.random.choice(LIMITS) + self.random.choice((0, 0, 1, -1, 8, 100))

    def pointer(self):
        return "%" + self.random.choice([*REGISTERS, "rsp"])

    def address(self):
        index = f",%{self.random.choice(list(REGISTERS))},{self.random.choice((1, 8))}"
        return f"{self.constant()}({self.pointer()}{self.random.choice(('', '', index))})"

    def instruction(self, targets):
        register, (low, word, byte) = self.random.choice(list(REGISTERS.items()))
        operands = {"R": f"%{register}", "E": f"%{low}", "W": f"%{word}", "B": f"%{byte}"}
        operands |= {"A": self.address(), "P": self.pointer(), "Q": self.pointer(), "T": self.random.choice(targets)}
        template = self.random.choice(templates(RARE if self.random.random() < 0.06 else COMMON))
        # An offset from %rip must fit in 32 bits once linked.
        constant = self.constant() % (2 << 20) if "%rip" in template else self.constant()
        operands |= {"K": str(constant), "N": str(self.random.randrange(33))}
        return "".join(operands.get(letter, letter) for letter in template)

    def function(self, number):
        targets = [f".L{number}_{block}" for block in range(6)]
        lines = [f".globl f{number}", f"f{number}: cmpl %eax, %eax"]
        for target in targets:
            # Calls clobber the flags, and the assembler refuses hand-written code that then reads them.
            body = [self.instruction(targets) for _ in range(self.random.randrange(12))]
            lines += [f"{target}:", *(f"{line}\ncmpl %eax, %eax" if "call" in line else line for line in body)]
        return "\n".join([*lines, "ret"])

    def program(self):
        functions = [self.function(number) for number in range(150)]
        shared = ".globl function\nfunction: ret\ncallee: incl (%rdi)\nret\n.data\ntable: .zero 8"
        return "\n".join([*functions, shared, ""])


@pytest.mark.parametrize("seed", [1, 2, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 31))])
def test_the_verifier_accepts_what_the_toolchain_makes(seed, tmp_path):
    (tmp_path / "random.s").write_text(Generator(seed).program())
    run(OCCLUM_GCC, "--guards=mpx", "-nostdlib", "-e", "function", "random.s", "-o", "random", cwd=tmp_path).check()
    run(OCCLUM_VERIFY, "random", cwd=tmp_path).check()
