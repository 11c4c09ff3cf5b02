"""The server's page, in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import expect

from tests import chromium
from tests.chromium import is_inert
from tests.world import until, write

browser, page, hostile = chromium.browser, chromium.page, chromium.hostile  # fixtures
pytestmark = pytest.mark.slow
expect.set_options(timeout=30_000)


@pytest.fixture(autouse=True)
def panels(world):
    world.configure(panels={"duo": {"members": ["ann", "bob"], "judge": "cat"}})


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def open_with_question(page, url):
    page.goto(url)
    expect(button(page, "Ask")).to_have_attribute("aria-disabled", "false")
    page.get_by_label("Question").fill("Why?")


def test_it_asks_a_panel_and_compares_the_answers(world, page, hostile):
    world.script("ann", f"answer({hostile!r})")
    world.script("cat", "print('First **words** ', flush=True); wait_for('go'); answer('and the rest.')")
    with world.serving("--max-concurrent", 1) as url:
        assert "frame-ancestors 'none'" in page.goto(url).headers["content-security-policy"]
        open_with_question(page, url)
        page.keyboard.press("Control+Enter")

        expect(page.locator("#outcome")).to_contain_text("First **words**")
        expect(page.locator("#members strong").first).to_have_text("Bold")  # rendered while the one place is taken
        write(world.stage / "go", "")
        expect(page.get_by_role("status")).to_contain_text("3 calls")
        expect(page.locator("#outcome h2, #outcome strong")).to_have_text(["Fused answer", "words"])
        assert is_inert(page, "main") and all(asked.startswith(url) for asked in page.asked)
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 360

        world.script("cat", "sys.exit('You exceeded your current quota')")
        button(page, "Ask").click()
        expect(page.locator("#outcome")).to_contain_text("the judge, cat, failed: quota")
        expect(page.locator("#outcome")).to_contain_text("Choose another panel")
        expect(page.locator("#members h3")).to_have_text(["ann", "bob"])


def test_a_double_click_asks_once_and_the_buttons_keep_the_focus(world, page):
    world.script("bob", "time.sleep(600)")
    with world.serving() as url:
        open_with_question(page, url)
        button(page, "Ask").dblclick()

        expect(page.get_by_role("status")).to_have_text("Waiting for bob…")
        expect(page.locator("#members [aria-busy=true]")).to_contain_text(["bob"])
        expect(button(page, "Ask")).to_be_focused()
        page.keyboard.press("Enter")
        until(lambda: "bob" in world.called())
        for key in ("Tab", "Enter"):
            page.keyboard.press(key)

        expect(page.locator("#outcome")).to_contain_text("You stopped it.")
        expect(button(page, "Stop")).to_be_focused()
        expect(page.locator("#members article")).to_contain_text(["Words of nnanna", "It had not answered."])
        until(lambda: len(world.processes()) == 1)
        page.evaluate("get('ask').dispatchEvent(new MouseEvent('click', {detail: 2, cancelable: true}))")
        expect(page.locator("#outcome")).to_contain_text("You stopped it.", timeout=1000)
    assert world.called() == ["ann", "bob"]


def test_answers_can_be_copied_and_outlast_a_reload_and_a_link(world, page):
    duo = world.settings["panels"]["duo"]
    world.configure(panels={"first": duo, "usual": duo, "last": duo}, panel="usual")
    world.script("cat", "answer('See **this** [page](https://example.com).')")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    with world.serving() as url:
        open_with_question(page, url)
        expect(page.get_by_label("Panel")).to_have_value("usual")
        page.get_by_label("Panel").select_option("first")
        button(page, "Ask").click()
        expect(page.locator("#outcome a")).to_have_attribute("target", "_blank")

        for leave in (page.reload, lambda: (page.goto(f"{url}/docs"), page.go_back())):
            leave()
            expect(page.locator("#outcome strong")).to_have_text("this")
            expect(page.locator("#members article")).to_contain_text(["nnanna", "bobbob"])
            expect(page.get_by_label("Panel")).to_have_value("first")
            expect(page.get_by_label("Question")).to_have_value("Why?")

        button(page, "Copy the answer").click()
        expect(button(page, "Copy the answer")).to_have_text("Copied")
        assert page.evaluate("navigator.clipboard.readText()") == "See **this** [page](https://example.com).\n"
        page.evaluate("window.board = navigator.clipboard; delete Navigator.prototype.clipboard")  # as without TLS
        button(page, "Copy the answer of bob").click()
        assert "bobbob" in page.evaluate("board.readText()")

        world.script("bob", "time.sleep(600)")
        button(page, "Ask").click()
        expect(page.get_by_role("status")).to_have_text("Waiting for bob…")
        page.reload()
        expect(page.locator("#outcome")).to_contain_text("reloading the page stopped it")
        expect(page.locator("#members article").first).to_contain_text("nnanna")
        assert all(asked.startswith(url) for asked in page.asked)


def test_a_wrong_key_and_a_dead_server_are_explained(world, page):
    world.env["FUSION_SERVER_API_KEY"] = "the-key"
    with world.serving() as url:
        page.goto(url)
        for key, words in (("wrong", "refused that key"), ("", "needs a key"), ("ключ", "refused that key")):
            page.get_by_label("API key").fill(key)
            page.keyboard.press("Enter")
            expect(page.get_by_role("alert")).to_contain_text(words)
        page.get_by_label("API key").fill(" the-key ")
        page.keyboard.press("Enter")
        expect(page.get_by_label("Question")).to_be_focused()
        expect(page.get_by_role("alert")).to_be_hidden()
        page.reload()
        expect(page.get_by_label("Panel")).to_have_value("duo")

    page.get_by_label("Question").fill("Why?")
    button(page, "Ask").click()
    expect(page.locator("#outcome")).to_contain_text("The server does not answer. Start it again")


def test_with_no_usable_panel_each_ones_cause_and_remedy_are_shown(world, page):
    for program in world.bin.iterdir():
        program.unlink()
    world.env["PATH"] = str(world.bin)
    (world.bin / "git").symlink_to(shutil.which("git"))
    world.configure(panels={})
    with world.serving() as url:
        page.goto(url)

        expect(page.get_by_role("alert")).to_contain_text("No panel can be used.")
        causes = "\n".join(page.locator("#problem li").all_inner_texts())
        assert "OPENROUTER_API_KEY is not set" in causes and "claude was not found. Install it" in causes
        expect(button(page, "Ask")).to_have_attribute("aria-disabled", "true")
