"""Passing an answer on as it is written, without its thoughts, and without letting a secret through in pieces."""

import re
from collections.abc import Callable

from fusion_pipe.answer.limits import Cutter
from fusion_pipe.endings import without_thoughts
from fusion_pipe.model import Reply
from fusion_pipe.util.redact import Secrets, without_known
from fusion_pipe.util.text import plain

REVISED = "\n\n[The above was not its final answer. This is:]\n\n"
_WORD = re.compile(r"[!-~\r\x1b]*")  # a credential, a tag or a terminal's escape is within one such word
_OPENING_TAG, _CLOSING_TAG = re.compile(r"\s*<think(ing)?>", re.I), re.compile(r"</think(ing)?>", re.I)


class AnswerStream:
    """A `model.Stream`. Each piece is looked at once, so its cost does not grow with what came before."""

    def __init__(self, listener: Callable[[str], object], cutter: Cutter | None = None) -> None:
        self._listener, self._cutter = listener, cutter or Cutter((), None)
        self.begin(Secrets())

    def begin(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._held: list[str] = []
        self._told: list[str] = []
        self._end_of_thoughts: str | None = None  # while it is thinking, the last few characters

    def feed(self, piece: str) -> None:
        self._held.append(piece)
        if self._end_of_thoughts is not None:
            recent = self._end_of_thoughts + piece
            self._end_of_thoughts = None if _CLOSING_TAG.search(recent) else recent[-12:]
        if self._end_of_thoughts is not None or _WORD.fullmatch(piece):
            return
        held = "".join(self._held)
        if not self._told:
            if _OPENING_TAG.match(held) and not _CLOSING_TAG.search(held):
                self._end_of_thoughts = held[-12:]
                return
            held = without_thoughts(held).lstrip("\n")
        cut = self._safe_cut(held)
        self._held = [held[cut:]]
        self._tell(without_known(plain(held[:cut]), self._secrets))

    def finish(self, reply: Reply) -> None:
        told = "".join(self._told)
        if reply.reason:
            reply.text = reply.text or told
        elif not told.strip():
            self._tell(reply.text.lstrip("\n"))
        elif reply.text.lstrip().startswith(told.lstrip()) or reply.text.strip() == told.strip():
            self._tell(reply.text.lstrip()[len(told.lstrip()) :])
        else:
            self._tell(REVISED + reply.text)
        if not reply.reason and (rest := self._cutter.feed("", is_last=True)):
            self._listener(rest)

    def _safe_cut(self, held: str) -> int:
        """Up to where nothing that follows could turn the text into a secret."""
        last_word = _WORD.match(held[::-1])
        cut = len(held) - (last_word.end() if last_word else 0)
        for secret in self._secrets.values:  # a passphrase may have spaces
            starts = range(max(0, cut - len(secret) + 1), cut) if not _WORD.fullmatch(secret) else ()
            cut = next((start for start in starts if secret.startswith(held[start : start + len(secret)])), cut)
        return cut

    def _tell(self, text: str) -> None:
        if text:
            self._told.append(text)
            if allowed := self._cutter.feed(text):
                self._listener(allowed)
