"""The check that keeps the kernel's modules in layers, on small crates of its own."""

import pytest
from support import ROOT, run

LIB = """
// Layer: bottom.
mod low;
// Knot: core.
mod left;
mod right;
// Layer: top.
mod high;
mod peer;
"""


def check(directory, files, lib=LIB):
    for name, text in {"lib.rs": lib, "low/mod.rs": "pub struct Low;", **files}.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(text)
    return run(ROOT / "scripts/check-layers", directory)


def test_uses_that_go_down_or_stay_in_the_knot_pass(tmp_path):
    files = {
        "left.rs": "use crate::{low::{self, high}, right};\npub struct Left;",
        "right.rs": 'impl Left {}\n// crate::high\nconst TEXT: &str = "crate::high";',
        "low/inner.rs": "use super::high;",
        "low/tests.rs": "use crate::high;",
        "high.rs": "impl Trait for Low {}",
    }
    check(tmp_path, files).check()


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        ("low/inner.rs", "\nuse crate::left::Left;", "low/inner.rs:2: `low` uses `left`"),
        ("left.rs", "use crate::{low::{A, B},\n high};", "`left` uses `high`"),
        ("left.rs", "fn f() { crate::high::g() }", "`left` uses `high`"),
        ("left.rs", "use super::high;", "`left` uses `high`"),
        ("low/inner.rs", "use super::super::high;", "`low` uses `high`"),
        ("high.rs", "use crate::peer;", "`high` uses `peer`"),
        ("high.rs", "impl Low {}", "`high` adds methods to `Low`"),
    ],
)
def test_a_use_that_does_not_go_down_fails(tmp_path, name, text, problem):
    result = check(tmp_path, {name: text})
    assert result.returncode == 1 and problem in result.stderr


@pytest.mark.parametrize("lib", [LIB + "// Knot: more.\n", LIB.replace("mod right;", "mod a;\nmod b;\nmod c;\nmod d;")])
def test_a_second_knot_or_a_large_one_fails(tmp_path, lib):
    assert "one knot, of at most 4" in check(tmp_path, {}, lib).stderr
