"""The stubs that occlum-gcc makes from a shield's header: what they carry, what they refuse, and from whom."""

import json
import os
import re
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import ROOT, SMALL_POOL, Instance, run
from support.instance import USER_CACHE
from support.tools import NATIVE_GCC, OCCLUM, OCCLUM_GCC, OCCLUM_GXX, TOOLCHAIN

SOURCES = Path(__file__).parent / "stubs"
KINDS, TALLY = SOURCES / "kinds.h", SOURCES / "tally.h"
USE_KINDS = f"--use-shield={KINDS}"
FLAGS = ["-O1", "-Wall", "-Wextra", "-Werror", f"-I{ROOT / 'test/support'}"]
SHIELDS = {"kinds": {}, "tally": {"scope": "process"}}


def build(compiler, output, *arguments):
    output.parent.mkdir(parents=True, exist_ok=True)
    run(compiler, *FLAGS, *arguments, "-o", output).check()
    return output


def build_all(*jobs):
    with ThreadPoolExecutor(max_workers=2) as pool:
        return list(pool.map(lambda job: build(*job), jobs))


def cases_of(source):
    return re.findall(r"CASE\((\w+)\)", (SOURCES / source).read_text())


def emit(directory, header, *flags):
    return run(OCCLUM_GCC, f"--use-shield={header}", f"--emit-stubs={directory}", *flags)


def hash_in(stubs):
    return re.search(r"SHIELD_HASH UINT64_C\((\w+)\)", stubs.read_text())[1]


def write_header(directory, text):
    header = directory / "a header.h"
    header.write_text(f"#include <occlum/shield.h>\n{text}\n")
    return header


@pytest.fixture(scope="module")
def emitted(tmp_path_factory):
    directory = tmp_path_factory.mktemp("emitted")
    emit(directory, KINDS).check()
    return directory


@pytest.fixture(scope="module")
def instance(tmp_path_factory, emitted):
    """Also has the shield `liar`, which passes for `kinds`, and `stale`, which has another hash."""
    work = tmp_path_factory.mktemp("stubs")
    instance = Instance.new(work / "app", settings={"shields": {**SHIELDS, "liar": {}, "stale": {}}})
    programs, shields = instance.image / "bin", instance.image / "shields"
    stubs = emitted / "kinds_stubs.c"

    def caller_of(name):
        redirected = emitted / f"{name}_stubs.c"
        redirected.write_text(stubs.read_text().replace('SHIELD_NAME "kinds"', f'SHIELD_NAME "{name}"'))
        return (
            OCCLUM_GCC,
            programs / f"calls_{name}",
            "-include",
            emitted / "kinds_stubs.h",
            "-D_GNU_SOURCE",
            redirected,
        )

    build_all(
        (OCCLUM_GXX, shields / "tally/program", f"--shield={TALLY}", SOURCES / "tally.cpp"),
        (OCCLUM_GCC, shields / "kinds/program", f"--shield={KINDS}", SOURCES / "kinds.c"),
        (OCCLUM_GCC, shields / "liar/program", f"-DHASH={hash_in(stubs)}", SOURCES / "liar.c"),
        (OCCLUM_GCC, shields / "stale/program", f"-DHASH={hash_in(stubs)}^1", SOURCES / "liar.c"),
        (OCCLUM_GCC, programs / "round_trip", USE_KINDS, SOURCES / "round_trip.c"),
        (OCCLUM_GCC, programs / "caller", USE_KINDS, SOURCES / "caller.c"),
        (OCCLUM_GCC, programs / "raw", SOURCES / "raw.c"),
        (*caller_of("liar"), SOURCES / "deceived.c"),
        (*caller_of("stale"), SOURCES / "deceived.c"),
    )
    return instance.build()


def test_every_kind_of_parameter_makes_the_round_trip(instance):
    instance.run("/bin/round_trip").check()


@pytest.mark.parametrize(
    "compiler", [[NATIVE_GCC], ["gcc", f"-I{TOOLCHAIN / 'lib/shield/include'}"]], ids=["musl", "glibc"]
)
def test_the_same_code_is_a_plain_library(compiler, tmp_path):
    run(build(compiler[0], tmp_path / "plain", *compiler[1:], SOURCES / "round_trip.c", SOURCES / "kinds.c")).check()


