"""A whole review, with scripted reviewers behind the real CLIs."""

import json

from tests.reviews import GOOD, INVENTED, TRUE, answer, break_it, findings, proof, refusal, review
from tests.world import write


def test_a_true_finding_is_proved_an_invented_one_is_marked_and_the_fix_ships(world, server):
    break_it(world, with_tests=True)
    found = {"responses": [TRUE | {"line": 2, "proof": proof()}], "completions": [INVENTED]}
    server.script = lambda request: {"text": json.dumps({"findings": found.get(request.api, []), "covered": ["it"]})}
    everyone = ["claude", "codex", "deepseek"]
    first = review(world, "--author", "claude", by=everyone)
    world.pipe("check")

    assert "messages" not in [request.api for request in server.requests]
    assert [(f["line"], f["located"], f["confirmed"]) for f in findings(first)] == [(3, True, True), (3, False, False)]
    answer(first, F1="accepted", F2="rejected")
    assert "F1 (major) is still open" in refusal(world)

    write(world.repo / "src/calc.py", GOOD)
    found.clear()
    review(world, "--after", first, by=everyone)
    world.pipe("check")
    world.pipe("record", "ship")
    world.pipe("verify", "--require", "ship")
