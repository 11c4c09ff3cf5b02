"""What several providers share."""

import subprocess
from collections.abc import Callable
from pathlib import Path

from fusion_pipe.base import files
from fusion_pipe.base.errors import FusionError
from fusion_pipe.calling import models
from fusion_pipe.calling.calls import Call, Output, Participant, Reply
from fusion_pipe.calling.failures import classify

_NARRATION = 300  # characters


def ask(*argv: str) -> str | None:
    """What a CLI says about itself, if it succeeds. It runs in the root folder, where no repo's settings apply."""
    try:
        ran = subprocess.run(argv, cwd="/", stdin=subprocess.DEVNULL, capture_output=True, timeout=20)
    except (OSError, subprocess.TimeoutExpired):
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
        raise FusionError(f"cannot read {path}: {error}. Mend that file.") from error
    return parsed if isinstance(parsed, dict) else {}


def commented_json(text: str) -> object:
    import json5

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


def check_model(reply: Reply, participant: Participant, asked: str | None = None) -> Reply:
    asked = asked or participant.model
    if asked and reply.model and not (reply.reason or participant.compound or models.same_model(asked, reply.model)):
        return reply.failed("model_fallback", f"{asked} -> {reply.model}")
    return reply


def unless_narration(text: str, call: Call) -> str:
    """An agent that has tools says a line or two before it uses one. Only what goes on for longer is its answer."""
    return "" if (call.reads or call.web_search) and len(text) <= _NARRATION else text


def read_worker(output: Output, participant: Participant) -> Reply | None:
    """Our own workers print pieces of text, and then the rest of the reply."""
    text = earlier = ""
    for event in output.events():
        if event["type"] == "tool":
            # A line before a tool is narration. Paragraphs may be the answer, with a last tool and a sign-off to come.
            earlier, text = earlier + f"{text}\n\n" * (len(text) > _NARRATION or "\n" in text.strip()), ""
        text += event.get("text", "")
        if event["type"] == "reply":
            reply = Reply(earlier + text if text.strip() else "", **event["reply"])
            return reply.failed(classify(reply.detail or ""), reply.detail) if reply.reason == "failed" else reply
    return None if output.exit is None else Reply(text, "failed")
