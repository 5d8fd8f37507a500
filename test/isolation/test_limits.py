"""No process can stop the instance, get another killed, or keep the others from what they need."""

import re
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parent / "limits"
LIMIT_MIB = 32
NOBODY = "65534"
# Killing the hog frees these.
OWN_KINDS = ["pipes", "sockets", "terminals", "snapshots", "interests", "locks", "timers", "unnamed-files"]
OWN_KINDS += ["splices", "polls", "leftovers"]
# The hog is charged for several times what these take, so memory runs out only once its parent is rightly the largest.
LIGHT_KINDS = ["descriptions", "watches"]
KINDS = [*OWN_KINDS, *LIGHT_KINDS, "events", "signals", "file-names", "directories", "clones"]
KINDS += ["attributes", "semaphores", "messages", "queues"]


@pytest.fixture(scope="module")
def programs(cc):
    return [cc(source) for source in PROGRAMS.glob("*.c")]


@pytest.fixture(scope="module")
def small(programs, make_instance):
    return make_instance(*programs, resource_limits={"user_space_max_size": f"{LIMIT_MIB}MB"})


@pytest.fixture(scope="module")
def few_threads(programs, make_instance):
    limits = {"user_space_max_size": "6GB", "max_num_of_threads": 128, "num_of_cpus": 1}
    return make_instance(*programs, resource_limits=limits)


@pytest.mark.parametrize("kind", KINDS)
def test_a_hog_is_refused_while_others_go_on(small, kind):
    small.discard_volume()
    report = small.run("/bin/hoarding", kind, NOBODY, options=["--stats"]).check().stderr
    assert "killed" not in report
    assert LIMIT_MIB / 3 < int(re.search(r"peak memory: (\d+) KiB", report)[1]) >> 10 < LIMIT_MIB


@pytest.mark.parametrize("kind", OWN_KINDS)
def test_a_hog_of_the_same_user_is_the_one_to_be_killed(small, kind):
    small.discard_volume()
    result = small.run("/bin/hoarding", kind, "0", "20").check()
    assert result.stderr.startswith(
        f"occlum: out of memory: killed process {result.stdout.strip()} (hoarding) of user 0"
    )
    assert result.stderr.endswith(
        f"may use {LIMIT_MIB} MiB; raise resource_limits.user_space_max_size in Occlum.json.\n"
    )
    assert result.stderr.count("\n") == 1


def test_a_crowd_of_small_processes_pays_for_its_memory(small):
    lines = small.run("/bin/crowding", "swarm").check().stderr.splitlines()
    assert lines
    assert all(f"(crowding) of user {NOBODY}, " in line for line in lines)


def test_an_adjustment_chooses_among_the_processes_of_one_user(small):
    volunteer, hog = small.run("/bin/crowding", "adjusted").check().stderr.splitlines()
    assert "of user 0, " in volunteer
    assert "with its oom_score_adj" in volunteer
    assert "oom_score_adj" not in hog


@pytest.mark.parametrize(
    ("kind", "user"),
    [("threads", "0"), ("zombies", "0"), ("chain", NOBODY), ("watchers", NOBODY), ("terminals", NOBODY)],
)
def test_the_last_slots_are_kept_for_others(few_threads, kind, user):
    few_threads.run("/bin/crowding", kind, user).check()


@pytest.mark.slow
def test_the_last_windows_are_kept_for_others(programs, make_instance):
    make_instance(*programs).run("/bin/crowding", "windows", "0", timeout=600).check()


@pytest.mark.parametrize("kind", ["timers", "syncs"])
def test_a_busy_process_does_not_starve_the_others(few_threads, kind):
    few_threads.run("/bin/crowding", kind).check()


@pytest.mark.parametrize("call", ["zero", "read", "write", "pipe", "sendfile", "copy", "allocate"])
def test_a_long_call_gives_way_and_can_be_killed(few_threads, call):
    few_threads.discard_volume()
    few_threads.run("/bin/crowding", "long", call).check()


@pytest.mark.slow
def test_a_remembered_id_never_stands_for_a_later_process(few_threads):
    few_threads.run("/bin/crowding", "stale-ids", timeout=600).check()
