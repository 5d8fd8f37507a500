"""Stage 0, and what becomes of damaged files."""

import random

import pytest
from occlum_verifier.errors import Unusable
from occlum_verifier.signature import strip_trailer
from occlum_verifier.verify import verify
from verifier.binaries import HERE, Elf, verify_all
from verifier.elf_cases import ALL_CASES, UNREAD, UNREADABLE

from verifier import limits

SAMPLE = strip_trailer((HERE / "sample/hello").read_bytes())


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    files = {case.name: case.hostile.to_bytes() for case in ALL_CASES}
    files |= {f"{case.name}.twin": case.legal.to_bytes() for case in ALL_CASES}
    files |= {name: elf.to_bytes() for name, elf in UNREAD.items()}
    return verify_all(files, tmp_path_factory.mktemp("elf"))


@pytest.mark.parametrize("case", ALL_CASES, ids=lambda case: case.name)
def test_malformed_file_and_twin(case, reports):
    report = reports[case.name]
    if case.rule == UNREADABLE:
        assert report["verdict"] == "unreadable"
    else:
        assert report["verdict"] == "rejected"
        assert (report["rejection"]["stage"], report["rejection"]["rule"]) == (0, case.rule), report["message"]
    assert reports[f"{case.name}.twin"]["message"] == "accepted"


@pytest.mark.parametrize("name", UNREAD)
def test_window_guards_leave_linking_to_the_program(name, reports):
    assert (reports[name]["message"], reports[name]["guards"]) == ("accepted", "window")


@pytest.mark.parametrize("make", limits.RULES, ids=lambda make: make.__name__)
def test_oversized_or_pathological_file_is_refused(make):
    assert verify(make()).violation.rule.title == limits.RULES[make]


def test_every_truncation_is_unreadable():
    file = Elf().to_bytes()
    for size in range(len(file)):
        with pytest.raises(Unusable, match=r"^(truncated|not an ELF|the file is empty)"):
            verify(file[:size])


def test_garbled_files_get_one_line():
    rng = random.Random(1)
    # Padding is most of the file, and changing it tests nothing.
    meaningful = [offset for offset in range(len(SAMPLE)) if any(SAMPLE[max(offset - 7, 0) : offset + 1])]
    outcomes = set()
    for _ in range(3000):
        garbled = bytearray(SAMPLE)
        for offset in rng.choices(meaningful, k=rng.randint(1, 8)):
            garbled[offset] = rng.choice((0, 10, 0xFF, rng.randrange(256)))
        try:
            violation = verify(bytes(garbled)).violation
            outcome, message = (violation.rule.stage, str(violation)) if violation else ("accepted", "")
        except Unusable as error:
            outcome, message = "unreadable", str(error)
        assert message.isprintable()
        outcomes.add(outcome)
    assert outcomes == {"accepted", "unreadable", 0, 1, 2, 3, 4}
