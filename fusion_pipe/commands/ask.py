import os
import select
import stat
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path

from fusion_pipe import brief, config, workspace
from fusion_pipe.answer import cache, follow_up, fusing
from fusion_pipe.answer.panel import Choices, Panel, choose
from fusion_pipe.answer.question import Question
from fusion_pipe.answer.results import Answer, Fusion
from fusion_pipe.brief import Request
from fusion_pipe.commands import _calling, named_file, repo_of
from fusion_pipe.config import Config
from fusion_pipe.errors import DONE, FAILED, WRITE_LEAK, FusionError
from fusion_pipe.model import Round
from fusion_pipe.run import Run, budget, is_run, no_repo, report, run_at, runner
from fusion_pipe.util import files
from fusion_pipe.util.text import counted, fenced, note, plain, say

_STDIN_PATIENCE = 3  # seconds; a host may leave stdin open and never write to it


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("question", nargs="?", metavar="QUESTION", help="whatever is piped in is added to it")
    add("--prompt", metavar="FILE", help="read the question from a file")
    add("--file", metavar="PATH", action="append", default=[], help="include this file whole; repeatable")
    add("--after", metavar="RUN", help="follow up on that run's questions and answers, with its panel")
    add("--quorum", metavar="N", type=int, help="once N have answered, wait only --grace for the rest")
    add("--grace", metavar="SECONDS", type=float, help="default: 5")
    add("--cache", action="store_true", help="reuse the answer to the same question, panel and tree")
    add("--no-repo", action="store_true", help="show participants an empty folder, not this repo")
    add("-v", "--verbose", action="store_true", help="also show each answer, its time, tokens and cost")
    _calling.add_panel(parser)
    _calling.add_round(parser)


@_calling.detachable
def main(args: Namespace) -> int:
    root, earlier = repo_of(args), run_at(args.after) if args.after is not None else None
    repo = _repo_to_read(args, root, earlier)
    settings = config.load(root, args.timeout)
    settings.budget = config.overlaid(settings.budget, _calling.caps_of(args))
    panel, question = _panel(args, settings, earlier), _question(args, root)
    if earlier:
        question = follow_up.question_after(earlier, question)
    entry = cache.entry(question, panel, repo) if args.cache and not args.dry_run else None
    if entry and (known := cache.load(entry)):
        return _show(known, None, False, args)
    fusing.admit(question, panel, settings)
    first, request = fusing.asking(question, panel, reads=bool(repo)), Request(question.text, verbatim=True)
    if args.dry_run:
        with brief.scratch_run(request, repo or _empty_repo(), settings) as scratch:
            note(f"After these, {panel.judge.name} would judge, by the template {panel.template.name}.")
            return _calling.play(scratch, first, settings, args)
    run = _start(request, repo or _empty_repo(), first, settings, args)
    fusion, has_streamed = _fuse(run, question, panel, first, settings, args)
    # A run that --run names may have frozen an older tree.
    if entry and not run.load().write_leak and not workspace.refresh_drift(run):
        cache.store(entry, fusion)
    return _show(fusion, run, has_streamed, args)


def _repo_to_read(args: Namespace, root: Path, earlier: Run | None) -> Path | None:
    """A follow-up to a question that was asked with no repo gets none either, unless --dir names one."""
    if args.no_repo:
        return None
    if args.dir != ".":
        return root
    return root if (root / ".git").exists() and not (earlier and earlier.repo == no_repo()) else None


def _panel(args: Namespace, settings: Config, earlier: Run | None) -> Panel:
    choices = Choices(args.by, args.template, args.quorum, args.grace, args.web_search)
    if earlier and not (args.member or args.panel):
        return follow_up.panel_after(earlier, settings, choices)
    return choose(settings, args.member, args.panel, choices)


def _require_same_question(run: Run, request: Request, first: Round) -> None:
    status = run.load()
    is_answered = any(round_.answers() for round_ in status.rounds.values())
    if is_answered and status.brief.key != request.key and run.brief(status) != request.task:
        raise FusionError(
            f"{run.path} holds the answers to another question. To follow up on them, use --after in place of --run. "
            "To ask afresh, give --run a new folder."
        )
    if status.roster.keys() - {seat.participant.name for seat in first.seats}:
        raise FusionError(f"{run.path} has another roster. Give --run a new folder.")


def _start(request: Request, repo: Path, first: Round, settings: Config, args: Namespace) -> Run:
    if is_run(args.run):
        _require_same_question(run_at(args.run), request, first)
    unfinished = None if args.run else brief.unfinished(request, repo, first, args.detach, is_ask=True)
    return brief.start(request, str(unfinished.path) if unfinished else args.run, repo, settings)


