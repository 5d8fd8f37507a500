"""The real enclave image as a service, under a host that changes its orders (occlum-test-host's orders.rs)."""

import shutil
import signal

import pytest
from support import ROOT, Instance
from support.service import started, wait_until
from support.tools import TEST_HOST


@pytest.fixture(scope="module")
def prepared(cc, make_instance):
    probe = cc(ROOT / "test/cli/probe.c")
    environment = {"default": ["PATH=/bin", "HOME=/root"], "untrusted": ["TERM"]}
    return make_instance(probe, resource_limits={"num_of_cpus": 1}, env=environment)


@pytest.fixture
def attacked(prepared, tmp_path, request):
    """A service under the tactic that the test names, and its first command, which the tactic leaves alone."""
    instance = Instance(shutil.copytree(prepared.directory, tmp_path / "app"))
    with started(instance, env={"OCCLUM_TEST_HOST": f"orders/{request.param}"}, occlum=TEST_HOST) as service:
        yield service, service.spawn("/bin/probe", "exit-on-signal")


def under(*tactics):
    return pytest.mark.parametrize("attacked", tactics, indirect=True)


@under("environment")
def test_the_host_sets_only_the_untrusted_variables(attacked):
    service, _ = attacked
    assert service.exec("/bin/probe", "environment").check().stdout == "PATH=/bin\0HOME=/root\0TERM=dumb\0"


@under("no-arguments", "zero-in-path")
def test_a_path_that_is_none_is_refused_and_the_service_goes_on(attacked):
    service, first = attacked
    result = service.exec("/bin/probe", "exit", "0")
    assert result.returncode == 126 and "not among the entry_points" in result.stderr
    assert service.exec("/bin/probe", "exit", "7").returncode == 7
    assert first.poll() is None


@under("signals")
def test_the_host_cannot_feign_a_fault_or_stop_a_program(attacked):
    _, first = attacked
    first.terminate()
    assert first.wait(60) == signal.SIGTERM


@under("number-of-the-run", "number-in-use", "number-too-high", "cut-short", "endless", "unknown", "too-long")
def test_a_malformed_order_ends_the_service_cleanly(attacked):
    service, first = attacked
    result = service.exec("/bin/probe", "put", "/root/never", stdin="text")
    assert (result.returncode, result.stderr) == (125, "occlum: the LibOS stopped: the host gave a malformed order\n")
    assert first.wait(60) in (signal.SIGTERM, -signal.SIGKILL)
    wait_until(service.has_exited)
    assert "malformed order" in (service.instance.directory / "run/service.log").read_text()
    assert "No such file" in service.instance.run("/bin/probe", "get", "/root/never").stderr
