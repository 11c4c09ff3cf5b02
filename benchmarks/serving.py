"""The server, the library and `ask`, beside fusion-engine's."""

import asyncio
import json
import shutil
import socket
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager

import aiohttp

from benchmarks.measuring import fast_models, medians, row
from tests.world import until, write

MEMBERS = ["0.1x1/a", "0.1x1/b", "0.1x1/c"]
JUDGES = {"quick": "0.1x1/judge", "slow": "2x10/judge"}
ENGINE = "fusion-engine"


def rows(world, args):
    with fast_models() as models:
        world.env |= {"OPENROUTER_BASE_URL": models, "OPENROUTER_API_KEY": "dummy"}
        members = [f"openrouter:{model}" for model in MEMBERS]
        world.configure(panels={name: {"members": members, "judge": f"openrouter:{j}"} for name, j in JUDGES.items()})
        with world.serving() as url:
            ours = asyncio.run(_rate(url)), asyncio.run(_first_word(url))
        rate, word = "`serve`: 64 clients, 3 members and a judge at 0.1 s", "First word of a judge that takes 2 s"
        yield row(rate, ours[0], "The limit", 320, "fusions/s", more_is_better=True)
        yield row(word, ours[1], "The limit", 0.3)
        if not args.engine:
            return
        python = _engine(world, args.engine, models)
        with _serving(python) as url:
            theirs = asyncio.run(_rate(url)), asyncio.run(_first_word(url))
        yield row(rate, ours[0], ENGINE, theirs[0], "fusions/s", more_is_better=True)
        yield row(word, ours[1], ENGINE, theirs[1])

        def run(code):
            return lambda: subprocess.run(**python(code), check=True, capture_output=True, input=b"")

        asked = medians(
            lambda: world.pipe("ask", "Why?", "--panel", "quick", "--no-repo"),
            run("import cli; raise SystemExit(cli.main(['run', 'Why?', '-p', 'quick']))"),
        )
        yield row("`ask`, with that panel at 0.1 s", asked[0], ENGINE, asked[1])
        loop = "import asyncio\nasync def main():\n for _ in range(20): assert await {}\nasyncio.run(main())"
        own = "from fusion_pipe import fuse\n" + loop.format("fuse('Why?', panel='quick')")
        called = medians(
            lambda: subprocess.run([sys.executable, "-c", own], env=world.env, check=True),
            run(loop.format(f"fusion.FusionEngine().fuse('Why?', panel={MEMBERS}, judge_model='{JUDGES['quick']}')")),
            times=3,
        )
        yield row("The library: 20 such fusions in turn, with a limit of 4 s", called[0], ENGINE, called[1])


def _engine(world, checkout, models):
    """How to run Python in a copy of the peer, with its fixed URL pointed at the scripted models."""
    copy = shutil.copytree(checkout, world.top / "engine")
    for name, judge in JUDGES.items():
        panel = {"name": name, "models": [{"slug": slug} for slug in MEMBERS], "judge_model": judge}
        write(copy / f"panels/{name}.json", json.dumps(panel))
    prelude = f"import fusion; fusion.OPENROUTER_API_URL = '{models}/chat/completions'\n"
    return lambda code: {"args": [sys.executable, "-c", prelude + code], "cwd": copy, "env": world.env}


@contextmanager
def _serving(python):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = subprocess.Popen(
        **python(f"import server, uvicorn; uvicorn.run(server.app, port={port}, log_level='error')")
    )
    try:
        until(lambda: socket.socket().connect_ex(("127.0.0.1", port)) == 0)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.kill()
        server.wait()


def _post(session, url, panel, **fields):
    body = {"model": f"fusion/{panel}", "messages": [{"role": "user", "content": f"Why {time.time()}?"}], **fields}
    return session.post(f"{url}/v1/chat/completions", json=body, raise_for_status=True)


async def _rate(url, seconds=10):
    async def client(until):
        done = 0
        while time.monotonic() < until:
            async with _post(session, url, "quick") as response:
                assert (await response.json())["choices"][0]["message"]["content"].startswith("Word0")
            done += 1
        return done

    async with aiohttp.ClientSession() as session:
        await client(time.monotonic() + 0.5)
        began = time.monotonic()
        return sum(await asyncio.gather(*(client(began + seconds) for _ in range(64)))) / (time.monotonic() - began)


async def _first_word(url):
    async def one():
        began = time.monotonic()
        async with _post(session, url, "slow", stream=True) as response:
            times = [time.monotonic() async for line in response.content if b"Word0" in line]
        return times[0] - began

    async with aiohttp.ClientSession() as session:
        return statistics.median([await one() for _ in range(5)])
