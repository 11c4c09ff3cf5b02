"""Headless Chromium, for the tests of both pages."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.model_server import ModelServer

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


def is_inert(page, within):
    return (
        page.title() != "ran"
        and page.locator(within).locator("script, img, style, meta, [href^=javascript]").count() == 0
    )
