"""An instance holds many SIPs, does not leak, and outlives a SIP that exhausts it."""

import re
import resource
from pathlib import Path

import pytest

MIB = 1 << 20


@pytest.fixture(scope="module")
def scale(cc):
    return cc(Path(__file__).parent / "scale.c")


@pytest.fixture(scope="module")
def instance(make_instance, scale):
    return make_instance(scale)


def test_a_thousand_sips_live_at_once(instance):
    instance.run("/bin/scale", "crowd", "1000", timeout=120).check()


def test_memory_stays_flat_over_100_000_cycles_of_fork_and_exec(instance):
    early, late = map(int, instance.run("/bin/scale", "cycle", "100000", timeout=120).check().stdout.split())
    assert late - early < 100_000, "that is a byte or more for each cycle"


def test_a_warm_window_needs_no_change_to_its_pages(instance):
    def page_exits(cycles):
        counts = instance.run("/bin/scale", "cycle", str(cycles), options=["--stats"]).check().exits
        return sum(count for cause, count in counts.items() if "Page" in cause or cause == "Exception")

    assert 0 < page_exits(5000) < page_exits(1000) + 40


@pytest.mark.parametrize(
    ("limits", "error"),
    [({"max_num_of_threads": 100}, "EAGAIN"), ({"user_space_max_size": "24MB"}, "ENOMEM")],
)
def test_a_fork_bomb_hits_its_limit_while_others_go_on(make_instance, scale, limits, error):
    result = make_instance(scale, resource_limits=limits).run("/bin/scale", "fork-bomb", timeout=120).check()
    assert result.stdout.strip() == error


def test_a_memory_hog_hits_its_limit_while_others_go_on(make_instance, scale):
    instance = make_instance(scale, resource_limits={"user_space_max_size": "64MB"})
    result = instance.run("/bin/scale", "memory-hog", str(64 * MIB), options=["--stats"]).check()
    peak = int(re.search(r"peak memory: (\d+) KiB", result.stderr)[1]) << 10
    assert 56 * MIB < peak <= 64 * MIB


def test_memory_that_threads_exhausted_comes_back(make_instance, scale):
    instance = make_instance(scale, resource_limits={"user_space_max_size": "32MB"})
    instance.run("/bin/scale", "thread-bomb", str(32 * MIB)).check()


def test_an_idle_instance_stops_its_ticks(instance):
    def wake_ups(seconds):
        before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_nvcsw
        instance.run("/bin/scale", "sleep", str(seconds)).check()
        return resource.getrusage(resource.RUSAGE_CHILDREN).ru_nvcsw - before

    assert wake_ups(2) < wake_ups(0) + 100, "one ticking virtual CPU would wake 500 times"