def _fuse(
    run: Run, question: Question, panel: Panel, first: Round, settings: Config, args: Namespace
) -> tuple[Fusion, bool]:
    """The fusion, and whether any of its answer has been printed."""
    last_piece = ""

    def write(piece: str) -> None:
        nonlocal last_piece
        last_piece, store.is_quiet = piece, True
        store.table.close()
        try:
            print(piece, end="", flush=True)
        except OSError:  # as after `| head`. The answer is paid for, so it still goes to the run.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

    _calling.apply_caps(run, settings, args)
    listener = None if args.json else write
    with runner.holding(run, settings) as store:
        runner.begin(store, first)
        fusion = runner.supervise(
            store, lambda: fusing.fuse(question, panel, store, first.reads, listener), shows_table=True
        )
    if last_piece and not last_piece.endswith("\n"):
        write("\n")
    return fusion, bool(last_piece)


def _question(args: Namespace, root: Path) -> Question:
    """The argument, then stdin, then each file."""
    if args.question is not None and args.prompt:
        raise FusionError("give the question as an argument or as a file, not both.")
    source = "-" if args.question == "-" else args.prompt
    asked = files.decode(files.read_input(source), source) if source else args.question or ""
    piped = files.decode(files.read_input("-"), "stdin") if source != "-" and _has_stdin(bool(asked)) else ""
    parts = [part for part in (asked, piped) if part.strip()]
    if not parts:
        raise FusionError("no question was given. Pass it as an argument, on stdin, or with --prompt FILE.")
    attached = (named_file(name, Path(args.dir), root) for name in args.file)
    return Question(
        "\n\n".join([parts[0], *map(fenced, parts[1:]), *(f"File: {n}\n\n{fenced(t)}" for n, t in attached)])
    )


def _has_stdin(is_optional: bool) -> bool:
    if not sys.stdin or stat.S_ISCHR(mode := os.fstat(sys.stdin.fileno()).st_mode):
        return False
    # A shell's pipe is waited for, however slow its writer. A socket is what a host leaves open.
    if stat.S_ISSOCK(mode) and is_optional:
        return bool(select.select([sys.stdin], [], [], 0.2)[0])
    if not select.select([sys.stdin], [], [], _STDIN_PATIENCE)[0]:
        note("Waiting for stdin to end. If nothing is piped in, add: < /dev/null")
    return True


def _empty_repo() -> Path:
    """Outside a repo, participants see this empty folder, and runs are kept in it."""
    files.write(no_repo() / ".gitignore", "*\n")
    return no_repo()


def _show(fusion: Fusion, run: Run | None, has_streamed: bool, args: Namespace) -> int:
    has_leaked, notes = bool(run and run.load().write_leak), fusion.notes
    if args.json:
        say(True, {"run": run and str(run.path), **asdict(fusion), "write_leak": has_leaked})
    elif not fusion.fused:
        why_not_fused, *notes = notes
        _print_unfused(fusion, why_not_fused, has_streamed)
    elif not has_streamed:
        print((fusion.answer or "").removesuffix("\n"))
    if args.verbose:
        note(
            "\n"
            + "\n\n".join([*map(_section, fusion.members), _heading(fusion.judge, "judge ") if fusion.judge else ""])
        )
    for line in (*notes, *_closing_lines(fusion, run)):
        note(line)
    if has_leaked:
        return WRITE_LEAK
    return DONE if fusion.complete else FAILED


def _print_unfused(fusion: Fusion, why: str, has_streamed: bool) -> None:
    parts = ["[The text above was cut off.]", why] if has_streamed else [why]
    print(plain("\n\n".join(parts + [_section(member) for member in fusion.members if member.status == "ok"])))


def _closing_lines(fusion: Fusion, run: Run | None) -> list[str]:
    if not run:
        return ["From the cache: nobody was called."]
    spent, status, lines = fusion.totals, run.load(), []
    if fusion.judge and fusion.judge.reason:
        lines.append("Repeat the command, or add --by for another judge. These answers will not be bought again.")
    cost = budget.cost_text(spent.cost, spent.cost_unknown)
    lines.append(f"spent: {counted(spent.calls, 'call')}, {spent.seconds:.0f} s, {cost}. Kept in {run.path}")
    return lines + report.View(run, status).standing()[-1:] if status.write_leak else lines


def _section(answer: Answer) -> str:
    return f"{_heading(answer)}\n\n{answer.text.strip()}".strip()


def _heading(answer: Answer, kind: str = "") -> str:
    seconds = "time unknown" if answer.seconds is None else f"{answer.seconds:.1f} s"
    tokens = "{input:,} tokens in, {output:,} out".format_map(answer.tokens) if answer.tokens else "tokens unknown"
    facts = [answer.reason, answer.model, seconds, tokens, budget.cost_text(answer.cost, 0)]
    return f"## {kind}{answer.stand_in or answer.participant} ({', '.join(filter(None, facts))})"
