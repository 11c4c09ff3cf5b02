import os
import select
import stat
import sys
from argparse import Namespace
from dataclasses import asdict
from functools import partial
from pathlib import Path

import anyio

from fusion_pipe.answer import cache, fusing, stored
from fusion_pipe.answer.panel import Panel, choose
from fusion_pipe.answer.question import Question
from fusion_pipe.answer.results import Answer, Fusion
from fusion_pipe.base import files
from fusion_pipe.base.errors import DONE, FAILED, WRITE_LEAK, FusionError
from fusion_pipe.base.files import Json
from fusion_pipe.base.redact import redact
from fusion_pipe.base.text import counted, fenced, note, plain, say
from fusion_pipe.commands import named_file, repo_of
from fusion_pipe.commands._playing import capped, caps_of, play
from fusion_pipe.frozen.drift import refresh_drift
from fusion_pipe.play import admission, briefing, rounds
from fusion_pipe.play.brief import Request
from fusion_pipe.reports import report
from fusion_pipe.settings import config
from fusion_pipe.settings.config import Config
from fusion_pipe.store import budget, coverage, runs
from fusion_pipe.store.runs import Run

_RESUMED_FOR = 1  # days; after that, a repeated question is asked afresh
_STDIN_PATIENCE = 3  # seconds; a host may leave stdin open and never write to it


def main(args: Namespace) -> int:
    root = repo_of(args)
    repo = root if not args.no_repo and ((root / ".git").exists() or args.dir != ".") else None
    settings = config.load(root, args.timeout)
    settings.budget |= caps_of(args)
    options = {name: getattr(args, name) for name in ("template", "quorum", "grace", "web_search")}
    panel = choose(settings, args.member, args.panel, judge=args.by, **options)
    question = _question(args, root, settings)
    entry = cache.entry(question, panel, repo) if args.cache and not args.dry_run else None
    if entry and (known := cache.load(entry)):
        return _show(known, None, False, args)
    fusing.admit(question, panel, settings)
    first, request = fusing.asking(question, panel, bool(repo)), Request(question.text, verbatim=True)
    if args.dry_run:
        with briefing.scratch_run(request, repo or _no_repo(), settings) as run:
            note(f"After these, {panel.judge.name} would judge, by the template {panel.template.name}.")
            return play(run, first, settings, args)
    if runs.exists(args.run) and runs.at(args.run).load()["roster"].keys() - {m.name for m in panel.members}:
        raise FusionError(f"{args.run} has another roster. Give --run a new folder.")
    admission.warn(first.seats, first)
    names = [member.name for member in panel.members]
    earlier = None if args.run else briefing.unfinished(repo or _no_repo(), request, names, _lacks_answers, args.detach)
    run = briefing.start(request, str(earlier.path) if earlier else args.run, repo or _no_repo(), settings)
    streamed: list[str] = []
    with rounds.runner(run) as token:
        desk = stored.Desk(run, capped(run, settings, args), token, first)
        if args.detach:
            rounds.detach(run, partial(report.show, run, args.json))
        fusion = anyio.run(_fuse, question, panel, desk, None if args.json else streamed)
    if entry and not run.load()["write_leak"] and not refresh_drift(run):  # --run may name one from an older tree
        cache.store(entry, fusion)
    return _show(fusion, run, bool(streamed), args)


async def _fuse(question: Question, panel: Panel, desk: stored.Desk, streamed: list[str] | None) -> Fusion:
    def write(piece: str) -> None:
        assert streamed is not None
        streamed.append(piece)
        try:
            print(piece, end="", flush=True)
        except OSError:  # as after `| head`. The answer is paid for, so it still goes to the run.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

    async with desk.pool:
        fusion = await fusing.fuse(question, panel, desk, None if streamed is None else write)
    if streamed and not streamed[-1].endswith("\n"):
        write("\n")
    return fusion


