"""report.html, in headless Chromium."""

import json
import shutil
from pathlib import Path

from playwright.sync_api import expect

from tests import chromium
from tests.chromium import is_inert
from tests.model_server import ModelServer
from tests.reviews import finds
from tests.world import ROOT, write

browser, page, hostile = chromium.browser, chromium.page, chromium.hostile  # fixtures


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
    expect(page.locator("details[open]")).to_contain_text("EVIDENCE: app.py:1")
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

    expect(page.locator("article h3")).to_have_text("F1 major app.py:1 located")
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

    (run / "plan.md").unlink()
    (run / "plan.md").symlink_to(write(world.top / "private.txt", "A private file"))

    text = html_of(world).read_text()
    assert "<h2>not verified</h2>" in text and "A private file" not in text


def test_a_fused_answer_and_a_stored_run_have_pages_too(world):
    with ModelServer() as server:
        world.endpoints(server, "one", "two")
        world.pipe("ask", "Why?", "-m", "one", "-m", "two")
    text = html_of(world).read_text()
    assert "<h2>fused</h2>" in text and "Scripted" not in text

    old = shutil.copytree(ROOT / "tests/data/run-format-1", world.top / "old")
    assert (
        f"<h2>{json.loads((old / 'receipt.json').read_text())['decision']}</h2>"
        in html_of(world, "--run", old).read_text()
    )
