"""The benchmark's rows run, and its figures follow from its samples. No test judges a speed."""

import json
import os
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from support import ROOT, compile_c, run, veth
from support.users import public_directory

from bench import chart, report
from bench.__main__ import ROWS, choose
from bench.datagrams import LINK_ROWS
from bench.images import WORKLOADS, Image, compiled
from bench.measure import Bench, executable_bytes
from bench.needs import BASE
from bench.results import CodeSize, Measurement, Results, Samples
from bench.rows import COMMAND_ROWS, Row
from bench.shields import SHIELD_ROWS
from bench.slices import Command, time_together
from bench.summary import summarize

SAMPLE = Path(__file__).parent / "samples/results-v2.json"
BENCH = [sys.executable, "-m", "bench"]
LARGE_ROWS = ["python", "fish", "gcc", "cc1", "aes-gcm", "sha-256", "rsa-2048", "rsa-3072", "ecdsa"]
LARGE_ROWS += ["pgbench-read", "pgbench-write", "webapp-2k", "webapp-64k", "webapp-2m", "shield-python"]


def bench(*arguments, env=None):
    return run(*BENCH, *arguments, cwd=ROOT / "test", env=env, timeout=1200)


def briefly(tmp_path):
    return ["--rounds", "1", "--scale", "0.01", "--directory", tmp_path, "--json", tmp_path / "out.json"]


def saved_names(tmp_path):
    return [row["name"] for row in json.loads((tmp_path / "out.json").read_text())["rows"]]


def measured(name, linux, libos, section="scaling", target=None, **more):
    row = Row(name=name, title=name, section=section, target=target)
    return Measurement(row, Samples((0,), linux), Samples((0,), libos), 0.00004, **more)


def test_median_and_spread():
    samples = Samples((0,), [9.0, 100.0, 10.0, 11.0, 1.0])
    assert (samples.median, samples.spread) == (10.0, 0.1)


def test_speed_compares_the_samples_of_each_round():
    assert measured("row", [2, 30, 40], [1, 15, 4]).speed == 2


@pytest.mark.parametrize(("others", "verdicts"), [(9, [True, False, True]), (3, [None, None, None])])
def test_the_guards_are_judged_by_the_mean_and_the_worst_of_enough_programs(others, verdicts):
    programs = [measured("slow", [1], [2], "guards", code_size=CodeSize(100, 400))]
    programs += [measured(f"even-{n}", [3], [3], "guards", code_size=CodeSize(900, 900)) for n in range(others)]
    mean, worst, size = summarize([*programs, measured("not a guard row", [1], [50], "commands")])
    root = 1 / len(programs)
    assert [mean.libos, worst.libos, size.libos] == pytest.approx([2**root, 2, 4**root])
    assert [mean.met, worst.met, size.met] == verdicts
    assert "(slow)" in worst.title


def test_scaling_compares_each_system_with_itself():
    rows = [("busy-1", [1], [3]), ("busy-2", [1], [4]), ("spawn-10", [10], [2]), ("spawn-1000", [20], [2])]
    figures = summarize([measured(*row) for row in [*rows, ("getppid-10", [1], [1])]])
    assert [(each.name, each.linux, each.libos, each.met) for each in figures] == [
        ("busy", 2, 1.5, False),
        ("spawn-growth", 2, 1, True),
    ]


def test_a_cost_may_grow_only_as_far_as_it_does_on_linux():
    rows = [("mappings-6000", [2], [1]), ("mappings-60000", [1], [1.2])]
    rows += [("epolls-1900", [1], [1]), ("epolls-19000", [2], [2.1])]
    figures = summarize([measured(*row) for row in rows])
    assert [(each.name, each.linux, each.libos, each.at_most, each.met) for each in figures] == [
        ("mappings-growth", 0.5, 1.2, 1.1, False),
        ("epolls-growth", 2, 2.1, 2.2, True),
    ]


def test_readers_and_writers_beside_fsyncs_are_compared_with_those_alone():
    rows = [("reader-alone", [9], [1]), ("reader-beside-fsync", [10], [2])]
    rows += [("fsync-1", [4], [8]), ("fsync-8", [2], [2])]
    figures = summarize([measured(*row) for row in rows])
    assert [(each.name, each.linux, each.libos, each.met) for each in figures] == [
        ("reader", 0.9, 0.5, False),
        ("fsync", 2, 4, True),
    ]


