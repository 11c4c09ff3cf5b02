"""Play a scripted run, and photograph its page for the README: python -m scripts.screenshot docs/report.png"""

import shutil
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.world import World, write

DRAFTS = {
    "ann": "Count requests in **Redis**, so that all workers share one limit.\n\n1. Add `limit()` to `api/auth.py`.\n"
    "2. Answer 429, with `Retry-After`.",
    "bob": "Do much less: the proxy already has `limit_req`.\n\n1. Set it in `deploy/nginx.conf`.\n2. Change no code.",
    "cat": "Keep a token bucket in each worker.\n\n1. Add `api/buckets.py`.\n2. Call it from the middleware.",
}
OBJECTION = "AXIS: safety\nEVIDENCE: `api/auth.py:41` would lock everyone out if Redis is down.\n"
OBJECTION += "WOULD ACCEPT IF: it fails open.\n\nVOTE: object"
PLAN = "1. Count each key's requests in Redis, in `api/auth.py`, and answer 429 over the limit.\n"

with tempfile.TemporaryDirectory() as top, sync_playwright() as playwright:
    world = World(Path(top))
    for name, draft in DRAFTS.items():
        objects = f"{OBJECTION!r} if role == 'vote' and 'Redis is down, let' not in prompt else " * (name == "bob")
        world.script(name, f"time.sleep({len(draft) / 200}); answer({objects}{draft!r} if role == 'draft' else None)")
    run = world.fan(*DRAFTS, task="Add rate limits to the API")
    world.pipe("cross")
    world.vote(text=PLAN)
    world.vote(text=PLAN + "2. If Redis is down, let the request through and log it.\n")
    write(run / "debate.md", "Two drafts changed the code and one did not. One objection added step 2.")
    world.pipe("record", "consensus")
    page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
    page.set_viewport_size({"width": 1100, "height": 860})
    page.goto(Path(world.pipe("collect", "--format", "html").stdout.strip()).as_uri())
    page.screenshot(path=sys.argv[1])
