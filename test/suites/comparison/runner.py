"""Compares many jobs at a time, since most of them mostly sleep, and counts the results."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from comparison.expectations import DIFFERENCES, FAIL_ON_BOTH, RACES
from comparison.judge import Comparison, Expected
from comparison.suites import SUITES, Outcome
from comparison.systems import LibOS, Linux

LONGEST = ("busybox/bc", "bash/run-jobs", "ash/ash-z_slow")
"""These start first, so that the run does not end by waiting for them."""
ABNORMAL_STATUS = 125
"""From here up, a status is that of `occlum` failing, or of a runner that could not start or was killed."""


class Runner:
    def __init__(self, directory: Path, jobs: Sequence[str]) -> None:
        suites = [SUITES[name] for name in {job.split("/")[0] for job in jobs}]
        self._systems = Linux(directory / "linux", suites), LibOS(directory / "libos", suites)
        self._pool = ThreadPoolExecutor(max_workers=2 * len(os.sched_getaffinity(0)) + 1)
        in_order = sorted(jobs, key=lambda job: job not in LONGEST)
        self._futures = {job: self._pool.submit(self._compare, job) for job in in_order}

    def comparison(self, job: str) -> Comparison:
        return self._futures[job].result()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _compare(self, job: str) -> Comparison:
        def listed(table: Iterable[str]) -> list[str]:
            return [name for name in table if f"{name}/".startswith(f"{job}/")]

        on_linux, in_libos = (_run(system, job) for system in self._systems)
        races = {name: RACES[name] for name in listed(RACES)}
        return Comparison(on_linux, in_libos, Expected(listed(DIFFERENCES), races, listed(FAIL_ON_BOTH)))

    def summary(self) -> Iterator[str]:
        """The races that were lost, and the counts of the jobs that have been compared, as their runners gave them."""
        counts: dict[str, Counter[str]] = {}
        for job, future in self._futures.items():
            if future.cancelled() or future.exception():
                continue
            comparison = future.result()
            yield from (f"lost its race, {system}: {name}" for name, system in comparison.lost_races())
            for system, outcomes in comparison.outcomes.items():
                count = counts.setdefault(f"{job.split('/')[0]}, {system}", Counter())
                count.update(outcome.verdict for outcome in outcomes.values())
        for row, count in sorted(counts.items()):
            yield f"{row}: {count.total()} tests, " + ", ".join(f"{n} {verdict}" for verdict, n in count.most_common())


def _run(system: Linux | LibOS, full_name: str) -> dict[str, Outcome]:
    suite_name, job = full_name.split("/")
    suite = SUITES[suite_name]
    result = system.run(suite, job)
    # The job's own errors are in its output, so these come from the system.
    if result.stderr or not 0 <= result.returncode < ABNORMAL_STATUS:
        raise AssertionError(f"{result.command}: status {result.returncode}\n{result.stdout}{result.stderr}")
    return {f"{full_name}/{name}" if name else full_name: each for name, each in suite.outcomes(job, result).items()}