def _question(args: Namespace, root: Path, settings: Config) -> Question:
    """The argument, then stdin, then each file."""
    if args.question is not None and args.prompt:
        raise FusionError("give the question as an argument or as a file, not both.")
    source = "-" if args.question == "-" else args.prompt
    asked = files.decode(files.read_input(source), source) if source else args.question or ""
    piped = files.decode(files.read_input("-"), "stdin") if source != "-" and _has_stdin(bool(asked)) else ""
    if not (asked.strip() or piped.strip()):
        raise FusionError("no question was given. Pass it as an argument, on stdin, or with --prompt FILE.")
    parts = [asked, fenced(piped) if asked and piped.strip() else piped]
    parts += [
        f"File: {name}\n\n{fenced(text)}" for name, text in (named_file(n, Path(args.dir), root) for n in args.file)
    ]
    text, found = redact(whole := "\n\n".join(part for part in parts if part.strip()))
    if found and settings.secrets == "redact":
        note(f"Redacted {counted(found, 'credential')} from the question.")
    return Question(text if settings.secrets == "redact" else whole)


def _has_stdin(optional: bool) -> bool:
    if not sys.stdin or stat.S_ISCHR(mode := os.fstat(sys.stdin.fileno()).st_mode):
        return False
    # A shell's pipe is waited for, however slow its writer. A socket is what a host leaves open.
    if stat.S_ISSOCK(mode) and optional:
        return bool(select.select([sys.stdin], [], [], 0.2)[0])
    if not select.select([sys.stdin], [], [], _STDIN_PATIENCE)[0]:
        note("Waiting for stdin to end. If nothing is piped in, add: < /dev/null")
    return True


def _no_repo() -> Path:
    """Outside a repo, participants see this empty folder, and runs are kept in it."""
    files.write(runs.no_repo() / ".gitignore", "*\n")
    return runs.no_repo()


def _lacks_answers(run: Run, status: Json) -> bool:
    latest = coverage.latest_rounds(status)
    if [*latest] != ["answer"] or run.age > _RESUMED_FOR:
        return False
    judged = any(coverage.answers_of(round_) for round_ in status["rounds"].values() if round_["role"] == "judge")
    failed = any(
        call["status"] != "ok" and call["reason"] != "late"
        for call in coverage.calls_of(status["rounds"][latest["answer"]])
    )
    # The same words about code that has changed are a new question.
    return (failed or (not judged and len(status["roster"]) > 1)) and not refresh_drift(run)


def _show(fusion: Fusion, run: Run | None, streamed: bool, args: Namespace) -> int:
    status = run.load() if run else {}
    if args.json:
        say(True, {"run": run and str(run.path), **asdict(fusion), "write_leak": status.get("write_leak", False)})
    elif not fusion.fused:
        shown = [_section(member) for member in fusion.members if member.status == "ok"]
        print(plain("\n\n".join([*["[The text above was cut off.]"] * streamed, fusion.notes[0], *shown])))
    elif not streamed:
        print((fusion.answer or "").removesuffix("\n"))
    if args.verbose:
        sections = [*map(_section, fusion.members), _heading(fusion.judge, "judge ") if fusion.judge else ""]
        note("\n" + "\n\n".join(sections) + "\n")
    for line in fusion.notes[not fusion.fused and not args.json :]:
        note(line)
    if run and fusion.judge and fusion.judge.reason:
        note("Repeat the command, or add --by for another judge. These answers will not be bought again.")
    spent = fusion.totals
    cost = f"{counted(spent.calls, 'call')}, {spent.seconds:.0f} s, {budget.cost_text(spent.cost, spent.cost_unknown)}"
    note(f"spent: {cost}. Kept in {run.path}" if run else "From the cache: nobody was called.")
    if status.get("write_leak"):
        note(report.standing_lines(status)[-1])
    return WRITE_LEAK if status.get("write_leak") else DONE if fusion.complete else FAILED


def _section(answer: Answer) -> str:
    return f"{_heading(answer)}\n\n{answer.text.strip()}".strip()


def _heading(answer: Answer, kind: str = "") -> str:
    seconds = "time unknown" if answer.seconds is None else f"{answer.seconds:.1f} s"
    tokens = (
        f"{answer.tokens['input']:,} tokens in, {answer.tokens['output']:,} out" if answer.tokens else "tokens unknown"
    )
    facts = [answer.reason, answer.model, seconds, tokens, budget.cost_text(answer.cost, 0)]
    return f"## {kind}{answer.stand_in or answer.participant} ({', '.join(filter(None, facts))})"
