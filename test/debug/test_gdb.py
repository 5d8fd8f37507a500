"""`occlum gdb`, driven by gdb's own options."""

import os
import re
import signal
import stat
import subprocess

import pytest
from marks import HERE, marked
from support import OCCLUM, run, third_party

SOURCE = "subject.c"


@pytest.fixture(scope="module")
def app(cc, make_instance):
    subject = HERE / SOURCE
    return make_instance(cc(subject, "-g", "-O0"), cc(subject, "-g", name="optimised"), third_party("busybox"))


def batch(commands):
    return ["-batch", "-nx", *(word for command in commands for word in ("-ex", command))]


def gdb(app, commands, *command, options=(), **keywords):
    return app.occlum("gdb", *options, *batch(commands), *(command or ["/bin/subject"]), **keywords)


def values(result):
    """What gdb's value history has printed, without addresses."""
    return [re.sub(r"0x\w+ ?", "", value) for value in re.findall(r"\$\d+ = (.*)", result.stdout)]


def marks(output):
    """The marks of the source lines that gdb has shown."""
    return re.findall(r"^\d+\t.*// (\w+)$", output, re.M)


def test_a_source_breakpoint_shows_every_kind_of_variable(app):
    prints = ["length", "count", "visits", "item->name", "*item->next", "item->price"]
    commands = [f"break {marked(SOURCE, 'product')}", "run", *(f"print {what}" for what in prints)]
    result = gdb(app, [*commands, "backtrace", "up", "print arguments[1]", "continue"], "/bin/subject", "it's -x")
    assert values(result) == ["5", "3", "41", '"apple"', '{name = "pear", price = 0.5, next = }', "1.25", '"it\'s -x"']
    assert re.search(rf"^#0 +describe .*\n#1 .* in main .*{marked(SOURCE, 'call')}$", result.stdout, re.M)
    assert "total 15\n" in result.stdout
    assert (result.returncode, result.stderr) == (15, "")


def test_step_next_and_finish_go_through_the_guards(app):
    commands = [f"break {marked(SOURCE, 'call')}", "continue", "step", "next", "next", "finish", "next", "next"]
    result = gdb(app, commands)
    assert marks(result.stdout) == ["call", "describe", "visits", "product", "call", "print", "end"], result.stdout
    assert values(result) == ["15"]


def test_stepping_by_instructions_changes_nothing(app):
    commands = ["break main", "continue", "print visits", "stepi 200", "print visits", "continue"]
    result = gdb(app, commands, "/bin/optimised")
    assert values(result) == ["40", "41"]
    assert "total 15\n" in result.stdout
    assert (result.returncode, result.stderr) == (15, "")


def test_a_breakpoint_on_a_label_leaves_the_guards_working(app):
    commands = ["break *describe", "continue", "print item->name", "print $pc == describe", "finish", "continue"]
    result = gdb(app, commands, "/bin/optimised")
    assert values(result) == ['"apple"', "1", "15"], result.stdout
    assert result.returncode == 15


def test_variables_can_be_changed_in_memory_and_in_registers(app):
    changes = ["continue", "set var count = 4", "set var item->name = item->next->name", "continue"]
    in_memory = gdb(app, ["break describe", *changes])
    in_registers = gdb(app, ["break *describe", *changes], "/bin/optimised")
    assert (in_memory.returncode, in_registers.returncode) == (16, 16)


def test_gdb_cannot_change_code_or_where_a_thread_goes_on(app):
    attempts = ["set var *(char*)describe = 0", "set var $pc = $pc + 1", "print *(char*)0x100020000"]
    result = gdb(app, ["start", *attempts, "break *__occlum_return", "continue", "delete", "continue"])
    errors = ["Cannot access memory", "Could not write registers", "at address 0x100020000", "Cannot insert breakpoint"]
    assert [error for error in errors if error not in result.stderr] == [], result.stderr
    assert result.returncode == 15


def test_a_fault_stops_in_gdb_and_then_takes_its_course(app):
    commands = ["continue", "backtrace", "continue"]
    fatal, handled = (gdb(app, commands, "/bin/subject", "fault", *more) for more in ([], ["handled"]))
    for result in fatal, handled:
        assert "received signal SIGSEGV" in result.stdout
        assert re.search(r"^#0 .*describe \(item=0x0, count=1\).*\n#1 .* in main ", result.stdout, re.M)
        assert "a read of 0x0, which is not mapped" in result.stderr
    assert (fatal.returncode, handled.returncode) == (-signal.SIGSEGV, signal.SIGSEGV)


