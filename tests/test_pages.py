"""report.html, in headless Chromium."""

import json
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests import chromium
from tests.chromium import is_inert
from tests.model_server import ModelServer
from tests.reviews import GOOD, INVENTED, TRUE, answer, break_it, findings, finds, needs_sandbox, proof, review
from tests.world import ROOT, World, write

browser, page, hostile = chromium.browser, chromium.page, chromium.hostile  # fixtures
pytestmark = pytest.mark.slow


def html_of(world, *args, code=0):
    return Path(world.pipe("collect", "--format", "html", *args, code=code).stdout.strip())


def test_a_plan_reads_from_the_decision_down_and_model_text_is_inert(world, page, hostile):
    world.script("ann", f"answer({hostile!r} if role != 'vote' else 'EVIDENCE: app.py:1\\nVOTE: object')")
    world.fan("ann", "bob", task=f"Greet <b>them</b>\n{hostile}")
    world.pipe("cross")
    world.vote(text=hostile)
    world.pipe("record", "blocked", "--reason", "<i>Ann</i> objects")

    page.goto((report := html_of(world)).as_uri())

    assert page.locator("h2").all_inner_texts()[:3] == ["Blocked", "The task", "The plan"]
    expect(page.locator(".outcome")).to_contain_text("<i>Ann</i> objects")
    expect(page.locator(".outcome")).to_contain_text("2 of 2 answered, 2 families")
    expect(page.locator(".outcome")).to_contain_text("Scripted participants")
    expect(page.locator(".vote.bad")).to_contain_text("EVIDENCE: app.py:1")
    assert page.locator(".side strong").inner_text() == "Bold" and page.locator(".bar").count() == 6
    assert is_inert(page, "body") and page.asked == [report.as_uri()]
    assert str(world.top) not in report.read_text()
    world.pipe("verify")


def test_it_works_in_the_dark_on_a_phone_and_by_keyboard(world, page, hostile):
    world.script("ann", f"answer({hostile!r})")
    world.fan("ann", "bob")
    world.pipe("cross")
    page.goto(html_of(world).as_uri())

    def tops():
        return {card.bounding_box()["y"] for card in page.locator(".side article").all()}

    background = "getComputedStyle(document.body).backgroundColor"
    light, side_by_side = page.evaluate(background), len(tops()) == 1
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 360, "height": 700})
    assert side_by_side and len(tops()) == 2 and page.evaluate(background) != light
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    for key in ("Tab", "Tab", "Enter", "Tab", "Enter"):  # the link to the checks, and then the first of them
        page.keyboard.press(key)
    expect(page.locator("details[open] summary")).to_contain_text("ann on bob")


def test_findings_come_with_their_code_and_proof(world, page, hostile):
    write(world.repo / "app.py", "print('<bye>')\n")
    world.pipe("brief", "--diff")
    proof = {"content": "assert 1 < 2"}
    finds(
        world,
        "ann",
        {"severity": "major", "file": "app.py", "quote": "print('<bye>')", "claim": hostile, "proof": proof},
    )
    world.pipe("fan", "ann", "bob", "--role", "review")
    world.pipe("check", code=1)

    page.goto(html_of(world).as_uri())

    expect(page.locator("article h3")).to_have_text("F1 not proved major app.py:1")
    assert page.locator("article pre").all_text_contents()[:2] == ["print('<bye>')", "assert 1 < 2"]
    assert is_inert(page, "body")


def test_the_page_claims_only_what_the_files_bear_out(world):
    run = world.fan("ann", "bob")
    world.vote()
    assert "<h2>no decision yet</h2>" in html_of(world).read_text()
    blind = html_of(world, "--blind").read_text()
    assert "ann" not in blind.replace("nnanna", "") and "Participant 1" in blind
    world.pipe("record", "consensus")
    assert "<h2>consensus</h2>" in html_of(world).read_text()

    (run / "debate.md").symlink_to(write(world.top / "private.txt", "A private file"))

    text = html_of(world).read_text()
    assert "<h2>not verified</h2>" in text and "A private file" not in text


