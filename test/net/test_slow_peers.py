"""A peer outside that is slow to read gets the whole stream or a reset, and never a short stream with a clean end."""

import array
import contextlib
import os
import signal
import socket
import subprocess
import time

import pytest
from support import OCCLUM
from support.host_process import times_run
from support.servers import LOOPBACK

pytestmark = pytest.mark.usefixtures("io_path")


@pytest.fixture
def start(instance):
    """start(action, *arguments) gives the process of peer.c in the LibOS, and a function that accepts its calls."""
    with socket.create_server((LOOPBACK, 0)) as listener, contextlib.ExitStack() as stack:
        listener.settimeout(60)

        def accept():
            connection = stack.enter_context(listener.accept()[0])
            connection.settimeout(60)
            return connection

        def launch(action, *arguments, env=None):
            command = [OCCLUM, "run", "/bin/peer", action, *map(str, (listener.getsockname()[1], *arguments))]
            pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
            environment = {**os.environ, **(env or {})}
            process = stack.enter_context(subprocess.Popen(command, cwd=instance.directory, env=environment, **pipes))
            stack.callback(process.kill)
            return process, accept

        yield launch


@pytest.fixture
def small_buffers(lying_host):
    """The environment of a host whose send buffers cannot be made to take the rest of a stream."""
    return {**lying_host("setsockopt-sndbuf"), "OCCLUM_IO": os.environ["OCCLUM_IO"]}


def read_all(connection):
    return b"".join(iter(lambda: connection.recv(1 << 20), b""))


def rests(process):
    before = times_run(process.pid)
    time.sleep(0.2)
    return times_run(process.pid) == before


def test_the_end_of_a_stream_arrives_after_the_exit(start):
    process, accept = start("fill")
    connection, sent = accept(), int(process.stdout.readline())
    process.stdin.close()
    time.sleep(0.3)
    assert len(read_all(connection)) == sent and process.wait() == 0


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["read", "signal", "silence"])
def test_the_run_waits_for_a_peer_that_has_no_room(start, small_buffers, ending):
    process, accept = start("fill", env=small_buffers)
    connection, sent = accept(), int(process.stdout.readline())
    process.stdin.close()
    assert b"waiting for slow peers" in process.stderr.readline()
    if ending == "read":
        time.sleep(2)
        assert len(read_all(connection)) == sent and process.wait() == 0
        return
    if ending == "signal":
        process.terminate()
    assert process.wait(30 if ending == "signal" else 200) == 0
    with pytest.raises(ConnectionResetError):
        read_all(connection)


@pytest.mark.parametrize("action", ["fill", "hold"])
def test_a_kill_resets_a_stream_whose_end_is_still_inside(start, action):
    process, accept = start(action)
    connection, sent = accept(), int(process.stdout.readline())
    process.kill()
    with contextlib.suppress(ConnectionResetError):
        assert len(read_all(connection)) == sent


def test_a_kill_loses_nothing_that_was_sent_before_some_output(start):
    process, accept = start("send-twice")
    connection = accept()
    process.stdout.readline()
    process.kill()
    assert read_all(connection) == b"onetwo"


def test_a_kill_ends_a_stream_in_order_once_the_peer_has_caught_up(start):
    process, accept = start("fill")
    connection, sent = accept(), int(process.stdout.readline())
    while sent > 0:
        sent -= len(connection.recv(1 << 20))
    time.sleep(1)
    process.kill()
    assert connection.recv(1) == b""


def test_half_closed_readers_take_no_threads_and_outlast_a_stop(start):
    readers, words = 40, 200_000
    process, accept = start("send-to-many", readers, words)
    connections = [accept() for _ in range(readers)]
    for connection in connections:
        connection.shutdown(socket.SHUT_WR)
    time.sleep(0.5)
    assert len(os.listdir(f"/proc/{process.pid}/task")) < os.cpu_count() + readers // 2
    assert any(rests(process) for _ in range(50))
    for number in signal.SIGSTOP, signal.SIGCONT:
        process.send_signal(number)
        time.sleep(0.1)
    expected = array.array("I", range(words)).tobytes()
    assert all(read_all(connection) == expected for connection in connections) and process.wait() == 0
