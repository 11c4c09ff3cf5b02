"""Passing an answer on as it is written, without letting a credential through in pieces."""

import re
from collections.abc import Callable

from fusion_pipe.redact import redact
from fusion_pipe.replies import after_thoughts
from fusion_pipe.text import plain

REVISED = "\n\n[The above was not its final answer. This is:]\n\n"
_LAST_WORD = re.compile(r"[!-~\r\x1b]*")  # matched backwards; a credential with a shape is one such word
_OPEN_KEY = re.compile(r"-----BEGIN(?: [A-Z0-9 ]*-{0,4}$| [A-Z0-9 ]*PRIVATE KEY(?![\s\S]*?-----END [A-Z0-9 ]*-----\s))")
_CONTEXT = 100  # characters: a value is known by the name before it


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

    def finish(self, answer: str) -> None:
        if told := "".join(self._told).lstrip():
            same = answer.lstrip().startswith(told) or answer.strip() == told.strip()
            answer = answer.lstrip()[len(told) :] if same else REVISED + answer
        self._tell(answer)

    def _safe_cut(self) -> int:
        """Up to where nothing that follows could turn what is held into a credential."""
        held, last_word = self._held, _LAST_WORD.match(self._held[::-1])
        cut = len(held) - (last_word.end() if last_word else 0)
        if key := _OPEN_KEY.search(held):
            cut = min(cut, key.start())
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
