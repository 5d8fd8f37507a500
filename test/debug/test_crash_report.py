"""`occlum run --crash-report`, on programs built with -O2 and so without frame pointers."""

import os
import random
import re
import shutil
import signal

import pytest
from marks import HERE, marked
from support import Instance, compile_c, run
from support.instance import SMALL_POOL

SMALL_STACK = {"process": {"default_stack_size": "128KB"}}
ODD_NAME = "odd\x1b[2J\nname"
CORRUPT_SECTIONS = [".debug_info", ".debug_line", ".debug_abbrev", ".eh_frame", ".eh_frame_hdr", ".symtab"]


def corrupt(program, section, copy):
    """Writes a copy in which a tenth of the section's bytes are random."""
    table = run("llvm-readelf-22", "--sections", "--wide", program).check().stdout
    place = re.search(rf" {re.escape(section)} +\S+ +\S+ (\S+) (\S+)", table)
    start, size = (int(field, 16) for field in place.groups())
    contents, choices = bytearray(program.read_bytes()), random.Random(section)
    for index in choices.sample(range(start, start + size), size // 10):
        contents[index] = choices.randrange(256)
    copy.write_bytes(contents)
    copy.chmod(0o755)


@pytest.fixture(scope="module")
def app(cc, tmp_path_factory):
    crashes = cc(HERE / "crashes.c", "-g")
    sources = [crashes, cc(HERE / "uncaught.cpp", "-g")]
    instance = Instance.new(tmp_path_factory.mktemp("crashes") / "app", sources, SMALL_STACK)
    programs = instance.image / "bin"
    run("llvm-objcopy-22", "--strip-debug", crashes, programs / "plain").check()
    run("llvm-objcopy-22", "--strip-all", crashes, programs / "stripped").check()
    run("llvm-objcopy-22", f"--redefine-sym=trap={ODD_NAME}", programs / "plain", programs / ODD_NAME).check()
    for section in CORRUPT_SECTIONS:
        corrupt(crashes, section, programs / f"corrupt{section}")
    return instance.build()


@pytest.fixture(scope="module")
def mpx_app(tmp_path_factory):
    directory = tmp_path_factory.mktemp("mpx")
    crashes = compile_c(HERE / "crashes.c", directory / "crashes", ["-O2", "-g"], guards="mpx")
    return Instance.new(directory / "app", [crashes], SMALL_POOL).build()


def crash(instance, way, program="crashes", **options):
    return instance.run(f"/bin/{program}", way, options=["--crash-report"], **options)


def functions(report):
    """Those that the report is sure of."""
    lines = [line for line in report.splitlines() if not line.endswith("(a guess)")]
    return [found[1] for line in lines if (found := re.match(r"  #\d+ +0x\w+ in (\S+)", line))]


def has_frame(report, function, mark, source="crashes.c"):
    return re.search(rf" in {re.escape(function)} at \S*{marked(source, mark)}\b", report)


FAULTS = [
    ("write", signal.SIGSEGV, "a write to 0x10, which is not mapped", ["store", "write_nowhere", "main"]),
    ("read", signal.SIGSEGV, "a read of 0x10, which is not mapped", ["read_nowhere", "main"]),
    ("constant", signal.SIGSEGV, "which the mapping does not allow", ["store", "write_constant", "main"]),
    ("divide", signal.SIGFPE, "division by zero", ["divide", "main"]),
    ("trap", signal.SIGILL, "an invalid instruction", ["trap", "main"]),
    ("call-null", signal.SIGSEGV, "a guard refused a call to 0x0,", ["call_null", "main"]),
    ("call-data", signal.SIGSEGV, "a guard refused a call to 0x", ["call_data", "reach_call_data", "main"]),
    ("return", signal.SIGSEGV, "a guard refused a return to 0x", []),
    ("recurse", signal.SIGSEGV, "a stack overflow", ["recurse", "recurse", "main"]),
    ("thread", signal.SIGSEGV, "a write to 0x10", ["store", "write_nowhere", "thread_main"]),
    ("handler", signal.SIGILL, "invalid", ["trap", "failing_handler", "store", "write_nowhere", "in_handler", "main"]),
]


def check_fault(instance, way, number, reason, frames):
    result = crash(instance, way)
    assert result.returncode == -number, result.stderr
    assert re.search(rf"^occlum: crash: /bin/crashes \(process \d+.*\) died of {number.name}$", result.stderr, re.M)
    assert re.search(f"^  reason: .*{reason}", result.stderr, re.M), result.stderr
    assert functions(result.stderr)[: len(frames)] == frames, result.stderr


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault[0])
def test_a_fault_is_explained_and_traced(app, fault):
    check_fault(app, *fault)


MPX_FAULTS = [
    ("write", signal.SIGSEGV, "a guard refused an access to 0x10", ["store", "write_nowhere", "main"]),
    *(fault for fault in FAULTS if fault[0] == "call-data"),
    *(
        pytest.param(fault, marks=pytest.mark.slow)
        for fault in FAULTS
        if fault[0] in ("constant", "divide", "call-null", "return", "recurse", "handler")
    ),
]


@pytest.mark.parametrize("fault", MPX_FAULTS, ids=lambda fault: fault[0])
def test_a_fault_with_mpx_guards_is_explained_and_traced(mpx_app, fault):
    check_fault(mpx_app, *fault)


