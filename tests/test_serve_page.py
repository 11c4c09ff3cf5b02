"""The server's page, in headless Chromium."""

from playwright.sync_api import expect

from tests import chromium
from tests.chromium import is_inert
from tests.world import until, write

browser, page, hostile = chromium.browser, chromium.page, chromium.hostile  # fixtures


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