def test_a_fused_answer_and_a_stored_run_have_pages_too(world):
    with ModelServer() as server:
        world.endpoints(server, "one", "two")
        world.pipe("ask", "Why?", "-m", "one", "-m", "two")
    text = html_of(world).read_text()
    assert "<h2>fused</h2>" in text and "Scripted" not in text

    old = shutil.copytree(ROOT / "tests/data/format-1/plan-consensus", world.top / "old")
    assert (
        f"<h2>{json.loads((old / 'receipt.json').read_text())['decision']}</h2>"
        in html_of(world, "--run", old).read_text()
    )


FIRST, STEP = "1. Count in Redis.\n", "2. If Redis is down, let the request through.\n"


@pytest.fixture(scope="module")
def disputed(tmp_path_factory):
    """A plan that was agreed in its second vote, after an objection and an unclear vote in its first."""
    world = World(tmp_path_factory.mktemp("disputed"))
    in_first_vote = "role in ('vote', 'ending') and 'let the request' not in prompt"
    world.script(
        "bob", f"answer('EVIDENCE: An outage locks everyone out.\\nVOTE: object' if {in_first_vote} else None)"
    )
    world.script("cat", f"answer('I lean both ways.' if {in_first_vote} else None)")
    world.fan("ann", "bob", "cat")
    world.pipe("cross")
    world.vote(text=FIRST, code=1)
    world.vote(text=FIRST + STEP)
    world.pipe("record", "consensus", "--reason", "Bob of Bolt gave way to ANN.")
    return world


def test_the_top_says_who_agreed_who_objected_and_what_changed(disputed, page):
    page.goto((report := html_of(disputed)).as_uri())

    first, second = page.locator(".outcome .tally").all_inner_texts()
    assert first == "Vote 1, on an earlier text: 1 of 3 accept ann: accept bob: object cat: unclear"
    assert second == "Vote 2: 3 of 3 accept ann: accept bob: accept cat: accept"
    assert page.locator(".outcome ins").all_text_contents() == [f"+{STEP.strip()}"]
    expect(page.locator("#vote-1")).to_contain_text("I lean both ways.")
    assert ["is down" in text for text in page.locator(".plan").all_inner_texts()] == [True, False]
    assert "raw/" not in report.read_text() and ".md" not in report.read_text()


def test_a_blind_page_keeps_the_count_and_no_name(disputed, page):
    page.goto(html_of(disputed, "--blind").as_uri())

    expect(page.locator(".outcome")).to_contain_text("3 of 3 accept")
    expect(page.locator(".outcome")).to_contain_text("gave way to")
    assert not re.findall(r"(?i)\b(ann|bob|cat|bolt)\b", page.content())


def test_on_paper_nothing_is_folded_away(disputed, page):
    page.goto(html_of(disputed).as_uri())
    shown = "all => all.map(element => element.checkVisibility())"
    assert not all(page.locator("details p").evaluate_all(shown))

    page.emulate_media(media="print", color_scheme="dark")

    assert all(page.locator("details p, .vote p, .bar").evaluate_all(shown))
    assert page.locator(".bar").first.evaluate("bar => getComputedStyle(bar).printColorAdjust") == "exact"
    assert page.evaluate("getComputedStyle(document.body).color") == "rgb(27, 31, 36)"


def test_votes_stand_beside_the_text_that_they_were_cast_on(world, page):
    world.fan("ann", "bob")
    world.vote(text=FIRST)
    world.pipe("record", "consensus")
    world.vote(text=STEP)
    write(world.top / "plan.md", "3. Nobody saw this.\n")

    page.goto(html_of(world).as_uri())

    expect(page.locator(".outcome h2")).to_have_text("not verified")
    expect(page.locator(".outcome")).to_contain_text("these votes no longer count")
    assert page.locator(".plan").all_inner_texts() == [STEP[3:-1], FIRST[3:-1]]

    world.pipe("record", "blocked")
    page.goto(html_of(world).as_uri())

    expect(page.locator("#result + .card")).to_have_text("Nobody saw this.")
    expect(page.locator(".outcome")).to_contain_text("Vote 2, on an earlier text")


