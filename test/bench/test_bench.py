"""The benchmark runs and reports consistently. No test judges a speed."""

import json
import sys

import pytest
from support import ROOT, run

from bench.measure import Samples
from bench.rows import ROWS
from bench.servers import SERVER_ROWS
from bench.slices import Command, time_together


def bench(*arguments):
    return run(sys.executable, "-m", "bench", *arguments, cwd=ROOT / "test", timeout=1200)


def test_median_and_spread():
    samples = Samples((0,), [9.0, 100.0, 10.0, 11.0, 1.0])
    assert (samples.median, samples.spread) == (10.0, 0.1)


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


@pytest.mark.parametrize(
    "names",
    [
        ["getppid", "lua-once", "hello"],
        pytest.param([row.name for row in (*ROWS, *SERVER_ROWS)], marks=pytest.mark.slow),
    ],
)
def test_the_table_and_the_json_have_the_chosen_rows(tmp_path, names):
    printed = bench("--rounds", "2", "--directory", tmp_path, "--json", tmp_path / "out.json", *names).check().stdout
    rows = json.loads((tmp_path / "out.json").read_text())["rows"]
    assert [row["name"] for row in rows] == names
    for row in rows:
        assert f"| {row['title']} " in printed
        assert len(row["linux"]["seconds"]) == len(row["libos"]["seconds"]) == 2
        ratios = [linux / libos for linux, libos in zip(row["linux"]["seconds"], row["libos"]["seconds"], strict=True)]
        assert row["speed"] == pytest.approx(sum(ratios) / 2)
