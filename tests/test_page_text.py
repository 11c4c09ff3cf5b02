"""How both pages show a model's text, in headless Chromium."""

import pytest

from fusion_pipe import html
from tests import chromium
from tests.world import ROOT

browser, page = chromium.browser, chromium.page  # fixtures
pytestmark = pytest.mark.slow

TABLE = "| Option | Safety | Requests | Latency | Owner | Notes |\n|---|---|---|---|---|---|\n"
TABLE += "| Redis | Safety | 1,250 | negligible | platform | " + "It shares one limit between workers. " * 12 + "|\n"
DIAGRAM = "+" + "-" * 180 + "+\n|\tproxy --> api" + " " * 160 + "|\n\n+" + "-" * 180 + "+\n"
LINES = """element => {
    const range = document.createRange();
    range.selectNodeContents(element);
    return new Set([...range.getClientRects()].map(box => Math.round(box.bottom))).size;
}"""


def show(page, text, width=1280):
    page.set_viewport_size({"width": width, "height": 800})
    style = (ROOT / "fusion_pipe/html/templates/style.css").read_text()
    page.set_content(f'<!doctype html><style>{style}</style><div class="card">{html.markdown(text)}</div>')


@pytest.mark.parametrize(("width", "media"), [(1280, "screen"), (360, "screen"), (718, "print")])
def test_a_table_keeps_its_words_whole(page, width, media):
    page.emulate_media(media=media)
    show(page, TABLE, width)

    assert [cell.evaluate(LINES) for cell in page.locator("td").all()[:5]] == [1] * 5
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_code_scrolls_on_a_screen_and_wraps_with_a_mark_on_paper(page):
    show(page, f"```text\n{DIAGRAM}```", 360)
    block, line = page.locator("pre"), page.locator("pre span").first
    mark = "line => getComputedStyle(line, '::before').content"

    assert block.text_content() == DIAGRAM and line.evaluate(LINES) == 1
    assert block.evaluate("block => block.scrollWidth > block.clientWidth") and line.evaluate(mark) == "none"
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.emulate_media(media="print")
    assert line.evaluate(LINES) > 1 and line.evaluate(mark) != "none" and block.inner_text() == DIAGRAM


@pytest.mark.parametrize("form", ["{}", "- {}", "## {}", "> {}", "| {} |\n|---|"])
def test_text_runs_in_the_direction_of_most_of_its_words(page, form):
    texts = ["نستخدم Redis لحفظ العدادات", "Redis שומר את המונים `a b c d e`", "שלום is a Hebrew greeting"]
    show(page, "\n\n***\n\n".join(map(form.format, texts)))

    directions = page.locator("p, li, h5, th, code").evaluate_all("all => all.map(e => getComputedStyle(e).direction)")
    assert directions == ["rtl", "rtl", "ltr", "ltr"]


@pytest.mark.parametrize(
    "text",
    [
        "return w*h*d",
        "a**2 + b**2 and (a)*(b)*(c)",
        "Match *.py and tests/*.py, or **/*.js",
        r"Use \d+\.\d+ in C:\dir\_old and \\server",
        "Call __init__ in __init__.py, x.__weird__, __custom__() and __post_init__",
        "Write &lt; or ?a=1&copy;",
        "Call handlers[name](request)",
        "[key]: value",
    ],
)
def test_code_with_no_backticks_keeps_its_characters(page, text):
    show(page, text)

    assert page.locator(".card").inner_text() == text


def test_emphasis_and_links_are_rendered(page):
    show(page, "__bold__, __two words__ (**`x`**), 这是**重点**内容, *it*, _em_, [docs](https://example.com/a)")

    assert page.locator("strong").all_inner_texts() == ["bold", "two words", "x", "重点"]
    assert page.locator("em").all_inner_texts() == ["it", "em"]
    assert page.locator("a").get_attribute("href") == "https://example.com/a"
