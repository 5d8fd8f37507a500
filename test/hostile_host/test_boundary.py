"""The real enclave image against hosts that attack its entry and exit code (libos/untrusted/test-host/src/boundary).

Each of them enters with garbage in every register, and ends the run if an exit leaves anything behind.
"""

import re
import shutil
from pathlib import Path

import pytest
from support import OCCLUM_VERIFY, run
from support.tools import ENCLAVE, TEST_HOST

# Enough rounds of the probe's loop to last many ticks on any machine.
LONG = "60000000"


@pytest.fixture(scope="module")
def probe(cc):
    return cc(Path(__file__).with_name("boundary_probe.c"), name="probe")


@pytest.fixture(scope="module")
def instance(make_instance, probe):
    return make_instance(probe, resource_limits={"num_of_cpus": 2})


def attack(instance, tactic, rounds="1000", command=TEST_HOST, timeout=120):
    environment = {"OCCLUM_TEST_HOST": f"boundary/{tactic}"}
    return run(command, "run", "/bin/probe", rounds, cwd=instance.directory, env=environment, timeout=timeout)


def reports(result):
    return dict(re.findall(r"^host: (.+?): (.*)$", result.stderr, re.MULTILINE))


def instructions(*symbols):
    """The address, bytes and text of each instruction of these functions of the enclave image."""
    listing = run("llvm-objdump-22", f"--disassemble-symbols={','.join(symbols)}", ENCLAVE).check().stdout
    lines = re.findall(r"^ +([0-9a-f]+): ([0-9a-f ]+)\t(.*)$", listing, re.MULTILINE)
    return [(int(address, 16), bytes.fromhex(code), " ".join(text.split())) for address, code, text in lines]


def test_garbage_in_every_register_changes_nothing_and_no_exit_leaks(instance):
    printed = attack(instance, "garbage").check().stdout
    assert printed == instance.run("/bin/probe", "1000").check().stdout
    # The LibOS's own description of the CPU: a Skylake if this machine has ADX, and a Haswell otherwise.
    assert re.search(r"^cpuid 1: (506e0|306c0) 800 7ed83203 7808111$", printed, re.MULTILINE)


def test_the_host_sets_only_the_variables_that_the_configuration_leaves_to_it(instance):
    printed = attack(instance, "environment").check().stdout.splitlines()
    assert "OCCLUM=yes" in printed
    assert any(line.startswith("TERM=") for line in printed)
    assert not {"OCCLUM=replaced", "LD_PRELOAD=added"} & set(printed)


def test_a_made_up_exception_is_only_an_interruption(instance):
    result = attack(instance, "false-exceptions", LONG).check()
    assert int(reports(result)["claims against a SIP"]) > 0


def test_a_page_fault_of_the_hosts_making_gives_no_signal(instance):
    counts = reports(attack(instance, "page-faults", LONG).check())
    assert all(int(counts[f"faults on the {page}"]) > 0 for page in ["block", "runtime page", "code", "stack"]), counts


def test_the_handler_can_be_entered_after_any_instruction(instance):
    result = attack(instance, "every-instruction").check()
    assert result.stdout == instance.run("/bin/probe", "1000").check().stdout
    assert int(reports(result)["stops in a SIP"]) > 0

    stops = {int(offset, 16) for offset in reports(result)["stops in the LibOS"].split()}
    boundary = instructions("occlum_entry", "occlum_host_call", "occlum_gate", "occlum_save_context")
    missed = [text for address, _, text in boundary[1:] if address not in stops and text not in ("ud2", "int3")]
    # The handler's path for an instruction that the CPU lacks is not taken here.
    assert len(boundary) > 150 and len(missed) <= 6, missed


@pytest.mark.parametrize(
    ("lie", "answer"),
    [
        *[(f"shared-{place}", "Finish") for place in ["inside", "across-start", "across-end", "wrapping"]],
        *[(f"shared-{place}", "Finish") for place in ["tagged", "null", "unaligned"]],
        # The enclave takes these, and then finds nothing there.
        ("shared-just-below", "a fault"),
        ("shared-just-above", "a fault"),
        # It says why it stops.
        ("no-cpus", "Log"),
        ("too-many-cpus", "Log"),
        ("uncounted-cpu", "Log"),
        ("counted-cpu", "Launch"),
        # It stops before it takes a lock, which the first virtual CPU no longer does atomically.
        ("late-cpu", "Finish"),
    ],
)
def test_a_lie_on_the_first_entry_is_refused(instance, lie, answer):
    assert reports(attack(instance, lie))["answer"] == answer


@pytest.fixture(scope="module")
def with_changed_image(make_instance, probe, tmp_path_factory):
    """Runs an attack on an enclave in which `replacement`, or no-ops, stand for the instructions that match."""
    prefix = tmp_path_factory.mktemp("installation")
    (prefix / "bin").mkdir()
    (prefix / "lib/occlum").mkdir(parents=True)
    command = shutil.copy(TEST_HOST, prefix / "bin/occlum")
    instance = make_instance(probe)
    headers = run("llvm-readelf-22", "--program-headers", ENCLAVE).check().stdout
    offset, start = (int(number, 16) for number in re.search(r"LOAD +(\w+) (\w+).* R E ", headers).groups())

    def run_attack(symbol, pattern, tactic, replacement=b""):
        image = bytearray(ENCLAVE.read_bytes())
        found = [(address, code) for address, code, text in instructions(symbol) if re.fullmatch(pattern, text)]
        assert found
        for address, code in found:
            place = address - start + offset
            image[place : place + len(code)] = replacement.ljust(len(code), b"\x90")
        (prefix / "lib/occlum/enclave").write_bytes(image)
        run(command, "build", cwd=instance.directory, env={"OCCLUM_VERIFY": str(OCCLUM_VERIFY)}).check()
        instance.discard_volume()
        return attack(instance, tactic, command=command)

    return run_attack


@pytest.mark.parametrize(
    ("symbol", "pattern", "symptom"),
    [
        ("occlum_entry", r"pushq \$0x2|popfq", "the LibOS"),
        ("occlum_entry", r"xrstor64 %fs:.*", "x87_control_word() == 0x37F"),
        ("occlum_entry", r"leaq .*\(%rbx\), %rsp", "the LibOS crashed"),
        ("occlum_entry", r"xorl %r8d, %r8d", "the handler leaves a value"),
        ("occlum_host_call", r"xrstor64 .*", "x87 or vector register"),
        ("occlum_host_call", r"xorl %r14d, %r14d", "one of R10 to R15"),
        ("occlum_host_call", r"movq %fs:.*, %rbp", "own RSP or RBP"),
    ],
)
def test_the_host_notices_if_a_defence_is_taken_out(with_changed_image, symbol, pattern, symptom):
    result = with_changed_image(symbol, pattern, "garbage")
    assert result.returncode != 0
    assert symptom in f"status {result.returncode}: {result.stderr}"


def test_the_libos_finds_out_for_itself_what_the_cpu_lacks(with_changed_image):
    ud2 = b"\x0f\x0b"
    assert "spin: " in with_changed_image("occlum_try_vaes", r"vaesenc .*", "garbage", ud2).check().stdout
    assert "spin: " in with_changed_image("occlum_try_sha", r"sha256msg1 .*", "garbage", ud2).check().stdout
    # The same exception anywhere else is the end.
    assert "the LibOS crashed" in with_changed_image("occlum_try_vaes", r"vzeroupper", "garbage", ud2).stderr
