"""The operator's panels: all that a request can choose from."""

import re
from dataclasses import replace

from fusion_pipe.answer import fusing, panel
from fusion_pipe.answer.panel import Choices, Panel
from fusion_pipe.answer.question import Question
from fusion_pipe.config import Config, roster
from fusion_pipe.errors import FusionError
from fusion_pipe.model import Participant
from fusion_pipe.server import remedies
from fusion_pipe.server.errors import ApiError
from fusion_pipe.server.requests import FuseRequest
from fusion_pipe.util.files import Json
from fusion_pipe.util.text import listed, one_line

_URL, _FOLDERS = re.compile(r"\w+://\S*[^\s.,;)]"), re.compile(r"(?<!\S)[~.]*/\S*/")


class Catalog:
    def __init__(self, config: Config) -> None:
        self._config = config
        self.panels = {
            name: panel.seated(config, name, roster.seated(own.members, config), Choices())
            for name, own in config.panels.items()
        }
        self.templates = {own.template.name: own.template for own in self.panels.values()}
        self.templates |= {name: panel.template(name) for name in panel.templates()}
        everyone = (member for own in self.panels.values() for member in (own.judge, *own.members))
        self._participants = {member.name: member for member in everyone}

    def panel(self, name: str) -> Panel:
        if not (found := self.panels.get(name.removeprefix("fusion/"))):
            known = listed((f"fusion/{name}" for name in self.panels), 20)
            raise ApiError(404, "model_not_found", f"There is no panel '{one_line(name)}'. Known: {known}.")
        return found

    def described(self, name: str) -> Json:
        """With no command, URL or path."""
        own = self.panel(name)
        members = [{"name": member.name, "family": member.family} for member in own.members]
        problem = self._problem(own)
        facts = {"judge": own.judge.name, "template": own.template.name, "quorum": own.quorum}
        facts |= {"usable": not problem, "problem": problem}
        return {"name": own.name, "model": f"fusion/{own.name}", "members": members, **facts}

    def _problem(self, own: Panel) -> str | None:
        """Why the panel cannot be asked, and the remedy."""
        try:
            fusing.admit(Question("?"), own, self._config)
        except FusionError as error:
            return _FOLDERS.sub("", _URL.sub("its address", remedies.of_refusal(error)))
        return None

    def _checked(self, request: FuseRequest, base: Panel | None) -> dict[str, Participant]:
        """The participants that the request may name. The named panel's own come first."""
        allowed = self._participants | {member.name: member for member in ((base.judge, *base.members) if base else ())}
        for name in {*request.members, request.judge} - {*allowed, None}:
            raise ApiError(400, "unknown_participant", f"No panel here has '{one_line(name or '')}'. See /panels.")
        if request.template not in (None, *self.templates):
            raise ApiError(400, "unknown_template", f"The template must be one of {listed(self.templates, 20)}.")
        return allowed

    def picked(self, request: FuseRequest) -> Panel:
        base = self.panel(request.panel) if request.panel else None
        allowed = self._checked(request, base)
        if members := roster.sampled([allowed[name] for name in request.members], 0):
            judge, template = (base.judge, base.template) if base else (members[0], self.templates["default"])
            base = Panel(None, members, judge, template, any_judge=not base or base.any_judge)
        if not base:
            raise ApiError(400, "invalid_request", "Give `panel` or `members`.")
        return replace(
            base,
            judge=allowed.get(request.judge or "", base.judge),
            template=self.templates.get(request.template or "", base.template),
            any_judge=base.any_judge and not request.judge,
            web_search=request.web_search,
            **request.model_dump(include={"quorum", "grace"}, exclude_none=True),
        )