LOUD_FAILURES = {
    "fails_loudly": "cannot call crash in the shield kinds: it has crashed or exited",
    "is_refused": "cannot call nothing in the shield kinds: this process may not connect",
}


@pytest.mark.parametrize("case", [case for case in cases_of("caller.c") if case not in LOUD_FAILURES])
def test_caller(instance, case):
    instance.run("/bin/caller", case).check()


@pytest.mark.parametrize("case", LOUD_FAILURES)
def test_a_failed_call_aborts_with_the_reason(instance, case):
    result = instance.run("/bin/caller", case)
    assert LOUD_FAILURES[case] in result.stderr
    assert result.returncode == -signal.SIGABRT


@pytest.mark.parametrize("case", cases_of("raw.c"))
def test_hostile_caller(instance, case):
    instance.run("/bin/raw", case).check()


@pytest.mark.parametrize("case", cases_of("deceived.c"))
def test_hostile_shield(instance, case):
    instance.run("/bin/calls_liar", case).check()


def test_a_shield_of_another_header_is_not_called(instance):
    result = instance.run("/bin/calls_stale", "nothing_leaks_to_the_shield")
    assert "built from another version of its header" in result.stderr
    assert result.returncode == -signal.SIGABRT


def test_on_linux_both_sides_say_where_they_belong(instance):
    assert "run the program with `occlum run`" in run(instance.image / "bin/round_trip").stderr
    assert "make it image/shields/kinds/program" in run(instance.image / "shields/kinds/program").stderr


def with_shields_of(instance, directory):
    fresh = Instance.new(directory, settings={"shields": SHIELDS})
    for name in SHIELDS:
        shutil.copytree(instance.image / "shields" / name, fresh.image / "shields" / name)
    return fresh


@pytest.mark.slow
def test_cpp_calls_two_shields_and_shares_a_connection_with_a_shared_object(instance, tmp_path):
    fresh = with_shields_of(instance, tmp_path / "app")
    both = [USE_KINDS, f"--use-shield={TALLY}", "-std=c++17"]
    objects = build_all(
        (OCCLUM_GXX, tmp_path / "main.o", *both, "-c", SOURCES / "two_shields.cpp"),
        (
            OCCLUM_GCC,
            fresh.image / "lib/libplugin.so",
            USE_KINDS,
            "-shared",
            "-Wl,-soname,libplugin.so",
            SOURCES / "plugin.c",
        ),
    )
    build(OCCLUM_GXX, fresh.image / "bin/main", *both, *both, *objects)
    fresh.build().run("/bin/main").check()


@pytest.mark.slow
def test_emitted_stubs_work_in_a_translated_program(instance, emitted, tmp_path):
    fresh = with_shields_of(instance, tmp_path / "app")
    stubs = build("gcc", tmp_path / "stubs.o", "-std=c11", "-pedantic", f"-I{emitted}", "-c", emitted / "kinds_stubs.c")
    program = build("gcc", fresh.image / "bin/main", f"-I{emitted}", SOURCES / "round_trip.c", stubs)
    fresh.add_libraries_of(program).build().run("/bin/main").check()


@pytest.mark.slow
def test_an_archive_is_a_shield_and_hidden_stubs_stay_in_their_object(tmp_path):
    library = build(OCCLUM_GCC, tmp_path / "kinds.o", f"--shield={KINDS}", "-c", SOURCES / "kinds.c")
    run("ar", "rcs", tmp_path / "libkinds.a", library).check()
    shield = build(OCCLUM_GCC, tmp_path / "program", f"--shield={KINDS}", f"-L{tmp_path}", "-lkinds")
    assert " T counter_new\n" in run("nm", shield).check().stdout
    for visibility, is_exported in ("default", True), ("hidden", False):
        flags = [USE_KINDS, "-shared", f"-fvisibility={visibility}"]
        plugin = build(OCCLUM_GCC, tmp_path / "plugin.so", *flags, SOURCES / "plugin.c")
        assert (" T who_calls\n" in run("nm", "-D", plugin).check().stdout) == is_exported


