"""The test suites of BusyBox and bash give the same results here as on Linux. See docs/reference/compatibility.md."""

import pytest
from comparison import expectations
from comparison.runner import Runner
from comparison.systems import Linux
from support import ROOT

QUICK = {
    *(f"bash/run-{name}" for name in ("builtins", "comsub", "execscript", "heredoc", "redir", "test")),
    *(f"ash/ash-{name}" for name in ("glob", "heredoc")),
    *(f"busybox/{name}" for name in ("cp", "find", "mv", "pidof", "tar", "taskset")),
}


def pytest_generate_tests(metafunc):
    if "job" not in metafunc.fixturenames:
        return
    try:
        jobs = [job for job in expectations.all_jobs() if job not in expectations.NOT_RUN]
    except FileNotFoundError:
        # The fixture then says what to build, and the other directories' tests can still run.
        jobs = sorted(QUICK)
    metafunc.parametrize("job", [pytest.param(job, marks=() if job in QUICK else pytest.mark.slow) for job in jobs])


@pytest.fixture(scope="module")
def runner(request, tmp_path_factory, summary_lines):
    """Starts all the selected jobs. Each test then waits for its own."""
    if obstacle := Linux.obstacle():
        pytest.skip(f"cannot run the suites on Linux in namespaces of their own: {obstacle}")
    selected = [item for item in request.session.items if getattr(item, "function", None) is test_same_as_on_linux]
    runner = Runner(tmp_path_factory.mktemp("suites"), [item.callspec.params["job"] for item in selected])
    yield runner
    runner.close()
    summary_lines.extend(runner.summary())


def test_same_as_on_linux(job, runner):
    if problems := list(runner.comparison(job).problems()):
        pytest.fail("\n".join(problems), pytrace=False)


LISTED_TESTS = [*expectations.DIFFERENCES, *expectations.RACES, *expectations.FAIL_ON_BOTH]


def test_the_lists_name_real_jobs():
    jobs = set(expectations.all_jobs())
    assert set(expectations.NOT_RUN) <= jobs
    assert QUICK | {"/".join(name.split("/")[:2]) for name in LISTED_TESTS} <= jobs - set(expectations.NOT_RUN)


def test_the_manual_has_every_listed_name():
    manual = (ROOT / "docs/reference/compatibility.md").read_text()
    names = {name.removeprefix("debian-") for name in (*expectations.NOT_RUN, *LISTED_TESTS)}
    assert [name for name in names if f"`{name}`" not in manual] == []
