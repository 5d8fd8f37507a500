"""scripts/trusted-base counts code alone, and knows every part of the trusted base."""

import re

from support import ROOT, run

SCRIPT = ROOT / "scripts/trusted-base"

LIBRARY = """//! unsafe { in a comment }
/* and in
   another */

#[cfg(test)]
mod model;

fn counted<'a>(quote: char) -> &'a str {
    unsafe { check(quote == '"') }; // "
    "// unsafe { in a string }"
}

#[cfg(test)]
mod tests {
    fn left_out() {
        unsafe {}
    }
}
"""
MODULE = '''"""A docstring
of two lines."""

# A comment.
COUNTED = 1
'''


def test_only_code_counts(tmp_path):
    left_out = dict.fromkeys(["model.rs", "model/part.rs", "a/tests.rs", "fuzzing.rs", "fake/mod.rs"], "unsafe {}\n")
    for name, text in {"lib.rs": LIBRARY, "module.py": MODULE, **left_out}.items():
        path = tmp_path / "src" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert run(SCRIPT, tmp_path).check().stdout.endswith("| total | 7 | 1 |\n")


def test_the_security_model_names_every_part_and_dependency():
    names = set(re.findall(r"`[^`]+`", run(SCRIPT).check().stdout))
    assert {"`libos/trusted/kernel`", "`verifier`", "`sha2`"} <= names
    page = (ROOT / "docs/security.md").read_text()
    assert {name for name in names if name not in page} == set(), "copy the script's output into docs/security.md"