def test_shields_are_judged_by_their_own_times_and_not_set_against_linux():
    rows = [("shield-call", 120e-9), ("shield-open-cold", 2e-3), ("shield-open", 50e-6)]
    results = Results("machine", [measured(name, [1e-9], [seconds], "shields") for name, seconds in rows])
    figures = summarize(results.measurements)
    assert [each.libos for each in figures] == pytest.approx([120, 2, 50, 0.00004])
    assert [each.met for each in figures] == [False, True, True, True]
    assert "| Without a shield |" in report.markdown(results)
    assert "Linux" not in report.markdown(results)
    assert "shield-call" not in chart.svg(results)


def test_a_table_shows_misses_and_rare_exits():
    row = measured("call", [1e-6], [2e-7], target=10, gvisor=Samples((0,), [3e-5]))
    line = report.markdown(Results("machine", [row])).splitlines()[-1].replace(report.TIMES, "x")
    assert [cell.strip() for cell in line.strip("|").split("|")] == [
        *("call", "1 µs", "30 µs", "200 ns"),
        *("5x", "10x missed", "0.00004"),
    ]


def test_a_bar_runs_from_linux_to_the_speed():
    rows = [measured("a < b", [100], [1], "processes"), measured("slower", [1], [10], "processes")]
    drawing = ElementTree.fromstring(chart.svg(Results("machine", rows)))
    faster, slower, linux = (drawing.find(f"*[@class='{style}']").attrib for style in ("faster", "slower", "linux"))
    assert float(slower["x"]) + float(slower["width"]) == pytest.approx(float(linux["x1"]), abs=0.2)
    assert faster["x"] == linux["x1"]
    assert float(faster["width"]) == pytest.approx(2 * float(slower["width"]), abs=0.2)
    assert "a < b" in drawing.itertext()


def test_the_stored_sample_is_shown_and_saved_unchanged(tmp_path):
    printed = bench("--show", SAMPLE, "--chart", tmp_path / "chart.svg").check().stdout
    stored = json.loads(SAMPLE.read_text())
    assert all(f"| {entry['title']} " in printed for entry in [*stored["rows"], *stored["summary"]])
    assert stored["rows"][0]["title"] in ElementTree.parse(tmp_path / "chart.svg").getroot().itertext()
    Results.load(SAMPLE).save(tmp_path / "again.json", stored["summary"])
    assert json.loads((tmp_path / "again.json").read_text()) == stored


@pytest.mark.parametrize(("content", "message"), [('{"version": 1}', "version is 1, not 2"), ("[]", "field")])
def test_other_json_is_refused(tmp_path, content, message):
    (tmp_path / "other.json").write_text(content)
    with pytest.raises(ValueError, match=message):
        Results.load(tmp_path / "other.json")


def test_only_executable_bytes_count_as_code(tmp_path):
    small, large = (
        compile_c(WORKLOADS / "sized.c", tmp_path / str(size), ["-O2", f"-DSIZE={size}"], native=True)
        for size in (1000, 400_000)
    )
    assert large.stat().st_size > 400_000
    assert 0 < executable_bytes(large) == executable_bytes(small) < 20_000


def test_sliced_commands_run_to_their_ends_and_keep_their_outputs(tmp_path):
    commands = [Command(["sh", "-c", f"sleep 0.2; echo {word}"], tmp_path) for word in ("one", "two")]
    assert [timed.output for timed in time_together(commands, 60)] == [b"one\n", b"two\n"]


@pytest.mark.parametrize(("script", "message"), [("exit 3", "status 3"), ("exec sleep 100", "still running")])
def test_a_sliced_command_that_fails_or_hangs_is_reported(tmp_path, script, message):
    with pytest.raises(AssertionError, match=message):
        time_together([Command(["sh", "-c", script], tmp_path)], 1)


def test_an_unknown_row_is_refused():
    result = bench("spwan")
    assert result.returncode == 2
    assert "there is no row spwan; the rows are getppid, spawn" in result.stderr


def test_rows_that_are_compared_are_chosen_together():
    groups = choose(["busy-2", "servers"])
    assert [[row.name for row in group] for group in groups] == [
        ["busy-1", "busy-2"],
        ["lighttpd"],
        ["lighttpd-exits"],
        ["nginx"],
        ["redis"],
        *([f"redis-{kind}"] for kind in ("1", "8", "50", "50-exits", "busy")),
        ["redis-log"],
        ["pgbench-read"],
        ["pgbench-write"],
    ]


