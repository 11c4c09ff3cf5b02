"""`unittest_reporter.py REPORT ARGUMENT...` is `python -m unittest ARGUMENT...` with a JSON line for each test.

It runs in the repo's own Python, which may be an old one.
"""

import json
import os
import sys
import unittest


class Result(unittest.TextTestResult):
    def stopTestRun(self) -> None:
        super().stopTestRun()
        outcomes = dict.fromkeys(self.started, "passed")
        for test, _ in self.skipped + self.expectedFailures:
            outcomes[test.id()] = "skipped"
        for test in [test for test, _ in self.failures + self.errors] + self.unexpectedSuccesses:
            whole = getattr(test, "test_case", test)  # a subtest's failure is its test's
            outcomes[whole.id()] = "failed" if isinstance(test, unittest.TestCase) else "not set up"
            if type(test).__name__ == "_FailedTest":
                outcomes[test.id()] = "not loaded"
        with open(REPORT, "w") as report:
            report.writelines(json.dumps({"id": name, "outcome": outcome}) + "\n" for name, outcome in outcomes.items())

    def startTestRun(self) -> None:
        super().startTestRun()
        self.started: "list[str]" = []  # noqa: UP037

    def startTest(self, test: unittest.TestCase) -> None:
        super().startTest(test)
        self.started.append(test.id())


class Runner(unittest.TextTestRunner):
    resultclass = Result  # type: ignore[assignment]


if __name__ == "__main__":
    REPORT = sys.argv.pop(1)
    sys.path[0] = os.getcwd()
    unittest.main(module=None, testRunner=Runner)
