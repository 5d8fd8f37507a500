"""Runs CPython's own test runner, and prints a line of JSON for each test as it starts and as it ends.

The runner's XML leaves out subtests and failed fixtures, and a crash loses all of it. This file runs in the image.
"""

import fcntl
import json
import os
import sys
import traceback
from unittest.case import _SubTest

from test.libregrtest import main
from test.support.testresult import RegressionTestResult

VERDICTS = {
    "startTest": "start",
    "addSuccess": "pass",
    "addExpectedFailure": "pass",
    "addSkip": "skip",
    "addError": "fail",
    "addFailure": "fail",
    "addUnexpectedSuccess": "fail",
    "addSubTest": "fail",
}


def report(method, verdict, output):
    original = getattr(RegressionTestResult, method)
    runner = os.getpid()

    def reporting(result, test, *more):
        details = more[-1] if more else ""
        # A subtest that passes has no error.
        if os.getpid() == runner and details is not None:
            if isinstance(details, tuple):
                details = "".join(traceback.format_exception(*details)[-3:])[-1500:]
            case = test.test_case if isinstance(test, _SubTest) else test
            name = type(case).id(case)  # Some tests have an `id` attribute of their own.
            os.write(output, f"\n@@ {json.dumps([name, verdict, str(details)])}\n".encode())
        original(result, test, *more)

    setattr(RegressionTestResult, method, reporting)


if __name__ == "__main__":
    # Far from the descriptors that tests expect to be free.
    output = fcntl.fcntl(sys.stdout, fcntl.F_DUPFD_CLOEXEC, 900)
    for method, verdict in VERDICTS.items():
        report(method, verdict, output)
    del sys.path[0]
    main()
