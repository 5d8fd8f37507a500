"""Our own misbehaving enclave image against the host, in simulation and on the stand-in for the SGX driver.

Each attack is tried again with its defence taken out, and must then succeed. That is done by turning a layer off, or by
a copy of the command in which the function that enforces rules always says yes.
"""

import re
import shutil
from pathlib import Path

import pytest
from support import OCCLUM, OCCLUM_VERIFY, ROOT, Instance, run
from support.confinement import HAS_KEYS, HAS_LANDLOCK
from support.tools import ENCLAVE, TEST_HOST

needs_keys = pytest.mark.skipif(
    not (HAS_KEYS and HAS_LANDLOCK), reason="this machine lacks protection keys or Landlock"
)

BROKEN = "the enclave broke the rules of its host: "
CRASHED = "the LibOS crashed: exception "
HOLDS_WRPKRU = BROKEN + "the code that it has loaded holds wrpkru"
HOSTS_MEMORY = BROKEN + "it touched memory that is the host's"
NO_RULES, NO_KEYS, NO_SANDBOX = "no rules", "sandbox", "off"

# What stops each attack, and how that is taken out. The host has no code for an unknown opcode or descriptor to reach.
ON_CALLS = {
    "opcode": (BROKEN + "it submitted an unknown operation", None),
    "descriptor": (BROKEN + "it named a descriptor that it was not given", None),
    "address": (BROKEN + "it named memory outside its buffers", NO_RULES),
    "receive-overrun": (BROKEN + "a receive is larger than a buffer", NO_RULES),
    "scm-rights": (BROKEN + "a control message is not one that UDP has", NO_RULES),
    "unix-socket": (BROKEN + "it asked for a socket that is neither TCP nor UDP", NO_RULES),
    "socket-option": (BROKEN + "it named a socket option that it may not use", NO_RULES),
}
ON_KEYS = {
    "read-host": (HOSTS_MEMORY, NO_KEYS),
    "write-host": (HOSTS_MEMORY, NO_KEYS),
    "inspector-frame": (HOSTS_MEMORY, NO_KEYS),
    "exit-address": (BROKEN + "it left for another address than the one that it was given", NO_RULES),
    "forged-rsp": (BROKEN + "it left with a forged stack", NO_RULES),
    "forged-rbp": (BROKEN + "it left with a forged stack", NO_RULES),
    "forged-frame": (CRASHED + "6", None),
    "wrpkru-first": (HOLDS_WRPKRU, NO_RULES),
    "wrpkru-last": (HOLDS_WRPKRU, NO_RULES),
    "wrpkru-across": (HOLDS_WRPKRU, NO_RULES),
    "wrpkru-behind": (HOLDS_WRPKRU, NO_RULES),
    "write-sealed": (BROKEN + "it wrote to sealed code", NO_KEYS),
    "unprotect-sealed": (BROKEN + "it asked for other rights to sealed code", NO_RULES),
    "seal-nothing": (BROKEN + "it asked to seal pages that cannot be read", NO_KEYS),
    "unsealed": (CRASHED + "14", NO_KEYS),
    "replace-sealed": (CRASHED + "14", NO_KEYS),
    "trim-inspector": (BROKEN + "it asked to change a page of its image", NO_RULES),
}
# Hardware needs no rule for these: it restores FS, refuses `syscall`, and its driver keeps the image's rights.
BY_MODE = {
    ("SIM", "forged-fs"): (BROKEN + "it left with a forged FS", NO_RULES),
    ("SIM", "system-call"): (BROKEN + "it made a system call", NO_SANDBOX),
    ("HW", "system-call"): (CRASHED + "6", NO_SANDBOX),
    ("SIM", "write-image"): (CRASHED + "14", NO_KEYS),
    ("HW", "write-image"): (CRASHED + "14", None),
}
MODES = ["SIM", "HW"]


def numbers(prefix, file, enumeration, first=0):
    body = (ROOT / "libos/common/abi/src" / file).read_text().split(f"pub enum {enumeration} {{")[1].split("\n}")[0]
    return [f"-D{prefix}_{name}={number}" for number, name in enumerate(re.findall(r"^ +(\w+)", body, re.M), first)]


def compile_image(output, *flags):
    abi = [*numbers("CALL", "call.rs", "Call"), *numbers("SOCKET", "socket.rs", "Request")]
    abi += numbers("OP", "ring.rs", "Opcode", 1)
    options = "-O1 -ffreestanding -nostdlib -static-pie -fno-stack-protector -mno-red-zone -Wl,-z,separate-code"
    output.parent.mkdir(parents=True, exist_ok=True)
    run("gcc", *options.split(), *abi, *flags, Path(__file__).with_name("rogue_image.c"), "-o", output).check()