@pytest.mark.slow
def test_the_round_trip_with_mpx_guards(tmp_path):
    pool = {**SMALL_POOL["domain_pool"], "num_of_domains": 4, "data_size": "32MB"}
    settings = {"domain_pool": pool, "process": {"default_stack_size": "4MB"}, "shields": {"kinds": {}}}
    instance = Instance.new(tmp_path / "app", settings=settings)
    build_all(
        (
            OCCLUM_GCC,
            instance.image / "shields/kinds/program",
            "--guards=mpx",
            f"--shield={KINDS}",
            SOURCES / "kinds.c",
        ),
        (OCCLUM_GCC, instance.image / "bin/main", "--guards=mpx", USE_KINDS, SOURCES / "round_trip.c"),
    )
    instance.build().run("/bin/main").check()


def test_the_guide_runs_as_written(tmp_path):
    example = (ROOT / "docs/guide/shields.md").read_text().split("## An example")[1].split("\n## ")[0]
    blocks = {}
    for language, text in re.findall(r"^```(\w+)\n(.*?)^```", example, re.MULTILINE | re.DOTALL):
        blocks.setdefault(language, []).append(text)
    instance = Instance.new(tmp_path / "app", settings=json.loads(f"{{{blocks['json'][0]}}}"))
    for text in blocks["c"]:
        (instance.directory / text.split()[1]).write_text(text)
    env = {"PATH": f"{OCCLUM_GCC.parent}:{OCCLUM.parent}:{os.environ['PATH']}", "XDG_CACHE_HOME": str(USER_CACHE)}
    result = run("sh", "-ec", blocks["sh"][0], cwd=instance.directory, env=env).check()
    assert result.stdout.endswith(blocks["text"][0])


def test_each_unsupported_declaration_is_reported_at_its_line(tmp_path):
    header = SOURCES / "refused.h"
    lines = enumerate(header.read_text().splitlines(), start=1)
    expected = {number: line.split("// ")[1] for number, line in lines if re.search(r"\S +// ", line)}
    result = emit(tmp_path, header)
    found = re.findall(rf"^{re.escape(str(header))}:(\d+):\d+: error: (.*)", result.stderr, re.MULTILINE)
    assert [int(number) for number, _ in found] == list(expected)
    assert [message for number, message in found if expected[int(number)] not in message] == []
    assert result.returncode == 1
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("void f(void);", "the shield has no name"),
        ("SHIELD(a);", "declares no function"),
        ('SHIELD("../a"); void f(void);', ":2:1: error: SHIELD("),
        ("SHIELD(a);\nHANDLE(struct s) make(void);", ":3:18: error: 'make': nothing frees its handle"),
        ("SHIELD(a);\nvoid f(unknown x);", ":3:8: error: unknown type name"),
    ],
)
def test_a_header_that_is_no_interface_is_refused(text, message, tmp_path):
    result = emit(tmp_path, write_header(tmp_path, text))
    assert message in result.stderr
    assert result.returncode == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--shield", KINDS], "write --shield=PATH"),
        (["--shield=missing.h"], "missing.h: No such file"),
        ([f"--shield={KINDS}", f"--shield={TALLY}"], "only one shield"),
        ([f"--shield={TALLY}", USE_KINDS], "cannot call a shield"),
        ([f"--shield={KINDS}", "-shared"], "without -shared"),
        ([USE_KINDS, "--emit-stubs=."], "--emit-stubs only writes C"),
    ],
)
def test_flags_that_do_not_go_together_are_refused(flags, message, tmp_path):
    result = run(OCCLUM_GCC, *flags, SOURCES / "kinds.c", cwd=tmp_path)
    assert message in result.stderr
    assert result.returncode == 1


def test_the_hash_follows_tokens_and_layouts_but_not_comments(tmp_path):
    def hash_of(text, size=4):
        declarations = f"SHIELD(a);\n{text}\nstruct s {{ char c[SIZE]; }};\nvoid f(struct s);"
        emit(tmp_path, write_header(tmp_path, declarations), "-D", f"SIZE={size}").check()
        return hash_in(tmp_path / "a_stubs.c")

    original = hash_of("#define MODE 1")
    assert hash_of("/* It's\n new. */\n#define  MODE 1 // So is this.") == original
    assert original not in (hash_of("#define MODE 2"), hash_of("#define MODE 1", size=5))
