"""Runs the coverage-guided fuzzers of ELF files, starting from the shape cases."""

import shutil
import sys

import pytest
from support import ROOT, run
from verifier.binaries import HERE
from verifier.elf_cases import example_files


@pytest.fixture
def corpus(tmp_path):
    (tmp_path / "corpus").mkdir()
    for number, file in enumerate(example_files()):
        (tmp_path / "corpus" / str(number)).write_bytes(file)
    return tmp_path / "corpus"


def fuzz(*command, runs, corpus):
    """Adds to the corpus the files that reach new code."""
    options = (f"-runs={runs}", "-seed=1", "-max_len=8192", f"-artifact_prefix={corpus.parent}/")
    assert f"Done {runs} " in run(*command, *options, cwd=ROOT, timeout=3600).check().stderr


@pytest.mark.parametrize("runs", [10_000, pytest.param(1_000_000, marks=pytest.mark.slow)])
def test_fuzzer_finds_nothing(runs, corpus):
    fuzz(sys.executable, HERE / "fuzz_elf.py", corpus, runs=runs, corpus=corpus)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("cargo-fuzz"), reason="needs `cargo install cargo-fuzz`")
def test_loader_agrees_on_what_either_fuzzer_reaches(corpus):
    """The verifier's coverage guides the first run, and the loader's the others."""
    fuzz(sys.executable, HERE / "fuzz_elf.py", corpus, runs=50_000, corpus=corpus)
    for target, runs in (("load", 500_000), ("agree", 100_000)):
        command = (
            "cargo",
            "fuzz",
            "run",
            "-s",
            "none",
            "--fuzz-dir",
            "libos/trusted/kernel/fuzz",
            target,
            corpus,
            "--",
        )
        fuzz(*command, runs=runs, corpus=corpus)
