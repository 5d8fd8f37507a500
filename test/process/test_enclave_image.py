"""The enclave image holds nothing that SGX forbids. The simulator cannot trap these instructions, so this looks."""

import re

import pytest
from support import run
from support.tools import ENCLAVE, OCCLUM

ILLEGAL = re.compile(
    r"cpuid|syscall|sysenter|int|iret.?|(in|out)s?[bwl]?|rdpmc|s[gil]dt.?|str[wlq]?|vmcall|l(call|jmp|ret).?"
)
FLOATING_POINT = re.compile(r"v?((add|sub|mul|div|sqrt|min|max|u?comi)[sp][sd]|cvt\w+)|f(?!x(save|rstor)|nstcw)\w+")


def disassemble(program):
    return run("llvm-objdump-22", "--disassemble", "--no-show-raw-insn", program).check().stdout


@pytest.fixture(scope="module")
def listing():
    return disassemble(ENCLAVE)


@pytest.fixture(scope="module")
def mnemonics(listing):
    return set(re.findall(r"^ +[0-9a-f]+:\s+(\w+)", listing, re.MULTILINE))


def test_it_uses_enclu_and_no_instruction_that_is_illegal_in_an_enclave(mnemonics):
    assert "enclu" in mnemonics
    assert not set(filter(ILLEGAL.fullmatch, mnemonics))


def test_it_does_no_arithmetic_that_a_sips_exception_masks_could_trap(listing):
    """A crossing to or from a shield wipes the x87, once its status word is zero. test/shields tries any state."""
    code = " ".join(re.findall(r"^ +[0-9a-f]+:\s+(\w+)", listing, re.MULTILINE))
    rest = re.sub(r"fnstsw testw je fninit (pxor ){8}emms flds fstp ldmxcsr fldcw", "", code).split()
    assert "fxsave64" in rest
    assert not set(filter(FLOATING_POINT.fullmatch, rest))


def test_each_rdtsc_has_the_form_that_the_simulator_finds_and_disables_for_sgx1(listing):
    read_ticks = bytes.fromhex("0F31 48C1E220 4809D0")
    assert len(re.findall(r"\srdtscp?$", listing, re.MULTILINE)) == ENCLAVE.read_bytes().count(read_ticks) > 0


def test_it_needs_nothing_from_outside():
    report = run("llvm-readelf-22", "--program-headers", "--relocations", "--dynamic", ENCLAVE).check().stdout
    assert not re.search(r"INTERP|NEEDED|\bTLS\b", report)
    assert set(re.findall(r"R_X86_64_\w+", report)) == {"R_X86_64_RELATIVE"}


@pytest.mark.parametrize("program", [ENCLAVE, OCCLUM], ids=["enclave", "occlum"])
def test_no_function_leaves_a_frame_that_it_has_not_entered(program):
    """LLVM makes such functions when it shrink-wraps one whose stack is aligned to a page."""
    functions = re.findall(r"^[0-9a-f]+ <_(?:ZN|R).*\n(?:.+\n)+", disassemble(program), re.MULTILINE)
    leaving = [text for text in functions if re.search(r"leaq\t-0x\w+\(%rbp\), %rsp|movq\t%rbp, %rsp", text)]
    assert leaving
    assert not [text.split("\n")[0] for text in leaving if "movq\t%rsp, %rbp" not in text]
