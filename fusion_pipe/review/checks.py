"""Running a suite, and telling by its tests' ids what the work broke."""

from fusion_pipe.review import records
from fusion_pipe.review.records import BROKEN, NOT_COMPARED, NOT_RUN, OLD_FAILURES, CheckResult
from fusion_pipe.review.runners import FAILED, NOT_LOADED, NOT_SET_UP, PASSED, SKIPPED
from fusion_pipe.review.suites import Suite
from fusion_pipe.review.trials import WHOLE_COMMAND, Results, Trial, TrialRunner
from fusion_pipe.util.text import counted, listed, one_line

_BAD = (FAILED, NOT_SET_UP, NOT_LOADED)


async def run_check(trials: TrialRunner, suite: Suite) -> CheckResult:
    """On the work; and on the base too, unless the work's results leave no doubt."""
    head = await trials.attempt(Trial(f"{suite.name}.head", suite))
    changed = trials.review.files
    skipped = (head.tests[name].file for name in head.having(SKIPPED))
    may_be_newly_skipped = any(not file or file in changed or suite.folder + file in changed for file in skipped)
    has_doubt = head.having(*_BAD) or not head.having(PASSED) or may_be_newly_skipped
    base = None
    if has_doubt and trials.review.base and not head.stopped:
        base = await trials.attempt(Trial(f"{suite.name}.base", suite, on_base=True))
    check = compare(head, base)
    check.command, check.passing = suite.command, len(head.having(PASSED))
    check.logs = [side.log for side in (head, base) if side and side.log]
    return check


def compare(head: Results, base: Results | None) -> CheckResult:
    if head.stopped:
        return CheckResult(result=NOT_RUN, detail=head.stopped)
    failing = head.having(*_BAD)
    if broken := sorted(_broken(head, base)):
        return CheckResult(result=BROKEN, detail=f"the work broke {listed(broken)}", broken=broken)
    if not failing:
        detail = "exit 0" if WHOLE_COMMAND in head.tests else counted(len(head.having(PASSED)), "test")
        return CheckResult(result=records.PASSED, detail=detail)
    if base and base.stopped:
        return CheckResult(result=NOT_COMPARED, detail=f"on the base: {base.stopped}")
    if head.having(NOT_LOADED) == head.tests.keys() == {WHOLE_COMMAND}:
        ending = one_line(head.output.strip()[-200:]) or "nothing"
        return CheckResult(result=NOT_COMPARED, detail=f"no results on the work or on the base; it printed: {ending}")
    if hidden := head.having(NOT_LOADED) | (base.having(NOT_LOADED) & {WHOLE_COMMAND} if base else set()):
        return CheckResult(
            result=NOT_COMPARED, detail=f"{listed(sorted(hidden))} gives no results to compare with the base's"
        )
    if not head.having(PASSED):
        return CheckResult(result=NOT_COMPARED, detail="no test passes, on the work or on the base")
    return CheckResult(result=OLD_FAILURES, detail=f"{listed(sorted(failing))} did not pass before either")


def _broken(head: Results, base: Results | None) -> set[str]:
    """What passes on the base and not on the work, and what is new and fails. A removed test is neither."""
    failing = head.having(*_BAD)
    if base is None:
        return failing
    if base.stopped or WHOLE_COMMAND in base.having(NOT_LOADED):
        return set()
    passed_before = base.having(PASSED)
    broken = (failing - base.having(*_BAD)) | (passed_before & head.having(SKIPPED))
    # A test that is missing was renamed or removed, unless something has stopped loading.
    if head.having(NOT_LOADED) - base.having(NOT_LOADED) or not head.having(PASSED):
        broken |= passed_before - head.tests.keys()
    return broken
