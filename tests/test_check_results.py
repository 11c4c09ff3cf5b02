"""Comparing two runs of a suite, and joining proofs in one patch."""

import re

from fusion_pipe.review import checks, proofs, runners
from fusion_pipe.review.records import BROKEN, NOT_COMPARED
from fusion_pipe.review.runners import NOT_LOADED, PASSED
from fusion_pipe.review.trials import WHOLE_COMMAND, Results


def results(**outcomes):
    return Results({name: runners.Test(name, outcome) for name, outcome in outcomes.items()})


def test_a_renamed_test_is_broken_only_where_something_has_stopped_loading():
    head = results(kept=PASSED, new_name=PASSED, module=NOT_LOADED)

    assert checks.compare(head, results(kept=PASSED, old_name=PASSED, module=NOT_LOADED)).result == NOT_COMPARED
    broken = checks.compare(head, results(kept=PASSED, old_name=PASSED))
    assert (broken.result, broken.broken) == (BROKEN, ["module", "old_name"])


def test_a_suite_that_cannot_start_on_either_side_shows_what_it_printed():
    tests = results(**{WHOLE_COMMAND: NOT_LOADED}).tests
    failed = Results(tests, output="context.go:6:2: package slices is not in GOROOT\n")

    check = checks.compare(failed, failed)

    assert check.result == NOT_COMPARED
    assert check.detail.endswith("package slices is not in GOROOT")


def test_two_go_proofs_with_the_same_names_can_be_compiled_together(tmp_path):
    def proof(number):
        content = f"package a\n\ntype row int\n\nfunc TestTop(t *testing.T) {{ _ = row({number}) }}\n"
        return proofs.read({"path": "top_test.go", "content": content}, "F1")

    patch = proofs.as_patch([proof(1), proof(2)], tmp_path)

    assert re.findall(r"(?:func|type) (\w+)", patch) == ["row", "TestTop", "rowAlso", "TestTopAlso"]
    assert "_ = rowAlso(2)" in patch