def test_frames_have_lines_with_debug_data_names_with_symbols_and_otherwise_offsets(app):
    full, plain, stripped = (crash(app, "write", program).stderr for program in ("crashes", "plain", "stripped"))
    assert all(has_frame(full, name, name) for name in ("store", "write_nowhere", "main")), full
    assert functions(plain)[:2] == ["write_nowhere", "main"]
    assert " at " not in plain
    assert " in " not in stripped
    assert re.findall(r"#\d+ +0x\w+", stripped) == re.findall(r"#\d+ +0x\w+", plain)


def test_an_abort_is_traced_through_the_c_library(app):
    result = crash(app, "abort")
    assert result.returncode == -signal.SIGABRT
    assert "reason: the program aborted" in result.stderr
    assert re.search(r" in abort.*\n.* in give_up .*\n.* in main ", result.stderr), result.stderr
    assert has_frame(result.stderr, "give_up", "give_up")


def test_an_uncaught_exception_is_traced_to_its_throw(app):
    report = crash(app, "", "uncaught").stderr
    assert "died of SIGABRT" in report
    assert has_frame(report, "shop::Till<int>::sell(int)", "sell", "uncaught.cpp"), report


def test_a_deep_stack_shows_both_ends(app):
    report = crash(app, "ping").stderr
    assert re.search(r"\.\.\. \d{4} frames are left out", report), report
    assert "main" in functions(report)
    assert len(report.splitlines()) < 80


@pytest.mark.parametrize(
    ("way", "number", "reason", "function"),
    [
        ("child", signal.SIGSEGV, "a write to 0x10", "in_child"),
        ("spawned", signal.SIGSEGV, "a write to 0x10", "write_nowhere"),
        ("quit", signal.SIGQUIT, r"process \d+ sent the signal", "sleep_forever"),
    ],
)
def test_a_child_is_reported_and_its_parent_goes_on(app, way, number, reason, function):
    result = crash(app, way).check()
    [child] = re.fullmatch(rf"child (\d+) died of {number.value}\n", result.stdout).groups()
    assert re.search(rf"\(process {child}\) died of {number.name}\n  reason: {reason}", result.stderr), result.stderr
    assert f" in {function} " in result.stderr
    assert result.stderr.count("occlum: crash:") == 1


def test_nothing_is_printed_without_a_crash_or_without_the_option(app):
    results = [crash(app, "handled"), crash(app, "terminate"), app.run("/bin/crashes", "write")]
    assert [(result.returncode, result.stdout, result.stderr) for result in results] == [
        (0, "recovered\n", ""),
        (-signal.SIGTERM, "", ""),
        (-signal.SIGSEGV, "", ""),
    ]


def test_without_the_symbolizer_frames_still_have_names(app):
    report = crash(app, "write", env={"PATH": os.devnull}).stderr
    assert functions(report)[:2] == ["write_nowhere", "main"]
    assert "llvm-symbolizer-22 (Debian's llvm-22) is missing" in report


@pytest.mark.parametrize(
    ("way", "ending"),
    [("wild-stack", " in wild_stack at "), ("forged-stack", " in main at "), ("looping-frames", "goes on, or loops")],
)
def test_a_hostile_stack_gets_a_short_report(app, way, ending):
    result = crash(app, way)
    assert result.returncode == -signal.SIGILL
    lines = [line for line in result.stderr.splitlines() if "the same" not in line]
    assert ending in lines[-1], result.stderr
    assert len(lines) < 80


def test_a_stack_pointer_into_another_window_shows_nothing_of_that_sip(app):
    result = crash(app, "parents-stack").check()
    assert result.stdout.endswith(f" died of {signal.SIGILL.value}\n")
    assert set(re.findall(r"#\d+", result.stderr)) == {"#0"}, result.stderr


def test_control_characters_in_names_are_escaped(app):
    report = crash(app, "trap", ODD_NAME).stderr
    assert report.count(r"odd\u{1b}[2J\nname") == 2, report
    assert "\x1b" not in report


@pytest.mark.parametrize("section", CORRUPT_SECTIONS)
def test_corrupt_debug_data_still_gets_a_report(app, section):
    result = crash(app, "write", f"corrupt{section}")
    assert result.returncode == -signal.SIGSEGV
    assert "reason: a write to 0x10, which is not mapped\n  #0  0x" in result.stderr
    assert all(line.startswith("  ") for line in result.stderr.splitlines()[1:])


def test_a_production_enclave_refuses_a_report_and_a_debugger(app, tmp_path):
    production = Instance(shutil.copytree(app.directory, tmp_path / "app"))
    production.configure({"metadata": {"debuggable": False}, "entry_points": ["/bin"]})
    production.discard_volume()
    production.build()
    for result in crash(production, "handled"), production.occlum("gdb", "-batch", "/bin/crashes", "handled"):
        assert (result.returncode, result.stdout) == (125, "")
        assert result.stderr.startswith("occlum: a production enclave ")


def test_gdb_refuses_mpx_guards(mpx_app):
    result = mpx_app.occlum("gdb", "-batch", "/bin/crashes", "handled")
    assert (result.returncode, result.stdout) == (125, "")
    assert "compile them with window guards" in result.stderr


def test_frames_in_a_shared_object_are_named_with_it(plugin_app):
    report = plugin_app.run("/bin/plugin_user", "crash", options=["--crash-report"]).stderr
    assert functions(report)[:3] == ["in_plugin", "use_plugin", "main"], report
    assert re.search(rf"#0 .*{marked('plugin.c', 'store')} from /lib/plugin.so$", report, re.M)
