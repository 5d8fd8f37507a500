"""Every rule is in docs/reference/verifier.md under its stage, and has a hostile case."""

import re

from occlum_verifier.errors import Rule
from support import ROOT

from verifier import elf_cases, twins


def test_manual_lists_exactly_the_rules():
    manual = (ROOT / "docs/reference/verifier.md").read_text()
    sections = re.findall(r"^## Stage (\d)(.*?)(?=^## )", manual, re.M | re.S)
    listed = [(int(stage), rule) for stage, text in sections for rule in re.findall(r"^\| `([a-z-]+)` \|", text, re.M)]
    assert listed == [rule.value for rule in Rule]


def test_every_rule_has_a_hostile_case():
    tested = {case.rule for case in (*twins.read_cases(), *elf_cases.ALL_CASES)}
    # The two limits need huge files, which limits.py makes.
    assert {rule.title for rule in Rule} - tested == {"file-size", "code-limit"}
