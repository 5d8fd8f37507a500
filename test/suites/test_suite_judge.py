"""The comparison notices what it must."""

import pytest
from comparison.expectations import RACES
from comparison.judge import Comparison, Expected
from comparison.races import Race
from comparison.suites import Outcome


def failure(*lines, before=""):
    return Outcome("fail", before + "".join(f"{line}\n" for line in ("--- out", "+++ right", "@@ -1 +1 @@", *lines)))


def compare(linux, libos, **expected):
    """None means that the test does not run."""
    return Comparison({"test": linux} if linux else {}, {"test": libos} if libos else {}, Expected(**expected))


PASS, FAIL, OTHER_FAILURE = Outcome("pass"), failure("-one way"), failure("-another way")
LOST = failure(" context", "-late", "+early")
DIFFERENCE, FAILS = {"differences": ["test"]}, {"fail_on_both": ["test"]}
RACE = {"races": {"test": Race("a cause", changes=[r"-late\n\+early"], unordered=["any", "where", "\n"])}}


@pytest.mark.parametrize(
    ("linux", "libos", "expected", "problem"),
    [
        (PASS, PASS, {}, None),
        (PASS, FAIL, {}, "test differs"),
        (FAIL, PASS, {}, "test differs"),
        (PASS, None, {}, "test differs"),
        (PASS, LOST, {}, "test differs"),
        (FAIL, FAIL, {}, "but is not listed"),
        (None, None, {}, "no test"),
        (PASS, FAIL, DIFFERENCE, None),
        (PASS, PASS, DIFFERENCE, "is the same on both"),
        (None, None, DIFFERENCE, "no such test"),
        (FAIL, FAIL, FAILS, None),
        (FAIL, OTHER_FAILURE, FAILS, "test differs"),
        (PASS, PASS, FAILS, "but does not"),
        (PASS, PASS, RACE, None),
        (PASS, LOST, RACE, None),
        (LOST, PASS, RACE, None),
        (LOST, LOST, RACE, None),
        (PASS, failure("+anywhere", " context", "-anywhere"), RACE, None),
        (PASS, failure("-anyanywhere", "-where", "+anywhere", "+anywhere"), RACE, None),
        (PASS, failure("-anywhere", "-where", "+anywhere", "+anywhere"), RACE, "test differs"),
        (PASS, failure("+anywhere"), RACE, "test differs"),
        (PASS, failure("+other", " context", "-other"), RACE, "test differs"),
        (PASS, FAIL, RACE, "test differs"),
        (PASS, Outcome("fail"), RACE, "test differs"),
        (PASS, None, RACE, "test differs"),
        (PASS, failure("+early"), RACE, "test differs"),
        (PASS, failure("-late", "+early bird"), RACE, "test differs"),
        (PASS, failure("-late", "+early", "-more"), RACE, "test differs"),
        (PASS, failure("-late", "+early", "-late", "+early"), RACE, "test differs"),
        (PASS, failure("-late", "+early", before="an error\n"), RACE, "test differs"),
        (Outcome("pass", "a warning\n"), failure("-late", "+early", before="a warning\n"), RACE, None),
        (FAIL, FAIL, RACE, "but is not listed"),
        (None, None, RACE, "no such test"),
        (FAIL, failure("-late", "+early", " context", "-one way"), RACE | FAILS, None),
        (FAIL, failure("-late", "+early", "-another way"), RACE | FAILS, "test differs"),
        (LOST, LOST, RACE | FAILS, "but does not"),
    ],
)
def test_judgement(linux, libos, expected, problem):
    problems = list(compare(linux, libos, **expected).problems())
    if problem is None:
        assert problems == []
    else:
        assert len(problems) == 1 and problem in problems[0]


def test_a_lost_race_is_reported():
    assert list(compare(PASS, LOST, **RACE).lost_races()) == [("test", "LibOS")]
    assert list(compare(LOST, FAIL, **RACE).lost_races()) == [("test", "Linux")]


NOT_FOUND = "./nameref11.sub: line 52: declare: RO_PID: not found"
NO_FILE = "cat: can't open 'err': No such file or directory"


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("ash/ash-misc/exitcode_trap6.tests", [" INT", "-42:0", "+42:42"]),
        ("ash/ash-psubst/bash_procsub.tests", ["+HI THERE", f"-{NO_FILE}", "+hello error", "-HI THERE"]),
        ("bash/run-nameref", ["+declare -r RO_PID", " context", f"-{NOT_FOUND}"]),
        ("bash/run-printf", ["-current time mismatch:1798690940|1798690941|"]),
        ("bash/run-printf", ["-current time and -1 possible mismatch|31-Dec-2026 00:22:19", "-|31-Dec-2026", "-|"]),
        ("bash/run-read", ["-", "+abcde", " context", "+abcde", "-ab"]),
        ("bash/run-trap", ["-+[8] +[8] falsefalse", "-", " +[8] false", "++[8] false", "++[8] false"]),
    ],
)
def test_a_listed_race_excuses_its_loss_and_no_more(name, lines):
    """Most races are lost too seldom for a mistake in their entries to show otherwise."""
    assert RACES[name].taken_out_of(failure(*lines)) == PASS
    assert RACES[name].taken_out_of(failure(*lines, "-wrong")).verdict == "fail"
