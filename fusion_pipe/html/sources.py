"""Reading what the host and the tests wrote in a run, for a page that leaves the user's machine."""

import re
from pathlib import Path

from fusion_pipe.model import HOST
from fusion_pipe.run import Run
from fusion_pipe.run.report import View


def path_in(run: Run, name: str) -> Path | None:
    """A run that came with a repo could name, or link to, any file of the user's."""
    path = run.path / name
    return path if re.fullmatch(r"(checks/)?[^/]+", name) and path.resolve() == path and path.is_file() else None


def text_in(run: Run, name: str) -> str | None:
    path = path_in(run, name)
    return run.without_secrets(path.read_text("utf-8-sig", "replace")) if path else None


def without_names(view: View, text: str) -> str:
    """The host's words; in a blind page, with no name of a participant, its model or its family."""
    if not view.blind:
        return text
    names = {member.slug for member in view.status.roster.values()}
    for call in (call for round_ in view.status.rounds.values() for call in round_.calls if call.participant != HOST):
        known = (call.participant, call.stand_in, call.family, call.configured_model, call.observed_model)
        for name in filter(None, known):
            names |= {name, *re.findall(r"(?:^|(?<=[:/]))[^:/@#]+", name)}
    if not names:
        return text
    pattern = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return re.sub(rf"(?<![^\W_])(?:{pattern})(?![^\W_])", "[a participant]", text, flags=re.IGNORECASE)
