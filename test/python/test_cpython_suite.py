"""CPython's own tests give the same results here as on Linux. See docs/reference/python-tests.md."""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from comparison import systems as other_suites
from comparison.suites import Outcome
from cpython import judge, systems
from support import ROOT


def pytest_generate_tests(metafunc):
    if "module" not in metafunc.fixturenames:
        return
    try:
        modules = systems.modules()
    except FileNotFoundError:
        # The fixture then says what to build, and the other directories' tests can still run.
        modules = ["test_os"]
    metafunc.parametrize("module", modules)


@pytest.fixture(scope="module")
def runs(request, tmp_path_factory):
    """Starts all the selected modules, many of which mostly sleep. Each test then waits for its own."""
    if obstacle := other_suites.Linux.obstacle():
        pytest.skip(f"cannot run the suite in namespaces of its own: {obstacle}")
    directory = tmp_path_factory.mktemp("cpython")
    linux, libos = systems.Linux(directory / "linux"), systems.LibOS(directory / "libos")
    counts = Counter()

    def run_on_both(module):
        in_libos = judge.read_outcomes(module, libos.run(module))
        # Linux could not do better.
        on_linux = in_libos if judge.all_pass(in_libos) else judge.read_outcomes(module, linux.run(module))
        return on_linux, in_libos

    selected = [item for item in request.session.items if getattr(item, "function", None) is test_same_as_on_linux]
    pool = ThreadPoolExecutor(max_workers=len(os.sched_getaffinity(0)) + 1)
    futures = {module: pool.submit(run_on_both, module) for module in (i.callspec.params["module"] for i in selected)}
    yield futures
    pool.shutdown(cancel_futures=True)

    for on_linux, in_libos in (job.result() for job in futures.values() if not job.cancelled() and not job.exception()):
        counts.update(outcome.verdict for test, outcome in in_libos.items() if not test.endswith("/end"))
        counts["worse than on Linux"] += len(judge.differing(on_linux, in_libos))
    with request.config.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
        print("\nCPython's tests in the LibOS:", ", ".join(f"{count} {what}" for what, count in counts.items()))


@pytest.mark.large
def test_same_as_on_linux(module, runs):
    if problems := list(judge.problems(module, *runs[module].result())):
        pytest.fail("\n".join(problems), pytrace=False)


def test_the_manual_explains_every_difference():
    manual = (ROOT / "docs/reference/python-tests.md").read_text()
    assert [each.name for each in judge.DIFFERENCES if f"`{each.name}`" not in manual] == []


def test_a_crash_fails_the_test_that_was_running():
    printed = '\n@@ ["a", "start", ""]\n\n@@ ["a", "pass", ""]\n\n@@ ["b", "start", ""]\nSegmentation fault'
    assert judge.read_outcomes("m", printed) == {
        "m/a": Outcome("pass"),
        "m/b": Outcome("fail", "Segmentation fault"),
        "m/end": Outcome("fail", "Segmentation fault"),
    }


@pytest.mark.parametrize(
    ("on_linux", "in_libos", "is_problem"),
    [
        ("pass", "fail", True),
        ("pass", "skip", True),
        ("pass", None, True),
        ("skip", "fail", True),
        ("fail", "fail", False),
        ("skip", "pass", False),
        ("fail", "pass", False),
    ],
)
def test_only_a_test_that_does_worse_here_is_a_problem(on_linux, in_libos, is_problem):
    sides = [{"m/end": Outcome("pass"), **({"m/a": Outcome(side)} if side else {})} for side in (on_linux, in_libos)]
    assert bool(list(judge.problems("m", *sides))) == is_problem
