"""Passing an answer on as it is written, without letting a credential through in pieces."""

import json
import re
from collections.abc import Callable
from contextlib import suppress

from fusion_pipe.base.redact import redact
from fusion_pipe.base.text import one_line, plain
from fusion_pipe.calling.calls import Call, Output
from fusion_pipe.calling.replies import after_thoughts
from fusion_pipe.providers import provider

REVISED = "\n\n[The above was not its final answer. This is:]\n\n"
_LAST_WORD = re.compile(r"[!-~\r\x1b]*")  # matched backwards; a credential with a shape is one such word
_OPEN_URL = re.compile(r"://[^ \t\n]{0,402}\Z")  # its password may be in any script
_OPEN_KEY = re.compile(r"-----BEGIN(?: [A-Z0-9 ]*-{0,4}$| [A-Z0-9 ]*PRIVATE KEY(?![\s\S]*?-----END [A-Z0-9 ]*-----\s))")
# The CLIs' events differ, but their tools' arguments have much the same names.
_STEP = re.compile(rb'"(?:file_path|filePath|target_file|pattern|command|query)": ?("(?:[^"\\]|\\.)*+")')
_CONTEXT = 100  # characters: a value is known by the name before it


class Follower:
    """Tells a call's listeners what is new in its program's output."""

    def __init__(self, call: Call) -> None:
        self._call, self._provider, self._told, self._scanned = call, provider(call.participant.kind), "", 0

    def __call__(self, output: Output) -> None:
        call, end = self._call, output.stdout.rfind(b"\n") + 1
        if call.on_text and (text := self._provider.so_far(output, call)).startswith(self._told):
            call.on_text(text[len(self._told) :])
            self._told = text
        if call.on_step and self._provider.cli and (found := _STEP.findall(output.stdout, self._scanned, end)):
            with suppress(ValueError):
                step = re.sub(
                    r"(?s)^\S*sh -l?c (['\"]?)(.*)\1$", r"\2", json.loads(found[-1]).replace(f"{call.repo}/", "")
                )
                call.on_step(one_line(redact(step)[0], 120))
        self._scanned = end


class Stream:
    def __init__(self, listener: Callable[[str], object], secrets: list[str]) -> None:
        self._listener, self._secrets = listener, secrets
        self._before, self._held, self._told = "", "", list[str]()

    def feed(self, piece: str) -> None:
        self._held += piece
        if not self._before.strip() and self._held[:100].lstrip().startswith("<think>"):
            if "</think>" not in self._held[-len(piece) - 8 :]:
                return
            self._held = after_thoughts(self._held)
        if _LAST_WORD.fullmatch(piece) or not (cut := self._safe_cut()):
            return
        ready, self._held = plain(self._held[:cut]), self._held[cut:]
        known, longer = (redact(self._before + more, self._secrets)[0] for more in ("", ready))
        self._tell(longer[len(known) :] if longer.startswith(known) else redact(ready, self._secrets)[0])
        self._before = (self._before + ready)[-_CONTEXT:]

    @property
    def told(self) -> str:
        return "".join(self._told)

    def finish(self, answer: str) -> None:
        if told := self.told.lstrip():
            same = answer.lstrip().startswith(told) or answer.strip() == told.strip()
            answer = answer.lstrip()[len(told) :] if same else REVISED + answer
        self._tell(answer)

    def _safe_cut(self) -> int:
        """Up to where nothing that follows could turn what is held into a credential."""
        held, last_word = self._held, _LAST_WORD.match(self._held[::-1])
        cut = len(held) - (last_word.end() if last_word else 0)
        for unfinished in filter(None, (_OPEN_KEY.search(held), _OPEN_URL.search(held))):
            cut = min(cut, unfinished.start())
        for secret in self._secrets:  # a passphrase may have spaces
            for start in range(max(0, cut - len(secret) + 1), cut):
                if held[start] == secret[0] and secret.startswith(held[start : start + len(secret)]):
                    cut = start
                    break
        return cut

    def _tell(self, text: str) -> None:
        if text := text if self._told else text.lstrip("\n"):
            self._told.append(text)
            self._listener(text)
