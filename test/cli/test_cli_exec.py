"""`occlum exec`: commands side by side in one enclave. test/ipc runs its streams and terminals through it too."""

import os
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pexpect
import pytest
from support import OCCLUM
from support.service import started, wait_until


@pytest.fixture
def service(app):
    with started(app) as running:
        yield running


def processes(service):
    """How many the enclave has."""
    return len(re.findall(r"^ +\d+ +\d+  probe$", service.instance.occlum("status").stdout, re.MULTILINE))


def test_a_command_has_its_own_streams_arguments_and_status(io_path, service, tmp_path):
    data = os.urandom(1 << 20)
    assert service.exec("/bin/probe", "cat", stdin=data).check().stdout_bytes == data
    arguments = ["/bin/probe", "arguments", "", "déjà vu", "--help", "x" * 100_000]
    assert service.exec(*arguments).check().stdout.split("\0")[:-1] == arguments
    result = service.exec("/bin/probe", "get", "/missing")
    assert (result.returncode, result.stdout, result.stderr) == (1, "", "probe: /missing: No such file or directory\n")
    assert service.exec("/bin/probe", "exit", "201").returncode == 201
    assert service.exec("/bin/probe", "raise", str(signal.SIGSEGV.value)).returncode == -signal.SIGSEGV

    (tmp_path / "in").write_bytes(data)
    script = '"$0" exec /bin/probe cat < "$1/in" | "$0" exec /bin/probe cat > "$1/out"'
    subprocess.run(["sh", "-c", script, OCCLUM, tmp_path], cwd=service.instance.directory, check=True, timeout=60)
    assert (tmp_path / "out").read_bytes() == data
    service.wait_until_clear()


def test_every_command_is_held_to_the_configuration(app, refused):
    (app.image / "bin/data").write_text("not a program")
    (app.image / "lib/probe").symlink_to("/bin/probe")
    app.configure({"entry_points": ["/bin"], "env": {"default": ["A=fixed", "B=default"], "untrusted": ["B"]}})
    with started(app.build(), env={"B": "of the server"}) as service:
        refused(service.exec("/lib/probe"), 126, "not among the entry_points")
        refused(service.exec("/bin/../lib/probe"), 126, "not among the entry_points")
        refused(service.exec("/bin/data"), 126, "cannot execute")
        refused(service.exec("/bin/prob"), 127, "did you mean /bin/probe?")
        assert service.exec("/bin/probe", "environment", env={"A": "a", "B": "b"}).stdout == "A=fixed\0B=b\0"
        assert service.exec("/bin/probe", "environment").stdout == "A=fixed\0B=default\0"
        service.wait_until_clear()


def test_commands_share_files_and_sockets_with_a_process_that_outlives_its_own(io_path, service):
    service.exec("/bin/probe", "put", "/tmp/note", stdin="in memory").check()
    assert service.exec("/bin/probe", "get", "/tmp/note").stdout == "in memory"
    service.exec("/bin/probe", "count-callers", "/tmp/socket").check()
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda _: service.exec("/bin/probe", "call", "/tmp/socket").check().stdout, range(16))
    assert sorted(map(int, answers)) == list(range(1, 17))
    assert processes(service) == 1
    service.wait_until_clear()


def test_a_signal_reaches_one_command_only(io_path, service):
    first, second, third = (service.spawn("/bin/probe", action) for action in ("wait", "exit-on-signal", "wait"))
    first.terminate()
    assert first.wait(60) == -signal.SIGTERM
    second.send_signal(signal.SIGINT)
    assert second.wait(60) == signal.SIGINT
    assert third.poll() is None and processes(service) == 1


def test_a_killed_client_takes_its_session_with_it_and_nothing_else(io_path, service):
    bystander, doomed = service.spawn("/bin/probe", "wait"), service.spawn("/bin/probe", "family")
    assert processes(service) == 4
    doomed.kill()
    wait_until(lambda: processes(service) == 2)
    assert doomed.stdout.read() == "" and bystander.poll() is None


def test_a_terminal_has_ctrl_c_and_job_control(service):
    bystander = service.spawn("/bin/probe", "wait")
    environment = {**os.environ, "PS1": "> ", "TERM": "dumb", "HISTFILE": os.devnull, "OCCLUM": str(OCCLUM)}
    options = {"cwd": service.instance.directory, "env": environment, "encoding": "utf-8", "timeout": 60}
    with pexpect.spawn("bash", ["--norc", "--noediting"], **options) as shell:
        shell.sendline('"$OCCLUM" exec /bin/probe cat & wait $!; echo "status $?"; fg')
        shell.expect_exact(f"status {128 + signal.SIGTTIN}")
        shell.sendline("twice")
        shell.expect("(?s)twice.*twice")
        shell.sendcontrol("z")
        shell.expect_exact("Stopped")
        shell.sendline("fg")
        shell.sendline("again")
        shell.expect("(?s)again.*again")
        shell.sendintr()
        shell.expect_exact("> ")
        shell.sendline('echo "status $?"')
        shell.expect_exact(f"status {128 + signal.SIGINT}")
    assert bystander.poll() is None
    service.end_clients()
    service.wait_until_clear()


def test_a_full_instance_refuses_a_command_and_recovers(app, refused):
    app.configure({"resource_limits": {"max_num_of_threads": 2}})
    with started(app.build()) as service:
        first, _ = (service.spawn("/bin/probe", "wait") for _ in range(2))
        refused(service.exec("/bin/probe", "exit", "0"), 125, "as many", "Occlum.json")
        first.terminate()
        first.wait(60)
        wait_until(lambda: service.exec("/bin/probe", "exit", "7").returncode == 7)


def test_a_client_learns_that_the_server_has_died(service):
    client = service.spawn("/bin/probe", "wait")
    os.kill(service.pid, signal.SIGKILL)
    assert client.wait(60) == 125
    assert "the enclave's process has ended" in client.stderr.read()


def test_an_idle_service_never_runs(io_path, service):
    def times_run():
        return {task.name: (task / "schedstat").read_text() for task in Path(f"/proc/{service.pid}/task").iterdir()}

    def stays_asleep():
        before = times_run()
        with pytest.raises(subprocess.TimeoutExpired):
            client.wait(0.5)
        return times_run() == before

    client = service.spawn("/bin/probe", "wait")
    wait_until(stays_asleep)


@pytest.mark.slow
def test_a_thousand_commands_leave_descriptors_and_memory_flat(io_path, service):
    def kibibytes(text, name):
        return int(re.search(rf"{name}: +(\d+) kB", text.expandtabs())[1])

    def run_and_measure(count):
        for index in range(count):
            command = [["/bin/probe", "cat"], ["/bin/missing"], ["/bin/probe", "raise", "9"]][index % 3]
            master, slave = os.openpty()
            with open(master), open(slave):
                streams = {"input": b"text", "stdout": subprocess.PIPE, "stderr": slave}
                result = subprocess.run([OCCLUM, "exec", *command], cwd=service.instance.directory, **streams)
            assert result.returncode == [0, 127, -9][index % 3]
        service.wait_until_clear()
        host = kibibytes(Path(f"/proc/{service.pid}/status").read_text(), "VmRSS")
        return host, -kibibytes(service.exec("/bin/probe", "get", "/proc/meminfo").stdout, "MemFree")

    before, after = run_and_measure(100), run_and_measure(1000)
    growth = [late - early for early, late in zip(before, after, strict=True)]
    print(f"KiB of growth in the host and in the enclave: {growth}")
    assert max(growth) < 512