def test_a_forked_child_stops_at_a_breakpoint_with_its_own_memory(app):
    commands = [f"break {marked(SOURCE, 'product')}", "continue", "backtrace", "print visits", "thread 1"]
    result = gdb(app, [*commands, "print visits", "continue", "print item->name", "continue"], "/bin/subject", "fork")
    assert values(result) == ["41", "40", '"apple"'], result.stdout
    assert re.search(r"^#1 .* in main ", result.stdout, re.M)
    assert "child 8\n" in result.stdout


def test_a_spawned_program_is_followed_each_time_that_it_runs(app):
    commands = ["break describe", "continue", "set var count = 1", "continue", "delete", "continue"]
    script = "/bin/subject; /bin/subject; /bin/subject; exit 7"
    result = gdb(app, commands, "/bin/busybox", "sh", "-c", script, options=["--program", "/bin/subject"])
    assert marks(result.stdout) == ["describe", "describe"]
    assert re.findall(r"total (\d+)", result.stdout) == ["5", "15", "15"]
    assert result.returncode == 7


@pytest.mark.parametrize("program", ["subject", "optimised"])
def test_no_thread_misses_a_breakpoint(app, program):
    commands = ["break *describe", "ignore 1 100", "continue", "info breakpoints"]
    result = gdb(app, commands, f"/bin/{program}", "threads")
    assert "already hit 31 times" in result.stdout
    assert result.returncode == 15


def test_the_program_reads_standard_input_and_outlives_a_detach(app):
    result = gdb(app, ["break describe", "start", "detach"], "/bin/subject", "echo", stdin="a line\n")
    # What gdb says of the detach may come between the two.
    assert re.search(r"got a line\n.*total 15\n", result.stdout, re.DOTALL)
    assert result.returncode == 15


def test_quitting_gdb_ends_the_program(app):
    result = gdb(app, ["start", "quit 3"], "/bin/subject", "spin")
    assert "spinning" not in result.stdout
    assert (result.returncode, result.stderr) == (3, "")


def test_ctrl_c_stops_the_program_in_gdb_whose_channel_is_private(app, tmp_path_factory):
    temporary = tmp_path_factory.mktemp("t")
    command = [OCCLUM, "gdb", *batch(["continue", "set var keep_spinning = 0", "continue"]), "/bin/subject", "spin"]
    environment = {**os.environ, "TMPDIR": str(temporary)}
    with subprocess.Popen(
        command, cwd=app.directory, env=environment, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            assert "spinning\n" in iter(process.stdout.readline, "")
            assert {stat.S_IMODE(path.stat().st_mode) for path in temporary.iterdir()} == {0o700}
            os.killpg(process.pid, signal.SIGINT)
            output, _ = process.communicate(timeout=60)
        finally:
            process.kill()
    assert "received signal SIGINT" in output
    assert process.returncode == 15
    assert list(temporary.iterdir()) == []


def test_mistakes_are_named(app):
    results = [
        gdb(app, [], "/bin/subjet"),
        app.occlum("gdb", "-ex", "/bin/subject"),
        gdb(app, [], env={"PATH": os.devnull}),
        gdb(app, [], options=["--program", "/bin/other"]),
        run(OCCLUM.with_name("occlum-debug")),
    ]
    expected = [
        (127, "did you mean /bin/subject?"),
        (125, "no program after gdb's options"),
        (125, "apt-get install gdb"),
        (15, "/bin/other never ran"),
        (125, "not run by hand"),
    ]
    for result, (status, phrase) in zip(results, expected, strict=True):
        assert result.returncode == status, result.stderr
        assert phrase in result.stderr


def test_a_breakpoint_waits_for_its_shared_object(plugin_app):
    commands = ["break in_plugin", "continue", "print value", "backtrace", "finish", "continue"]
    result = gdb(plugin_app, commands, "/bin/plugin_user")
    assert values(result) == ["20", "21"], result.stdout + result.stderr
    assert re.search(r"^#0 +in_plugin .*\n#1 .* in use_plugin .*\n#2 .* in main ", result.stdout, re.M)
    assert result.returncode == 21
