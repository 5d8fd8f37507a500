"""Standard streams and signals of `occlum run` behave as those of a native command."""

import contextlib
import fcntl
import os
import random
import select
import signal
import socket
import subprocess
import termios
import time

import pytest

pytestmark = pytest.mark.timeout(120)

DATA = random.Random(1).randbytes(2 << 20)


def test_pipes(probe):
    assert probe.run("copy", DATA)[0] == DATA


def test_files(probe, tmp_path):
    (tmp_path / "in").write_bytes(DATA)
    (tmp_path / "out").write_bytes(b"earlier")
    with (tmp_path / "in").open("rb") as source, (tmp_path / "out").open("ab") as target:
        probe.run("copy", stdin=source, stdout=target)
    assert (tmp_path / "out").read_bytes() == b"earlier" + DATA


def test_a_socket(probe):
    ours, theirs = socket.socketpair()
    with ours, theirs, probe.start("copy", stdin=theirs, stdout=theirs) as process:
        for message in (b"one", b"two"):
            ours.sendall(message)
            assert ours.recv(len(message), socket.MSG_WAITALL) == message
        ours.shutdown(socket.SHUT_WR)
        assert process.wait() == 0


def test_offsets_are_shared_with_the_caller(probe, tmp_path):
    (tmp_path / "in").write_bytes(b"0123456789")
    with (tmp_path / "in").open("rb", buffering=0) as source, (tmp_path / "out").open("wb", buffering=0) as target:
        probe.run("seek", stdin=source, stdout=target)
        assert (source.tell(), target.tell()) == (4, 5)
    assert (tmp_path / "out").read_bytes() == b"!8923"


@pytest.mark.parametrize("kind", ["null", "file", "pipe", "closed"])
def test_what_a_stream_looks_like(linux, libos, tmp_path, kind):
    (tmp_path / "file").write_bytes(b"contents")

    def describe(probe):
        with contextlib.ExitStack() as stack:
            if kind == "closed":
                return probe.run("describe", preexec_fn=lambda: os.closerange(0, 2))[1]
            if kind == "pipe":
                source, target = (stack.enter_context(open(*end)) for end in zip(os.pipe(), "rw", strict=True))
            else:
                path = os.devnull if kind == "null" else tmp_path / "file"
                source, target = (stack.enter_context(open(path, mode)) for mode in "ra")
            return probe.run("describe", stdin=source, stdout=target)[1]

    assert describe(libos) == describe(linux)


def test_a_file_asks_for_large_transfers_and_a_pipe_does_not(libos, tmp_path):
    with (tmp_path / "out").open("wb") as target:
        assert libos.run("block_sizes", stdout=target)[1] == b"4096 65536"


def test_a_bad_buffer_loses_no_input(probe, tmp_path):
    assert probe.run("bad_buffers", b"kept")[0] == b"kept"
    (tmp_path / "in").write_bytes(b"kept")
    with (tmp_path / "in").open("rb") as source:
        assert probe.run("bad_buffers", stdin=source)[0] == b"kept"


def test_a_full_disk_is_reported(probe):
    with open("/dev/full", "wb") as full, probe.start("copy", stdout=full) as process:
        assert b"(errno 28)" in process.communicate(b"x")[1]


def test_a_broken_pipe(probe):
    with probe.start("broken_pipe") as process:
        process.stdout.close()
        assert process.wait() == 0, process.stderr.read()


def test_a_burst_keeps_its_order_across_both_streams(probe):
    assert probe.run("lines", stderr=subprocess.STDOUT)[0] == b"".join(b"%d\n" % line for line in range(20000))


def test_a_burst_ends_when_the_reader_leaves(probe):
    with probe.start("endless_lines") as process:
        assert process.stdout.read(5) == b"line\n"
        process.stdout.close()
        assert process.wait() == -signal.SIGPIPE


def test_output_arrives_while_the_program_computes(probe):
    with probe.start("line_then_spin") as process:
        assert [process.stdout.readline() for _ in range(3)] == [b"one\n", b"two\n", b"three\n"]


