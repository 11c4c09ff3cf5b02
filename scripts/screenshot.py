"""Play a scripted review, and photograph its page for the README: python -m scripts.screenshot docs/report.png"""

import shutil
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.reviews import PYTEST, answer, findings, finds, review
from tests.world import World, write

BEFORE = "def page_count(items, per_page):\n    return -(-items // per_page)\n"
AFTER = "def page_count(items, per_page):\n    return items // per_page + 1\n"
TEST = "from paging import page_count\n\n\ndef test_{}():\n    assert page_count({}, 10) == {}\n"
PLACE = {"file": "src/paging.py", "line": 2, "quote": "return items // per_page + 1"}
PROVED = PLACE | {
    "severity": "major",
    "claim": "When the items fill the last page exactly, an empty page is added: 20 items at 10 a page give 3 pages.",
    "fix": "return (items + per_page - 1) // per_page",
    "proof": {"path": "tests/test_full_page.py", "content": TEST.format("a_full_last_page", 20, 2)},
}
DOUBTFUL = PLACE | {"severity": "minor", "claim": "A `per_page` of 0 raises `ZeroDivisionError`."}

with tempfile.TemporaryDirectory() as top, sync_playwright() as playwright:
    world = World(Path(top))
    world.commit({"src/paging.py": BEFORE, "tests/test_paging.py": TEST.format("a_part_page", 25, 3)})
    write(world.repo / "src/paging.py", AFTER)
    world.configure(checks={"unit": PYTEST})
    finds(world, "ann", PROVED)
    finds(world, "bob", DOUBTFUL)
    run = review(world)
    world.pipe("check")
    accepted = {"disposition": "accepted", "reason": "The test shows it. I will round up again."}
    rejected = {"disposition": "rejected", "reason": "It did so before, and the setting must be at least 1."}
    answer(run, **{finding["id"]: accepted if finding["confirmed"] else rejected for finding in findings(run)})
    world.pipe("record", "revise")
    page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
    page.set_viewport_size({"width": 1000, "height": 1044})
    page.goto(Path(world.pipe("collect", "--format", "html").stdout.strip()).as_uri())
    page.screenshot(path=sys.argv[1])
