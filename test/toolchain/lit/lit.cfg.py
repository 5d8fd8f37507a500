"""lit configuration. test_lit.py passes the toolchain, the verifier and a scratch directory."""

import os
import subprocess

import lit.formats

config, parameters = globals()["config"], globals()["lit_config"].params
llvm = subprocess.check_output(["llvm-config-22", "--bindir"], text=True).strip()

config.name = "toolchain"
config.test_format = lit.formats.ShTest()
config.suffixes = [".s", ".c"]
config.test_source_root = os.path.dirname(__file__)
config.test_exec_root = parameters["scratch"]
config.environment["PATH"] = os.pathsep.join([parameters["tools"], llvm, os.environ["PATH"]])
config.substitutions += [
    # Links the case on its own, and shows the code of a program that the verifier has accepted.
    ("%guarded", "occlum-gcc -nostdlib -e f %s -o %t && %verify %t && %disassemble %t"),
    # LLVM's disassembler no longer knows the bound checks. Their padding is left out, since the verifier checks it.
    ("%mpx", "occlum-gcc --guards=mpx -nostdlib -e f %s -o %t && %verify %t && %objdump %t | grep -v 'nop$'"),
    ("%objdump", "objdump -d --no-show-raw-insn"),
    ("%disassemble", "llvm-objdump -d --no-leading-addr --no-print-imm-hex"),
    ("%verify", f"'{parameters['verifier']}' --quiet"),
]