@pytest.mark.parametrize("ending", ["read", "signal"])
def test_the_run_waits_for_a_full_pipe(probe, ending):
    with probe.start("overfill") as process:
        while int.from_bytes(fcntl.ioctl(process.stdout, termios.FIONREAD, bytes(4)), "little") < 32768:
            time.sleep(0.01)
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.2)
        if ending == "read":
            assert (len(process.stdout.readall()), process.wait()) == (64 * 1032, 0)
        else:
            process.terminate()
            assert process.wait() == -signal.SIGTERM


def test_a_kill_loses_no_finished_write(probe, tmp_path):
    """The program counts its writes on standard error, which is a file, until its output is full."""
    with (tmp_path / "count").open("wb") as count, probe.start("counted_writes", stderr=count) as process:
        while int.from_bytes(fcntl.ioctl(process.stdout, termios.FIONREAD, bytes(4)), "little") < 32768:
            time.sleep(0.01)
        time.sleep(0.2)
        process.kill()
        process.wait()
        assert len(process.stdout.readall()) >= 64 * (tmp_path / "count").stat().st_size > 0


def test_an_interrupted_read_takes_no_input(probe):
    with probe.start("interrupted_read") as process:
        assert process.stderr.readline() == b"interrupted\n"
        assert process.communicate(b"later")[0] == b"later"


def test_the_reader_sees_a_close_before_the_exit(probe):
    with probe.start("close_output") as process:
        assert process.stdout.read() == b"x"
        assert process.poll() is None
        process.stdin.close()
        assert process.wait() == 0


def test_waiting_for_the_host_holds_up_no_one_else(probe):
    with probe.start("crowd") as process:
        assert process.stderr.readline() == b"alive\n"
        assert process.wait() == 0


def test_edge_triggered_input(probe):
    with probe.start("nonblocking") as process:
        for _ in range(3):
            assert process.stderr.readline() == b"waiting\n"
            process.stdin.write(b"key")
        assert process.wait() == 0, process.stderr.read()


def test_transfers_that_may_not_wait_lose_and_repeat_nothing(probe, link):
    stdin, stdout, to_stdin, from_stdout = link
    with probe.start("never_wait", stdin=stdin, stdout=stdout) as process:
        total, received = int(process.stderr.readline()), b""
        while select.select([from_stdout], [], [], 0.05 if len(received) >= total else 30)[0]:
            received += os.read(from_stdout, 1 << 16)
        assert total > 0 and received == b"x" * total
        os.write(to_stdin, b"key\n")
        assert process.wait() == 0, process.stderr.read()


def test_commands_that_share_a_file_overwrite_nothing(probe, tmp_path):
    with (tmp_path / "out").open("wb") as target:
        streams = {"stdout": target, "stderr": target}
        with probe.start("lines", **streams) as process:
            own = 0
            while process.poll() is None:
                own += os.write(target.fileno(), b"\n")
    assert process.returncode == 0
    assert (tmp_path / "out").stat().st_size == own + sum(len(f"{line}\n") for line in range(20000))


def test_the_callers_descriptors_stay_blocking(libos):
    source, target = os.pipe()
    with open(source, "rb"), open(target, "wb"), libos.start("nonblocking", stdin=source) as process:
        assert process.stderr.readline() == b"waiting\n"
        assert os.get_blocking(source)


def test_signals_reach_the_program(probe):
    with probe.start("report_signals") as process:
        assert process.stderr.readline() == b"ready\n"
        for name in ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "WINCH", "CONT"):
            number = signal.Signals[f"SIG{name}"]
            process.send_signal(number)
            assert process.stderr.readline() == b"signal %d\n" % number


def test_nohup_still_protects(probe):
    with probe.start("copy", preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)) as process:
        for _ in range(3):
            process.stdin.write(b"x")
            assert process.stdout.read(1) == b"x"
            process.send_signal(signal.SIGHUP)
        process.stdin.close()
        assert process.wait() == 0


def test_a_stop_that_another_process_ends_stays_inside(probe):
    probe.run("stop_briefly", stdin=subprocess.DEVNULL)
