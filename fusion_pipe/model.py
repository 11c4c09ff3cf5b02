"""The core's types, and the table of roles.

A round is one job for several seats. A seat is a participant with a prompt. A call is one attempt to fill a seat, and
a reply is how that call ended.
"""

import os
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, Protocol, Self

from msgspec import Struct, field

from fusion_pipe import endings
from fusion_pipe.endings import Ending
from fusion_pipe.util.files import Json
from fusion_pipe.util.redact import Secrets

NOWHERE = Path(os.devnull)
HOST = "self"  # the participant under whose name the host files an experiment of its own


class Role(Struct, frozen=True):
    """Its prompt is skills/fusion/prompts/NAME.md."""

    name: str
    ending: Ending | None = None  # with none, any text is an answer
    for_fan: bool = False  # `fan --role` can ask for it
    counts_for_coverage: bool = True  # the whole roster is asked
    shows_answer: bool = False  # a command prints each answer's verdict and file
    writes: bool = False  # in a throwaway copy of its own
    mode: str = "plan"  # a key of run.report.MODES
    filed_under: str | None = None  # the role whose folder it shares, and whose place in a participant's `roles`

    @property
    def folder(self) -> str:
        return self.filed_under or self.name


_ROLES = (
    Role("draft", for_fan=True),
    Role("locate", for_fan=True),
    Role("answer", for_fan=True),
    Role("advisor", for_fan=True, shows_answer=True),
    # A check's verdict is not printed: it would tell a host that reads blind who wrote which draft.
    Role("cross", endings.CHECK),
    Role("vote", endings.VOTE, shows_answer=True),
    Role("spike", endings.EXPERIMENT, counts_for_coverage=False, shows_answer=True, writes=True),
    Role("selftest", endings.EXPERIMENT),
    Role("judge", counts_for_coverage=False, shows_answer=True),
    Role("rank", endings.WINNER, counts_for_coverage=False, shows_answer=True, filed_under="judge"),
    Role("grade", endings.GRADE, counts_for_coverage=False),
    # The review mode gives these two their ending, a block of findings.
    Role("review", for_fan=True, mode="review"),
    Role("adversarial", for_fan=True, mode="review"),
    Role("challenge", endings.CHECK, counts_for_coverage=False, shows_answer=True, mode="review", filed_under="cross"),
    Role("rebuttal", endings.REBUTTAL, counts_for_coverage=False, shows_answer=True, mode="review"),
    Role("proof", counts_for_coverage=False, mode="review"),
    Role("check", counts_for_coverage=False),  # it runs commands, and calls nobody
)
ROLES = {role.name: role for role in _ROLES}


def role_named(name: str) -> Role:
    """`fan --prompt` may make up a role of its own."""
    return ROLES.get(name) or Role(name, for_fan=True)


class Options(Struct, kw_only=True):
    """What a panel can set for a member, and a run then keeps."""

    effort: str | None = None
    timeout: float | None = None
    max_tokens: int | None = None
    context: int | None = None
    backup: str | None = None


class Budget(Struct, omit_defaults=True):
    calls: int | None = None
    seconds: float | None = None
    dollars: float | None = None


class Participant(Struct, frozen=True):
    name: str
    kind: str  # a key of providers.PROVIDERS
    family: str
    model: str | None = None
    effort: str | None = None
    quota: str = ""  # participants with the same one run out together
    backup: Participant | None = None
    # The rest is as in docs/configuration.md.
    command: tuple[str, ...] = ()
    url: str | None = None
    key_env: str | None = None
    timeout: float | None = None
    context: int | None = None
    max_tokens: int | None = None
    max_tokens_field: str = "max_tokens"
    roles: tuple[str, ...] = ()
    compound: bool = False
    scripted: bool = False


class Seat(Struct, frozen=True):
    participant: Participant
    prompt: str
    subject: str | None = None  # a draft's author, a finding, a part of a packet, or a pair to compare


class Tokens(Struct, frozen=True):
    input: int
    output: int


class ToolCall(Struct, frozen=True):
    name: str
    arguments: str  # JSON


