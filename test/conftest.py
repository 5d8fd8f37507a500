"""Fixtures for every test. The package `support` has the same as plain functions."""

import ctypes
import os
import signal
import tempfile
import threading
from pathlib import Path

import pytest
from support import Instance, compile_c
from support.mock_aesm import MockAesm
from support.quoting_enclave import QuotingEnclave

# No CPU that can run the tests of window guards on hardware has it.
CPU_HAS_MPX = "mpx" in Path("/proc/cpuinfo").read_text().split()


def pytest_configure():
    # No test's enclave is to ask this machine's name servers.
    os.environ["OCCLUM_RESOLV_CONF"] = os.devnull
    reset_signals()


def reset_signals():
    """Programs inherit ignored and blocked signals, which a run in the background or under nohup starts with."""
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    # Python ignores these two itself, and restores them in its children.
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)


def has_io_uring():
    """With IORING_SETUP_COOP_TASKRUN, which is as new as anything that the runtime needs."""
    fd = ctypes.CDLL(None).syscall(425, 1, (ctypes.c_uint32 * 30)(0, 0, 1 << 8))
    if fd >= 0:
        os.close(fd)
    return fd >= 0


@pytest.fixture(params=["io_uring", "exits", "thread"])
def io_path(request, monkeypatch):
    """Runs a test on each path for host I/O."""
    if request.param == "io_uring" and not has_io_uring():
        pytest.skip("this host has no io_uring")
    monkeypatch.setenv("OCCLUM_IO", request.param)
    return request.param


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """A test that needs the simulator builds for it, as do its fixtures, whatever mode the rest of the suite is in."""
    with pytest.MonkeyPatch.context() as patch:
        if item.get_closest_marker("simulator_only") or ("mpx" in item.nodeid.lower() and not CPU_HAS_MPX):
            patch.setenv("SGX_MODE", "SIM")
        return (yield)


@pytest.fixture(scope="session")
def cc(tmp_path_factory):
    """cc(source, *flags, name=None, native=False) builds a program from a path or from C text, and returns its path."""

    def build(source, *flags, name=None, native=False):
        directory = tmp_path_factory.mktemp("cc")
        if isinstance(source, str):
            text, source = source, directory / "program.c"
            source.write_text(text)
        return compile_c(source, directory / (name or source.stem), ["-O2", *flags], native=native)

    return build


@pytest.fixture(scope="session")
def make_instance(tmp_path_factory):
    """make_instance(*programs, **settings) returns a built instance, with the programs in /bin."""

    def make(*programs, **settings):
        return Instance.new(tmp_path_factory.mktemp("instance") / "app", programs, settings).build()

    return make


@pytest.fixture(scope="session")
def refused():
    """refused(result, status, *phrases) checks that a mistake got that status, and one line that has the phrases."""

    def check(result, status, *phrases):
        assert (result.returncode, result.stdout) == (status, ""), result.stderr
        [line] = result.stderr.splitlines()
        assert line.startswith("occlum: ")
        for phrase in phrases:
            assert phrase in line

    return check


@pytest.fixture(scope="session")
def quoting_enclave(tmp_path_factory):
    return QuotingEnclave(tmp_path_factory.mktemp("quoting"))


@pytest.fixture
def aesm(quoting_enclave):
    """A running mock of AESM. Its socket lies outside tmp_path, which can be too long for one."""
    with tempfile.TemporaryDirectory() as directory, MockAesm(Path(directory, "aesm"), quoting_enclave.quote) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()
