"""What several providers share."""

import json
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

lazy import json5

from fusion_pipe.errors import FusionError
from fusion_pipe.model import Call
from fusion_pipe.util import files

NARRATION = 300  # characters; an agent says at most this much before it uses a tool


def ask(*argv: str) -> str | None:
    """What a CLI says about itself, if it succeeds. It runs in the root folder, where no repo's settings apply."""
    try:
        ran = subprocess.run(argv, cwd="/", stdin=subprocess.DEVNULL, capture_output=True, timeout=20)
    except OSError, subprocess.TimeoutExpired:
        return None
    return None if ran.returncode else (ran.stdout or ran.stderr).decode(errors="replace").strip()


def settings(path: Path, parse: Callable[[str], object]) -> files.Json:
    """A CLI's own settings file. Going on without a broken one could bill the wrong account."""
    if not path.is_file():
        return {}
    text = files.decode(files.read_input(path), path)
    try:
        parsed = parse(text) if text.strip() else {}
    except ValueError as error:
        raise FusionError(f"cannot read {path}: {error}. Fix that file.") from error
    return parsed if isinstance(parsed, dict) else {}


def if_expiring(login: Path, expiry: Callable[[files.Json], float], margin: float = 300) -> Path | None:
    """The login's file, if its CLI will renew it now. Most do so five minutes before the time that `expiry` reads."""
    try:
        return login.resolve() if expiry(json.loads(login.read_bytes())) < time.time() + margin else None
    except OSError, ValueError, LookupError, TypeError:  # no such login, or one in a keychain
        return None


def commented_json(text: str) -> object:
    return json5.loads(text)


def not_a_command(prompt: str) -> str:
    """A CLI takes a prompt that starts with /cost or the like for a command of its own."""
    return f"Request:\n\n{prompt}" if prompt.lstrip().startswith("/") else prompt


def without_mentions(prompt: str) -> str:
    """Some CLIs paste in the file that an @word names, unredacted, and have no switch against that."""
    if "@" not in prompt:
        return not_a_command(prompt)
    wide = "\N{FULLWIDTH COMMERCIAL AT}"  # grok sees through a backslash or a space
    return (
        f"Here {wide} stands for the ASCII at sign. Use the ASCII one if you quote it.\n\n{prompt.replace('@', wide)}"
    )


def unless_narration(text: str, call: Call) -> str:
    """An agent that has tools says a line or two before it uses one. Only what goes on for longer is its answer."""
    return "" if (call.reads or call.web_search) and len(text) <= NARRATION else text
