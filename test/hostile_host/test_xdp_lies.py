"""The real enclave image against a host that lies in the rings of AF_XDP (occlum-test-host's xdp/)."""

import re

import pytest
from support import ROOT, run
from support.network import in_namespace
from support.tools import TEST_HOST

STOPPED = 125
RINGS = ["fill", "receive", "transmit", "completion"]


@pytest.fixture(scope="module")
def instance(cc, make_instance):
    return make_instance(cc(ROOT / "test/net/udp_echo.c", "-O2"), resource_limits={"num_of_cpus": 1})


def talk(instance, lie):
    """The result of the run, and the number of echoes that came through the rings."""
    command = [*in_namespace(), TEST_HOST, "run", "--stats", "/bin/udp_echo", "::", "7000"]
    result = run(*command, cwd=instance.directory, env={"OCCLUM_TEST_HOST": f"xdp/{lie}"})
    found = {name: int(count) for name, count in re.findall(r"^host: (\w+): (\d+)$", result.stderr, re.MULTILINE)}
    assert found and "panicked" not in result.stderr and bool(found["lies"]) == bool(lie), result.stderr
    return result, found["echoes"]


def test_the_truth_works(instance):
    result, echoes = talk(instance, "")
    assert echoes >= 24 and "41 received" in result.check().stderr and " 0 dropped" in result.stderr


@pytest.mark.parametrize(
    ("lie", "reason"),
    [
        *[
            (f"{ring}-{field}", reason)
            for ring in RINGS
            for field, reason in [
                ("inside", "inside the enclave"),
                ("unaligned", "unaligned"),
                ("among-frames", "overlap"),
                ("small", "does not fit"),
                ("producer-outside", "an index lies outside"),
                ("consumer-unaligned", "an index lies outside"),
                ("entries-outside", "does not fit"),
            ]
        ],
        ("frames-inside", "inside the enclave"),
        ("frames-wrap", "inside the enclave"),
        ("same-ring-twice", "overlap"),
        ("same-queue-twice", "overlap"),
        ("no-queues", "malformed"),
        ("too-many-queues", "malformed"),
        *[(f"{ring}-consumer-{way}", "a consumer's index") for ring in RINGS[::2] for way in ("ahead", "behind")],
        *[(f"{ring}-producer-{way}", "a producer's index") for ring in RINGS[1::2] for way in ("ahead", "behind")],
        *[(f"receive-{lie}", "not given") for lie in ("sending-frame", "beyond-frames", "twice")],
        *[(f"receive-{lie}", "within its frame") for lie in ("long", "options")],
        *[(f"completion-{lie}", "not given") for lie in ("receiving-frame", "beyond-frames", "twice")],
        ("completion-inside-frame", "not the start of a frame"),
    ],
)
def test_a_false_ring_stops_the_enclave(instance, lie, reason):
    result, _ = talk(instance, lie)
    assert result.returncode == STOPPED, result.stderr
    assert re.search(f"the host broke the rules of the I/O rings: .*{reason}", result.stderr), result.stderr


@pytest.mark.parametrize("lie", ["receive-consumer-ahead", "completion-consumer-ahead"])
def test_the_enclave_does_not_believe_its_own_indices(instance, lie):
    result, echoes = talk(instance, lie)
    assert echoes >= 24 and " 0 dropped" in result.check().stderr


V6_LOOPBACK, V6_MAPPED = f"{1:032x}", f"{0xFFFF7F000001:032x}"
# An offset in the frame, and the bytes that go there.
FALSE_FIELDS = {
    "v4": "12=0806 14=65 14=46 14=44 16=ffff 16=0013 20=2000 20=0001 23=06 24=0101 26=7f000001 26=00000000 "
    "26=e0000001 30=7f000001 30=ffffffff 36=1b59 38=ffff 38=0007 40=0101",
    "v6": f"12=8100 14=40 18=ffff 18=0007 20=2c 22={V6_LOOPBACK} 22={V6_MAPPED} 22=ff02 38={V6_LOOPBACK} "
    f"38={V6_MAPPED} 56=1b59 58=ffff 58=0007 60=0000 60=0101",
}


@pytest.mark.parametrize(
    "lie",
    ["receive-empty", "receive-short", *(f"{kind}:{it}" for kind, all_ in FALSE_FIELDS.items() for it in all_.split())],
)
def test_a_malformed_packet_is_dropped_and_counted(instance, lie):
    result, echoes = talk(instance, lie)
    assert echoes >= 24 and "41 received" in result.check().stderr and " 1 dropped" in result.stderr


@pytest.mark.parametrize(
    "lie", ["v4:0=ffffffffffffffffffffffff", "v4:15=ff", "v4:22=00", "v4:34=0000", "v6:15=ffffff", "v6:21=00"]
)
def test_the_other_fields_are_the_host_s_to_choose(instance, lie):
    assert "42 received" in talk(instance, lie)[0].check().stderr


@pytest.mark.parametrize("lie", ["route-from-loopback", "route-of-other-family", "route-without-room"])
def test_a_false_route_is_not_used(instance, lie):
    result, echoes = talk(instance, lie)
    assert echoes == 0 and "41 received, 0 sent" in result.check().stderr


def test_a_packet_that_changes_while_it_is_read_never_comes_from_the_loopback(instance):
    talk(instance, "changing-source")[0].check()