def test_a_failed_call_shows_what_it_wrote_and_names_no_file(world):
    world.script("bob", "answer('Half a draft'); sys.exit(1)")
    world.fan("ann", "bob", code=1)

    text = html_of(world).read_text()

    assert "No answer" in text and "Half a draft" in text and "raw/" not in text


FIXES = ["if w:\n\treturn w*h*d  # C:\\_a\\*.py __x__ &lt;", "```python\n\n    return `x`\n```"]


@pytest.fixture(scope="module")
def reviewed(tmp_path_factory):
    """A finding of each kind, raised in the reverse of their importance. Nothing is recorded."""
    world = World(tmp_path_factory.mktemp("reviewed"))
    break_it(world, with_tests=True)
    control = proof("assert double(1) == 2")["content"]
    counterexample = proof("assert double(1) == 3", relation="counterexample", control=control)
    finds(
        world,
        "ann",
        INVENTED,
        TRUE | {"claim": "It has no docstring.", "severity": "blocker"},
        TRUE | {"claim": "The bounds may be swapped.", "fix": FIXES[1]},
        TRUE | {"claim": "Doubling is wrong.", "proof": counterexample},
        TRUE | {"severity": "minor", "proof": proof(), "fix": FIXES[0]},
    )
    world.run = review(world)
    world.pipe("check")
    return world


@needs_sandbox
def test_proved_findings_lead_and_each_shows_its_answer(reviewed, page):
    answer(reviewed.run, F1="rejected", F2="rejected", F5="accepted")

    page.goto(html_of(reviewed).as_uri())

    expect(page.locator("h1")).to_have_text("Review of src/calc.py")
    expect(page.locator(".outcome")).to_contain_text(reviewed.git("rev-parse", "HEAD")[:10])
    expect(page.locator(".outcome")).to_contain_text("not recorded yet: 1 accepted 2 unanswered 2 rejected")
    assert page.locator(".finding").evaluate_all("all => all.map(card => card.id)") == ["F5", "F4", "F3", "F2", "F1"]
    outcomes = page.locator(".finding h3 .tag:first-of-type")
    assert outcomes.all_inner_texts() == ["proved", "reproduced", "not proved", "not proved", "not located"]
    looks = outcomes.evaluate_all("all => all.map(getComputedStyle).map(style => style.color + style.background)")
    assert len(set(looks)) == 4
    expect(page.locator("#F1 .answer")).to_have_text("The host's answer, not recorded yet: rejected Because.")
    expect(page.locator("#F5 details[open]")).to_contain_text("assert clamp(9, 0, 5) == 5")
    assert page.locator(".fix pre").all_text_contents() == [FIXES[0], "\n    return `x`\n"]
    assert not any(finding["disposition"] for finding in findings(reviewed.run))


@needs_sandbox
def test_answers_that_cannot_be_read_do_not_cost_the_page(reviewed):
    answer(reviewed.run, F1="perhaps")

    assert "answers could not be read" in html_of(reviewed).read_text()


@needs_sandbox
def test_a_later_review_calls_a_proved_finding_fixed_only_once_its_test_has_run(world):
    break_it(world, with_tests=True)
    finds(world, "ann", TRUE | {"proof": proof()})
    earlier = review(world)
    world.pipe("check")
    finds(world, "ann")
    write(world.repo / "src/calc.py", f"{GOOD}# Both bounds are inclusive.\n")
    review(world, "--after", earlier)
    assert "1 proved earlier" in html_of(world).read_text()

    world.pipe("check")

    text = html_of(world).read_text()
    assert "1 fixed" in text and "Its test shows that." in text


def test_a_review_of_staged_work_says_so_and_names_what_was_excluded(world):
    break_it(world)
    write(world.repo / "notes.txt", "A note.\n")
    world.git("add", "-A")
    world.pipe("review", "--staged", "--exclude", "*.txt", "-m", "ann", "-m", "bob", code=None)

    text = html_of(world).read_text()

    assert "to what was staged" in text and "Excluded from the review: *.txt" in text
