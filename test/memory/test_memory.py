"""No store is lost, and no use of memory harms another process or wears the enclave out."""

import re
import resource
import subprocess
import time
from pathlib import Path

import pytest
from support import OCCLUM, SMALL_POOL, Instance, run
from support.host_process import times_run
from support.self_checking import self_checking_tests
from support.tools import TEST_HOST

PROGRAMS = Path(__file__).parent / "programs"
MIB = 1 << 20

test_program = self_checking_tests(PROGRAMS)
test_program_with_mpx = pytest.mark.slow(
    self_checking_tests([PROGRAMS / "shared_stores.c"], settings=SMALL_POOL, timeout=300, guards="mpx")
)


@pytest.fixture(scope="module")
def strain(cc):
    return cc(Path(__file__).with_name("strain.c"))


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    return tmp_path_factory.mktemp("host")


@pytest.fixture(scope="module")
def instance(make_instance, strain):
    return make_instance(strain, resource_limits={"num_of_cpus": 1, "user_space_max_size": "1GB"})


@pytest.fixture(scope="module")
def small(make_instance, strain, host):
    mount = {"target": "/host", "type": "hostfs", "source": str(host)}
    return make_instance(strain, resource_limits={"user_space_max_size": "32MB"}, mount=[mount])


@pytest.fixture(scope="module")
def hardware(strain, tmp_path_factory):
    return Instance.new(tmp_path_factory.mktemp("hardware") / "app", [strain]).build("--sgx-mode", "HW")


def on_stand_in(instance, *arguments, machine=""):
    command = [TEST_HOST, "run", "--stats", "/bin/strain", *arguments]
    return run(*command, cwd=instance.directory, env={"OCCLUM_TEST_HOST": f"stand-in/{machine}"}, timeout=300).check()


def run_with_file_limit(instance, limit, *arguments):
    def set_limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    subprocess.run([OCCLUM, "run", "/bin/strain", *arguments], cwd=instance.directory, preexec_fn=set_limit, check=True)


def storing(instance, path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [OCCLUM, "run", "/bin/strain", "store-input", path]
    return subprocess.Popen(command, cwd=instance.directory, bufsize=0, **pipes)


def store(process, byte):
    process.stdin.write(byte)
    assert process.stdout.read(1) == byte


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline


def test_a_store_to_a_full_volume_is_a_bus_error_and_the_earlier_ones_are_kept(instance):
    instance.discard_volume()
    run_with_file_limit(instance, 8 * MIB, "fill-disk", "/root/file")


def test_a_store_to_a_full_tmpfs_is_a_bus_error_and_the_earlier_ones_are_kept(make_instance, strain):
    mount = {"target": "/small", "type": "tmpfs", "options": {"size": "4MB"}}
    make_instance(strain, mount=[mount]).run("/bin/strain", "fill-disk", "/small/file").check()


def test_a_failed_write_back_is_reported_by_the_next_sync_and_only_once(small, host):
    (host / "large").write_bytes(bytes(32 * MIB))
    run_with_file_limit(small, 16 * MIB, "fail-to-write-back", "/host/large")


def test_a_store_survives_a_kill_five_seconds_later(instance):
    instance.discard_volume()
    with storing(instance, "/root/file") as process:
        store(process, b"a")
        time.sleep(5)
        process.kill()
    assert instance.run("/bin/strain", "first-byte", "/root/file").check().stdout == "a"


@pytest.mark.slow
@pytest.mark.timeout(240)
def test_writing_back_stops_with_the_stores_and_starts_with_the_next(small, host):
    def own_times():
        """Linux's own workers for io_uring wake every 5 s, even with nothing to do."""
        name = Path(f"/proc/{process.pid}/task").joinpath
        return [it for task, it in times_run(process.pid).items() if "vcpu" in name(task, "comm").read_text()]

    def is_idle():
        before = own_times()
        time.sleep(6)
        return before and own_times() == before

    with storing(small, "/host/byte") as process:
        store(process, b"a")
        wait_for(is_idle)
        assert (host / "byte").read_bytes() == b"a"
        store(process, b"b")
        wait_for(lambda: time.sleep(0.1) or (host / "byte").read_bytes() == b"b")


@pytest.mark.slow
def test_more_pieces_than_the_host_has_mappings_harm_nobody(instance):
    instance.run("/bin/strain", "split-by-rights", timeout=120).check()


@pytest.mark.slow
def test_more_holes_than_the_host_has_mappings_harm_nobody_on_hardware(hardware):
    on_stand_in(hardware, "split-by-holes")


def test_regions_are_refused_before_they_exhaust_the_memory(small):
    report = small.run("/bin/strain", "split-until-refused", "12", options=["--stats"]).check().stderr
    assert int(re.search(r"peak memory: (\d+) KiB", report)[1]) << 10 <= 32 * MIB


def test_pages_that_were_added_ahead_get_nobody_killed(small):
    small.run("/bin/strain", "touch-sparsely").check()


def test_pages_that_were_freed_lazily_get_nobody_killed(small):
    small.run("/bin/strain", "free-lazily").check()


def test_the_pages_that_stray_accesses_add_are_counted_and_given_back(small):
    small.run("/bin/strain", "stray").check()


def test_pages_that_go_and_come_back_pin_no_more_protected_memory(hardware):
    def version_arrays(rounds):
        return int(re.search(r"VersionArrays: (\d+)", on_stand_in(hardware, "churn", str(rounds)).stderr)[1])

    assert 0 < version_arrays(12) <= version_arrays(2) + 1, "two more mebibytes of pages take one more"


def test_the_default_limit_follows_a_small_epc(hardware):
    assert int(on_stand_in(hardware, "limit", machine="small-epc").stdout) == 96 * MIB


def test_long_calls_give_way_and_can_be_killed(instance):
    instance.run("/bin/strain", "interrupt-long-calls", timeout=120).check()


def test_first_stores_to_a_mapped_file_do_not_each_ask_the_host_for_its_free_space(instance):
    report = instance.run("/bin/strain", "fill-sparse-file", str(4 * MIB), options=["--stats"]).check().stderr
    assert int(re.search(r"AvailableBlocks: (\d+)", report)[1]) < 100, "the file has 1,024 pages"


def pages_added(instance, *command):
    report = instance.run(*map(str, command), options=["--stats"]).check().stderr
    return int(re.search(r"PageAdded: (\d+)", report)[1])


def test_more_processes_add_no_page_of_code(cc, make_instance):
    instance = make_instance(cc(Path(__file__).parent / "big_code.c"))
    code_pages = 512
    none, one, five = (pages_added(instance, "/bin/big_code", children) for children in (0, 1, 5))
    assert one - none >= code_pages
    assert five - one < code_pages / 2


def test_a_brief_child_of_a_large_process_needs_few_pages(instance):
    command, heap_pages = (instance, "/bin/strain", "fork-briefly"), 4096
    # If the host does not run the child for some milliseconds, its pages are copied after all.
    assert min(pages_added(*command, 3) for _ in range(5)) - pages_added(*command, 0) < heap_pages / 16


def test_a_mapping_that_moves_to_grow_reuses_the_pages_of_earlier_ones(instance, cc):
    run(cc(Path(__file__).with_name("strain.c"), native=True), "regrow", "4").check()
    once, often = (pages_added(instance, "/bin/strain", "regrow", rounds) for rounds in (1, 4))
    assert often - once < 1024, "the mapping ends up with 2,048 pages"