@pytest.mark.parametrize(
    ("arguments", "programs"),
    [
        ("--help", None),
        ("spwan", None),
        ("--show x", None),
        ("getppid", []),
        ("--rounds 3 sh fish", ["busybox", "fish"]),
    ],
)
def test_only_what_the_rows_need_is_built(arguments, programs):
    targets = run(sys.executable, "-m", "bench.needs", *arguments.split(), cwd=ROOT / "test").check().stdout.split()
    paths = [f"build/programs/{kind}/{name}" for name in programs or [] for kind in ("guarded", "native")]
    assert targets == ([] if programs is None else [*BASE, *paths])


def test_a_row_that_does_not_run_on_linux_needs_no_native_program():
    targets = run(sys.executable, "-m", "bench.needs", "shield-ctr", cwd=ROOT / "test").check().stdout.split()
    assert targets == [*BASE, "build/programs/guarded/pycryptodome"]


def test_the_keys_shield_is_built_for_the_rows_that_use_it():
    assert run(sys.executable, "-m", "bench.needs", "webapp", cwd=ROOT / "test").stdout.split() == [*BASE, "keys"]


@pytest.mark.slow
def test_the_shielded_ciphers_are_aes_and_a_row_fails_if_its_sides_disagree(tmp_path):
    rows = {row.name: row.scaled(0) for row in SHIELD_ROWS}
    measuring = Bench(tmp_path, tuple(os.sched_getaffinity(0)), None, [])
    for name in ("ctr", "gcm", "ctr-software", "gcm-software"):
        row, nonce = rows[f"shield-{name}"], b"any nonce..."
        mode = modes.GCM(nonce) if "gcm" in name else modes.CTR(nonce + bytes(4))
        encryptor, block = Cipher(algorithms.AES(b"sixteen byte key"), mode).encryptor(), bytes(16 << 10)
        # The driver's warm-up takes 20.
        for _ in range(20 + 3):
            block = encryptor.update(block)
        encryptor.finalize()
        libos = measuring.systems(row.image).libos
        *printed, _ = libos.run(libos.command_line([row.command[0], "3", *row.command[1:]])).stdout.split()
        assert printed == [block.hex(), *([encryptor.tag.hex()] if "gcm" in name else [])]
    with pytest.raises(AssertionError, match="did not print the same"):
        measuring.measure([replace(rows["shield-ctr"], reference_command=rows["shield-gcm"].reference_command)])


def test_a_row_whose_systems_print_different_things_fails(tmp_path):
    # This workload prints how long it took.
    lua = next(row for row in COMMAND_ROWS if row.name == "lua")
    row = replace(lua, image=Image("clock", (compiled("processes"),)), command=("bin/processes", "1000", "getppid"))
    with pytest.raises(AssertionError, match="did not print the same"):
        Bench(tmp_path, tuple(os.sched_getaffinity(0)), None, []).measure([row])


def test_rows_run_and_one_that_fails_loses_no_other(tmp_path):
    directory = tmp_path / "a b=é"
    directory.mkdir()
    names = ["getppid", "hello", "sh", "stat"]
    result = bench(*briefly(directory), "--no-gvisor", *names, env={"OCCLUM_PROGRAMS": str(tmp_path / "none")})
    assert result.returncode == 1
    assert saved_names(directory) == ["getppid", "hello", "stat"]
    assert "| hello world, start to exit " in result.stdout
    assert "- sh failed: " in result.stdout and "busybox is not built" in result.stdout


@pytest.mark.slow
def test_an_interrupted_run_keeps_what_it_has(tmp_path):
    command = [*BENCH, *briefly(tmp_path), "--rounds", "3", "getppid", "lua"]
    with subprocess.Popen(command, cwd=ROOT / "test", stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert b"getppid" in process.stderr.readline()
        assert process.stderr.read(4) == b"[2/2"
        process.send_signal(signal.SIGINT)
        printed, _ = process.communicate(timeout=60)
    assert (process.returncode, saved_names(tmp_path)) == (1, ["getppid"])
    assert b"| getppid " in printed and b"interrupted at lua" in printed
    assert (tmp_path / "out.svg").exists()


@pytest.mark.parametrize(
    "names",
    [
        pytest.param([row.name for row in ROWS if row.name not in LARGE_ROWS], marks=pytest.mark.slow, id="most"),
        pytest.param(LARGE_ROWS, marks=pytest.mark.large, id="large"),
    ],
)
def test_every_row_runs(names):
    # On Linux, nginx's workers and PostgreSQL run as other users.
    with public_directory() as directory:
        bench(*briefly(directory), *names).check()
        left_out = [row.name for row in LINK_ROWS] if veth.why_there_is_no_xdp() else []
        assert saved_names(directory) == [name for name in names if name not in left_out]
