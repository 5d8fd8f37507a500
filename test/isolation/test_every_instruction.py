"""A signal at each instruction of each guard, whose handler edits its context and forks.

Ticks alone never land on some instructions, such as the second of a fused pair. With one virtual CPU and a timer that
is always overdue, every tick runs the handler, so a host that places the ticks places the signals.
"""

import re
from pathlib import Path

import pytest
from support import OCCLUM, run

# The loops in which every guard runs to its end, each with the symbol that follows it.
LOOPS = [("loop_over_calls", "loop_over_bad_jumps"), ("loop_over_stack_guards", "loop_over_gate")]


@pytest.mark.simulator_only
def test_a_signal_at_each_instruction_of_each_guard(hostile_programs, cc, make_instance):
    program = hostile_programs["interrupted_guards"]
    table = run("llvm-nm-22", "--defined-only", program).check().stdout
    symbols = {name: int(address, 16) for address, _, name in map(str.split, table.splitlines())}
    instance = make_instance(program, resource_limits={"num_of_cpus": 1})
    stepper = cc(Path(__file__).parent / "stepper.c", native=True)

    command = [OCCLUM, "run", "/bin/interrupted_guards", "stepped"]
    bounds = [str(symbols["loops_start"]), str(symbols["loops_end"])]
    printed = run(stepper, *bounds, *command, cwd=instance.directory, timeout=300).check().stdout

    guards = [range(int(start), int(end)) for start, end in re.findall(r"guard from (\d+) to (\d+)", printed)]
    guards = [guard for guard in guards if any(symbols[a] <= guard.start < symbols[b] for a, b in LOOPS)]
    listing = run("llvm-objdump-22", "--disassemble", program).check().stdout
    instructions = {int(address, 16) for address in re.findall(r"^ +([0-9a-f]+):", listing, re.MULTILINE)}
    inside = {address for guard in guards for address in guard if address in instructions}
    interrupted = set(map(int, re.findall(r"interrupted at (\d+)", printed)))
    assert len(guards) == 10
    assert len(inside) > 30
    assert inside <= interrupted


@pytest.mark.simulator_only
def test_a_signal_at_each_instruction_of_a_stub(hostile_programs, cc, make_instance):
    # The place of the first stub, and the number of its instructions that a patched site runs.
    start, size, count = 0x6000_1000, 176, 16
    program = hostile_programs["interrupted_stub"]
    (site,) = re.findall(r"^(\w+) t site$", run("llvm-nm-22", program).check().stdout, re.MULTILINE)
    instance = make_instance(program, resource_limits={"num_of_cpus": 1})
    stepper = cc(Path(__file__).parent / "stepper.c", native=True)
    # The range holds the whole loop, so that a tick can be stepped round to the start of the stub.
    command = [stepper, str(int(site, 16) - 16), str(start + size), OCCLUM, "run", "/bin/interrupted_stub"]
    printed = run(*command, cwd=instance.directory, timeout=300).check().stdout
    assert sum(int(place) >= start for place in re.findall(r"interrupted at (\d+)", printed)) == count