class Outcome(Struct, kw_only=True):
    """How a call ended. What is not known is None, never 0."""

    reason: str | None = None  # a key of providers.failures.REMEDIES; None if it answered
    detail: str | None = None
    verdict: str | None = None  # how the answer ends, in a role that has an ending
    stand_in: str | None = None  # the backup that was called in place of the seat's participant
    called: bool = True  # False if nothing was spent
    exit: int | None = None
    observed_model: str | None = None
    tokens: Tokens | None = None
    cost: float | None = None  # dollars
    seconds: float | None = None
    ending_at: int = 0  # where in the answer its ending starts, if that had to be asked for


class Reply(Outcome, kw_only=True):
    """An outcome with its text. A run stores the text in a file, and the outcome in its status."""

    text: str = ""
    tool_call: ToolCall | None = None
    retry_after: float | None = None  # seconds; set for a passing failure that the program did not retry itself
    hit_token_limit: bool = False  # the model stopped because it had written `max_tokens`
    redacted: bool = False  # a credential was taken out of the prompt or of this
    stdout: str = ""
    stderr: str = ""

    def failed(self, reason: str, detail: str | None = None) -> Self:
        self.reason, self.detail = reason, detail
        return self

    @property
    def status(self) -> str:
        statuses = {None: "ok", "timeout": "timeout", "cancelled": "cancelled", "late": "cancelled"}
        return statuses.get(self.reason, "error")


class Stream(Protocol):
    """Passes an answer on as it is written."""

    def begin(self, secrets: Secrets) -> None: ...

    def feed(self, piece: str) -> None: ...

    def finish(self, reply: Reply) -> None: ...


class SealedFile(Struct, frozen=True):
    file: str  # in the run
    sha256: str


class RoundFacts(Struct, kw_only=True, omit_defaults=True):
    """What a run keeps about a round, besides its calls."""

    panel: str | None = None
    of: str | None = None  # the round whose answers are checked, or the brief whose work is reviewed
    seed: int | None = None
    plan: str | None = None  # its hash
    plan_file: str | None = None
    plan_copy: SealedFile | None = None
    evidence: list[str] | None = None  # the files that voters were shown
    hypothesis: str | None = None
    template: str | None = None
    pairs: dict[str, list[str]] = field(default_factory=dict)  # by subject, the two authors that are compared


class Round(Struct, frozen=True):
    role: Role
    key: str  # the same key is the same round, whose answers are not bought again
    seats: list[Seat]
    facts: RoundFacts = field(default_factory=RoundFacts)
    web_search: bool = False
    spared: frozenset[str] = frozenset()  # examples in the answers that the prompts quote, which are not redacted
    # The rest is for the answer mode.
    quorum: int | None = None  # once this many have answered, the others get `grace` seconds
    grace: float = 0
    reads: bool = True  # False if there is no repo, so that an agent gets no tools for files
    chat: Json | None = None  # the prompt as OpenAI's `messages` and `tools`, for a provider that takes those
    stream: Stream | None = None
    validate: Callable[[Reply, Participant], None] | None = None  # may fail a reply
    on_reply: Callable[[Seat, Reply], object] | None = None


class Workspace(Struct, frozen=True):
    """Where a call works, and what it must keep away from."""

    copy: Path = NOWHERE  # for a spike, its parent folder is throwaway too
    dependencies: tuple[Path, ...] = ()  # installed in the user's repo, and free to read
    hidden: tuple[Path, ...] = ()  # other participants' answers and the repo's credential files
    protected: tuple[Path, ...] = ()  # the user's repo and the pipe's own folders
    masked: frozenset[str] | None = None  # digests of what was masked; None if the run has no mark anywhere


class Pool(AsyncExitStack):
    """What calls share, such as connections and loaded models. It is closed when they are all done."""

    def __init__(self) -> None:
        super().__init__()
        self.shared: dict[object, Any] = {}


class Call(Struct, frozen=True):
    participant: Participant
    prompt: str
    role: Role
    timeout: float
    block_secrets: bool = False
    web_search: bool = False
    reads: bool = True
    spared: frozenset[str] = frozenset()
    chat: Json | None = None
    stream: Stream | None = None
    on_step: Callable[[str], object] | None = None  # gets the path or command of each tool that an agent uses
    workspace: Workspace = Workspace()
    saw: list[str] | None = None  # for a participant that cannot read the repo, the files in its prompt
    work: Path = NOWHERE  # for the call's own files; an answer that an interrupted call left here is reused
    pool: Pool = field(default_factory=Pool)
