"""report.html and the server's page, in headless Chromium."""

import json
import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.model_server import ModelServer
from tests.reviews import finds
from tests.world import ROOT, until, write

HOSTILE = (
    """# Consensus

**Bold**, __init__.py
<script>document.title = 'ran'</script> <img src=URL/a onerror="document.title = 'ran'"> ![b](URL/b)
[c](javascript:alert(1)) <style>@import 'URL/d';</style> </article></div><meta http-equiv=refresh content="0;URL/e">

| One | Two |
|---|---|
| a_very_long_word | """
    + "x" * 300
    + """ |

VERDICT: verified
"""
)


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        assert not os.environ.get("FUSION_TEST_REQUIRE_CLIS")
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic"])


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        page = context.new_page()
        page.asked = []
        page.on("request", lambda request: page.asked.append(request.url))
        yield page


@pytest.fixture
def hostile():
    with ModelServer() as server:
        yield HOSTILE.replace("URL", server.url)


def html_of(world, *args, code=0):
    return Path(world.pipe("collect", "--format", "html", *args, code=code).stdout.strip())


def is_inert(page, within):
    return (
        page.title() != "ran"
        and page.locator(within).locator("script, img, style, meta, [href^=javascript]").count() == 0
    )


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


def test_the_servers_page_asks_a_panel_and_compares_the_answers(world, page, hostile):
    world.configure(panels={"duo": {"members": ["ann", "bob"], "judge": "cat"}})
    world.script("ann", f"answer({hostile!r})")
    world.script("cat", "print('First **words** ', flush=True); wait_for('go'); answer('and the rest.')")
    world.env["FUSION_SERVER_API_KEY"] = "the-key"
    with world.serving() as url:
        assert "frame-ancestors 'none'" in page.goto(url).headers["content-security-policy"]
        page.get_by_label("API key").fill("the-key")
        page.keyboard.press("Tab")
        expect(page.get_by_label("Panel")).to_have_value("duo")
        page.get_by_label("Question").fill("Why?")
        page.keyboard.press("Control+Enter")

        expect(page.locator("#outcome")).to_contain_text("First **words**", timeout=30_000)
        expect(page.locator("#members strong")).to_have_text("Bold")
        write(world.stage / "go", "")
        expect(page.get_by_role("status")).to_contain_text("3 calls", timeout=30_000)
        assert (page.locator("#outcome h2").inner_text(), page.locator("#outcome strong").inner_text()) == (
            "Fused answer",
            "words",
        )
        assert is_inert(page, "main") and all(asked.startswith(url) for asked in page.asked)

        world.script("cat", "sys.exit('quota exceeded')")
        page.get_by_role("button", name="Ask").click()
        expect(page.locator("#outcome")).to_contain_text("the judge, cat, failed: quota", timeout=30_000)
        expect(page.locator("#members h3")).to_have_text(["ann", "bob"])

        world.script("bob", "time.sleep(600)")
        page.get_by_role("button", name="Ask").click()
        until(lambda: world.called().count("bob") == 3)
        page.get_by_role("button", name="Stop").click()
        expect(page.locator("#outcome")).to_contain_text("You stopped it.")
        until(lambda: len(world.processes()) == 1)
