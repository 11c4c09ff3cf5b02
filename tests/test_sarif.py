"""What findings.sarif tells code scanning."""

import json

import pytest

from tests.reviews import INVENTED, TRUE, answer, break_it, finds, review


def sarif(world, run, code=0):
    world.pipe("collect", "--format", "sarif", code=code)
    return json.loads((run / "findings.sarif").read_text())["runs"][0]


def test_a_dismissed_finding_is_left_out_once_that_is_recorded(world):
    break_it(world)
    finds(world, "ann", TRUE, INVENTED, TRUE | {"claim": "It is slow."})
    run = review(world)
    answer(run, F1="accepted", F2="rejected", F3="waived")
    assert len(sarif(world, run)["results"]) == 3

    world.pipe("record", "revise")

    assert [result["properties"]["id"] for result in sarif(world, run)["results"]] == ["F1"]


@pytest.mark.parametrize(("failing", "is_successful"), [(["bob"], True), (["ann", "bob"], False)])
def test_the_review_succeeded_if_anyone_answered(world, failing, is_successful):
    break_it(world)
    for name in failing:
        world.script(name, "sys.exit(1)")

    (invocation,) = sarif(world, review(world, code=1), code=0 if is_successful else 1)["invocations"]

    assert invocation["executionSuccessful"] is is_successful
    assert "bob" in str(invocation["toolExecutionNotifications"])