def take_rules_out(command):
    """Makes the host's `require` return at once, with the null that means success."""
    (address,) = re.findall(r"^(\w+) [Tt] occlum_host::confine::rule::require$", run("nm", "-C", command).stdout, re.M)
    code = re.search(r"LOAD +(\w+) +(\w+) .* R E ", run("readelf", "-lW", command).stdout)
    with command.open("r+b") as file:
        file.seek(int(address, 16) - int(code[2], 16) + int(code[1], 16))
        file.write(b"\x31\xc0\xc3")


class Rig:
    """An installation whose enclave image is the rogue one, and an instance of it."""

    def __init__(self, prefix, mode, *flags, command=None):
        (prefix / "bin").mkdir()
        self.command, self.lawless = prefix / "bin/occlum", prefix / "bin/lawless"
        for copy in (self.command, self.lawless):
            run("strip", "--strip-debug", "-o", copy, command or (OCCLUM if mode == "SIM" else TEST_HOST)).check()
        take_rules_out(self.lawless)
        compile_image(prefix / "lib/occlum/enclave", *flags)
        self.instance = Instance.new(prefix / "app", settings={"resource_limits": {"num_of_cpus": 1}})
        environment = {"OCCLUM_VERIFY": str(OCCLUM_VERIFY)}
        run(self.command, "build", "--sgx-mode", mode, cwd=self.instance.directory, env=environment).check()

    def attack(self, name, level="strict"):
        command, level = (
            (self.lawless, "strict" if HAS_KEYS else "auto") if level == NO_RULES else (self.command, level)
        )
        return run(command, "run", name, cwd=self.instance.directory, env={"OCCLUM_CONFINE": level})


@pytest.fixture(scope="module")
def rigs(tmp_path_factory):
    made = {mode: Rig(tmp_path_factory.mktemp("rogue"), mode) for mode in MODES}
    yield made
    for rig in made.values():
        shutil.rmtree(rig.command.parent)


def check(rig, attack, message, without, level="strict"):
    stopped = rig.attack(attack, level)
    assert (stopped.returncode, message in stopped.stderr, "not stopped" in stopped.stderr) == (125, True, False), (
        stopped
    )
    if without:
        assert rig.attack(attack, without).check().stderr == "not stopped\n"


@pytest.mark.parametrize("level", [pytest.param("strict", marks=needs_keys), "sandbox", "off"])
@pytest.mark.parametrize("mode", MODES)
def test_an_image_that_keeps_the_rules_is_left_alone(rigs, mode, level):
    assert rigs[mode].attack("honest", level).check().stderr == "not stopped\n"


@pytest.mark.parametrize("attack", ON_CALLS)
@pytest.mark.parametrize("mode", MODES)
def test_calls_and_submissions_are_checked_on_any_machine(rigs, mode, attack):
    check(rigs[mode], attack, *ON_CALLS[attack], level="off")


@needs_keys
@pytest.mark.parametrize("attack", ON_KEYS)
@pytest.mark.parametrize("mode", MODES)
def test_keys_and_exit_checks_hold(rigs, mode, attack):
    check(rigs[mode], attack, *ON_KEYS[attack])


@needs_keys
@pytest.mark.parametrize(("mode", "attack"), BY_MODE)
def test_what_the_cpu_forbids_is_stopped_in_simulation_too(rigs, mode, attack):
    check(rigs[mode], attack, *BY_MODE[mode, attack])


@needs_keys
def test_a_forged_fs_does_not_outlast_an_exit_on_hardware(rigs):
    assert rigs["HW"].attack("forged-fs").check().stderr == "not stopped\n"


@needs_keys
@pytest.mark.parametrize("mode", MODES)
def test_an_image_that_holds_wrpkru_is_never_entered(tmp_path, mode):
    rig = Rig(tmp_path, mode, "-DWITH_WRPKRU")
    check(rig, "honest", BROKEN + "its image holds wrpkru", NO_RULES)
    shutil.rmtree(rig.command.parent)


@needs_keys
def test_a_signature_that_allows_pkru_in_xfrm_is_refused(tmp_path, monkeypatch):
    rig = Rig(tmp_path, "SIM", command=TEST_HOST)
    monkeypatch.setenv("OCCLUM_TEST_HOST", "signed-for-pkru")
    check(rig, "honest", BROKEN + "its signature lets xrstor load the protection keys", NO_RULES)
    shutil.rmtree(rig.command.parent)


def test_the_real_image_does_not_spell_wrpkru():
    headers = run("readelf", "-lW", ENCLAVE).check().stdout
    ((offset, size),) = re.findall(r"LOAD +(\w+) +\w+ +\w+ +(\w+) .* R E ", headers)
    assert b"\x0f\x01\xef" not in ENCLAVE.read_bytes()[int(offset, 16) :][: int(size, 16)]
