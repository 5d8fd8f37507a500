"""The real enclave image against a host that lies in the I/O rings (occlum-test-host's rings/), on both paths.

After every run the host searches the shared memory for the program's secrets and for the enclave's addresses.
"""

import errno
import re
import shutil
from pathlib import Path

import pytest
from support import run
from support.network import in_namespace
from support.tools import TEST_HOST

# This host stands between the enclave and the rings only at exits.
pytestmark = [
    pytest.mark.usefixtures("io_path"),
    pytest.mark.parametrize("io_path", ["io_uring", "exits"], indirect=True),
]

REFUSED, STOPPED = 10, 125
INPUT = "some text\n" * 500

# What the probe does, and an operation that this takes.
STREAMS = [("streams", "Read"), ("streams", "Write")]
BLOCKS = [("read_file", "Read"), ("write_file", "Write"), ("write_file", "Commit"), ("sync_file", "Sync")]
SOCKETS = [("tcp", "Recv"), ("tcp", "Send"), ("udp", "RecvMsg")]
ONE_OF_EACH = [STREAMS[0], BLOCKS[1], SOCKETS[0]]


@pytest.fixture(scope="module")
def prepared(cc, make_instance):
    probe = cc(Path(__file__).with_name("rings_probe.c"), name="probe")
    instance = make_instance(probe, resource_limits={"num_of_cpus": 1})
    instance.run("/bin/probe", "keep_file").check()
    return instance, shutil.copy(instance.volume, instance.directory.parent / "volume")


@pytest.fixture
def instance(prepared):
    instance, volume = prepared
    shutil.copy(volume, instance.volume)
    return instance


def attack(instance, lie, action, opcode="", secrets=False):
    environment = {"OCCLUM_TEST_HOST": f"rings/{lie}/{opcode}"}
    command = [*(in_namespace() if action in ("tcp", "udp") else ()), TEST_HOST, "run", "/bin/probe", action]
    result = run(*command, cwd=instance.directory, env=environment, stdin=INPUT)
    found = {name: int(count) for name, count in re.findall(r"^host: (\w+): (\d+)$", result.stderr, re.MULTILINE)}
    assert found and "panicked" not in result.stderr, result.stderr
    assert found["lies"] > 0 and found["addresses"] == 0 and bool(found["secrets"]) == secrets, result.stderr
    return result


def assert_stopped(result, reason):
    assert result.returncode == STOPPED, result.stderr
    assert re.search(f"the host broke the rules of the I/O rings: .*{reason}", result.stderr), result.stderr


@pytest.mark.parametrize(("action", "opcode"), [*STREAMS, *BLOCKS, *SOCKETS, ("tcp", "Accept")])
def test_the_truth_works_and_these_operations_use_the_rings(instance, action, opcode):
    assert attack(instance, "nothing", action, opcode).check().stdout == (INPUT if action == "streams" else "")


def test_the_search_finds_a_secret_that_is_given_away(instance):
    attack(instance, "nothing", "spill", secrets=True).check()


def test_what_passes_over_the_loopback_is_not_to_be_found(instance):
    attack(instance, "nothing", "loopback").check()


@pytest.mark.parametrize("lie", ["put-off", "interrupted"])
@pytest.mark.parametrize(("action", "opcode"), BLOCKS)
def test_an_operation_that_the_host_puts_off_is_made_again(instance, lie, action, opcode):
    attack(instance, lie, action, opcode).check()


@pytest.mark.parametrize(
    ("lie", "reason"),
    [
        ("control-inside", "inside the enclave"),
        ("control-overlaps-start", "inside the enclave"),
        ("control-wraps", "inside the enclave"),
        ("control-unaligned", "unaligned"),
        ("control-null", "inside the enclave"),
        ("control-small", "does not fit"),
        ("submissions-inside", "inside the enclave"),
        ("submissions-overlap-end", "inside the enclave"),
        ("index-outside", "an index lies outside"),
        ("index-unaligned", "an index lies outside"),
        ("view-inside", "inside the enclave"),
        ("view-index-outside", "an index lies outside"),
        ("completions-outside", "does not fit"),
    ],
)
def test_false_addresses_stop_the_enclave(instance, lie, reason):
    assert_stopped(attack(instance, lie, "streams"), reason)


@pytest.mark.parametrize(("action", "opcode"), ONE_OF_EACH)
@pytest.mark.parametrize(
    ("lie", "reason"),
    [
        ("head-ahead", "the head of the submissions"),
        ("head-wraps", "the head of the submissions"),
        ("tail-ahead", "the tail of the completions"),
        ("tail-behind", "the tail of the completions"),
        ("stale-entry", "matches no request"),
        ("duplicate", "matches no request"),
        ("invented", "matches no request"),
        ("next-token", "matches no request"),
        ("buffer-outside", "a buffer that was not offered"),
    ],
)
def test_false_indices_and_completions_stop_the_enclave(instance, lie, reason, action, opcode):
    assert_stopped(attack(instance, lie, action, opcode), reason)
    if action == "write_file":
        instance.run("/bin/probe", "read_file").check()


@pytest.mark.parametrize(
    ("lie", "action", "opcode"),
    [
        *[(lie, *case) for lie in ("long", "internal-error") for case in STREAMS + BLOCKS + SOCKETS],
        *[(lie, *case) for lie in ("one-too-long", "lowest-error") for case in ONE_OF_EACH],
        ("zero", "streams", "Write"),
        ("zero", "read_file", "Read"),
        ("zero", "write_file", "Write"),
        ("wrong-data", "read_file", "Read"),
        ("no-buffer", "tcp", "Recv"),
        ("no-buffer", "udp", "RecvMsg"),
        ("internal-error", "tcp", "Accept"),
        ("long-address", "tcp", "Accept"),
        ("long-address", "udp", "RecvMsg"),
        ("long-control", "udp", "RecvMsg"),
    ],
)
def test_false_results_fail_the_call(instance, lie, action, opcode):
    result = attack(instance, lie, action, opcode)
    assert f"errno {errno.EIO}\n" in result.stderr
    # A volume whose commit has failed takes no more changes, which the end of the run reports.
    assert result.returncode == REFUSED or "last changes could not be saved" in result.stderr, result.stderr
    if action == "write_file":
        instance.run("/bin/probe", "read_file").check()


@pytest.mark.parametrize(
    ("lie", "action", "opcode"),
    [
        *[("changing-result", *case) for case in (STREAMS[0], BLOCKS[0], SOCKETS[0])],
        ("changing-address", "udp", "RecvMsg"),
        ("changing-data", "read_file", "Read"),
    ],
)
def test_memory_that_changes_during_a_read_gives_the_truth_or_an_error(instance, lie, action, opcode):
    result = attack(instance, lie, action, opcode)
    assert result.returncode in (0, REFUSED), result.stderr


def test_time_does_not_run_backwards_inside(instance):
    attack(instance, "time-runs-backwards", "clocks").check()
