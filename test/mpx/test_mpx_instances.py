"""`occlum build` and `occlum run` with MPX guards: the choice of kind, the pool's limits, and QEMU."""

import signal
from pathlib import Path

import pytest
from support import OCCLUM, SMALL_POOL, Instance, compile_c, run

HERE = Path(__file__).parent
NOTE = "occlum: note: this CPU has no MPX, so the instance runs under QEMU, which is many times slower\n"

needs_qemu = pytest.mark.skipif(" mpx " in Path("/proc/cpuinfo").read_text(), reason="this CPU has MPX")


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return compile_c(HERE / "limits.c", tmp_path_factory.mktemp("mpx") / "limits", guards="mpx")


@pytest.fixture(scope="module")
def instance(program, make_instance):
    return make_instance(program, **SMALL_POOL)


@needs_qemu
def test_a_run_says_that_it_uses_qemu_and_ends_as_the_program_does(instance):
    parent, name = instance.directory.parent, instance.directory.name
    result = run(OCCLUM, "-C", name, "run", "/bin/limits", "crash", cwd=parent)
    assert (result.returncode, result.stderr) == (-signal.SIGSEGV, NOTE)


@needs_qemu
def test_a_missing_qemu_is_named(instance):
    result = instance.run("/bin/limits", "fork", env={"PATH": "/nowhere"})
    assert result.returncode == 125
    assert "qemu-x86_64 cannot be started" in result.stderr
    assert "apt-get install qemu-user" in result.stderr


@needs_qemu
@pytest.mark.parametrize("command", ['shift 2; exec "$@"', 'shift 2; exec qemu-x86_64 -cpu max,-mpx "$@"'])
def test_the_enclave_refuses_a_cpu_that_ignores_bounds(command, instance, tmp_path):
    emulator = tmp_path / "emulator"
    emulator.write_text(f"#!/bin/sh\n{command}\n")
    emulator.chmod(0o755)
    result = instance.run("/bin/limits", "all", env={"OCCLUM_QEMU": str(emulator)})
    assert (result.returncode, result.stdout) == (125, "")
    assert "does not trap on a failed bound check" in result.stderr


def test_fork_fails_and_the_trace_says_what_to_use(instance):
    trace = instance.run("/bin/limits", "fork", options=["--trace"]).check().stderr
    (line,) = [line for line in trace.splitlines() if "fork(" in line]
    assert "ENOSYS" in line
    assert "use posix_spawn, or build with window guards" in line


def test_each_limit_of_the_pool_is_an_error_and_no_page_is_added(instance):
    result = instance.run("/bin/limits", "all", options=["--stats"], timeout=300).check()
    assert result.stdout.splitlines() == [
        "7 children, then: Resource temporarily unavailable",
        "56 threads, then: Resource temporarily unavailable",
        "the heap is full",
    ]
    assert "Clock" in result.stderr
    assert "PageAdded" not in result.stderr


@pytest.mark.slow
def test_sips_that_use_up_the_hosts_mappings_do_not_stop_the_libos(program, make_instance):
    make_instance(program, process={"default_stack_size": "1MB"}).run("/bin/limits", "3", timeout=900).check()


def test_mixed_kinds_are_refused(program, cc, tmp_path):
    instance = Instance.new(tmp_path / "app", [program, cc("int main(void) {}", name="windowed")])
    result = instance.occlum("build")
    assert result.returncode == 1
    assert "1 program with window guards, such as image/bin/windowed" in result.stderr
    assert "1 with MPX guards, such as image/bin/limits; compile them all with the same --guards" in result.stderr


def test_a_program_that_does_not_fit_names_the_setting(program, make_instance):
    instance = make_instance(program, domain_pool={**SMALL_POOL["domain_pool"], "code_size": "4KB"})
    result = instance.run("/bin/limits", "fork")
    assert result.returncode == 126
    assert "larger than domain_pool.code_size" in result.stderr


def test_a_pool_that_no_such_cpu_could_hold_is_refused(tmp_path):
    instance = Instance.new(tmp_path / "app", settings={"domain_pool": {"num_of_domains": 16, "data_size": "4GB"}})
    result = instance.occlum("build")
    assert result.returncode == 1
    assert "CPUs with MPX stop at 32.00 GiB; lower num_of_domains or a size" in result.stderr
