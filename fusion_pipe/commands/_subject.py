"""What `brief` and `review` share: the flags that say what is to be looked at, and starting a run from them."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

from msgspec import Struct

from fusion_pipe import brief, workspace
from fusion_pipe.brief import Packet, Request
from fusion_pipe.commands import folder_of, named_file, text_of
from fusion_pipe.config import Config
from fusion_pipe.errors import FusionError
from fusion_pipe.review import earlier, packet, presets, pulls, records, subject, suites
from fusion_pipe.review.earlier import Earlier
from fusion_pipe.review.records import Review
from fusion_pipe.review.subject import Subject
from fusion_pipe.run import Run, run_at
from fusion_pipe.sandbox import tests as sandbox
from fusion_pipe.util.text import counted, listed, note
from fusion_pipe.workspace import copies

_REVIEW_FLAGS = ("preset", "pack", "author", "after", "staged", "pr", "plan", "exclude")


class Inputs(Struct):
    """All that is needed to start the run."""

    repo: Path
    request: Request
    packet: Callable[[Run, Path], Packet] | None


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("task", nargs="?", metavar="TASK", help="what is wanted, in the user's words")
    add("--prompt", metavar="FILE", help="read the task from a file, or - for stdin")
    add("--file", metavar="PATH", action="append", default=[], help="include this file whole; repeatable")
    add("--focus", metavar="TEXT", help="what to look at most closely")
    add("--diff", metavar="BASE", nargs="?", const="", help="review the uncommitted work, all since BASE, or A..B")
    add("--staged", action="store_true", help="review what would be committed")
    add("--pr", metavar="N", help="review the pull request with this number or URL")
    add("--exclude", metavar="GLOB", action="append", default=[], help="show no change to these files; repeatable")
    add("--plan", metavar="RUN", help="hold the work to the plan that this run recorded")
    add("--after", metavar="RUN", help="tell reviewers what that review found, and what has changed since")
    add("--author", metavar="PARTICIPANT", help="who wrote the work, or `human`; that model does not review it")
    add("--preset", metavar="NAME", help="how hard to review: fast, budget, balanced, high, adaptive")
    add("--pack", metavar="NAME", action="append", default=[], help="expertise, such as security; repeatable")


def _asks_for_review(args: Namespace) -> bool:
    return args.diff is not None or any(getattr(args, flag) for flag in _REVIEW_FLAGS)


def names_work(args: Namespace) -> bool:
    return _asks_for_review(args) or any((args.task, args.prompt, args.file, args.focus))


def briefed_for_review(folder: str) -> Run:
    run = run_at(folder)
    run.require_own()
    if not run.load().review:
        raise FusionError(f"{run.path} has no work to review. Give --run a new folder, or leave it out.")
    brief.require_unchanged(run)
    return run


def read_inputs(args: Namespace, repo: Path, settings: Config, is_review: bool = False) -> Inputs:
    _refuse_empty_flags(args)
    earlier_review = earlier.load(args.after, settings) if args.after else None
    inherited = earlier_review.records.review if earlier_review else Review(preset="adaptive")
    named = dict(named_file(name, Path(args.dir), repo) for name in args.file)
    named |= dict(named_file(name, repo, repo) for name in inherited.artifacts if (repo / name).exists())
    asked = None
    if is_review or _asks_for_review(args):
        asked = _how(args, settings, earlier_review, inherited)
        needs_diff = not named and (is_review or bool(args.plan or args.exclude))
        _locate_work(asked, args, repo, inherited, needs_diff)
    task = _task(args, inherited, is_implied=bool(asked or named))
    request = Request(task, folder_of(args, repo), args.focus, named, subject=asked)
    return Inputs(repo, request, partial(packet.build, request, earlier_review, settings) if asked or named else None)


def _refuse_empty_flags(args: Namespace) -> None:
    """A variable that a script forgot to set must not make this a review of something else."""
    for flag in ("after", "plan", "pr"):
        if getattr(args, flag) == "":
            raise FusionError(f"--{flag} is empty. Give it a value, or leave it out.")


def _task(args: Namespace, inherited: Review, is_implied: bool) -> str:
    if is_implied and args.task is None and not args.prompt:
        return inherited.task or "Review this work."
    return text_of("task", args.task, args.prompt)


def _how(args: Namespace, settings: Config, earlier_review: Earlier | None, inherited: Review) -> Subject:
    """What is not given again is as in the earlier review."""
    asked = Subject(
        preset=args.preset or inherited.preset,
        packs=list(dict.fromkeys([*inherited.packs, *map(str.lower, args.pack)])),
        author=presets.author_named(args.author, settings) if args.author else inherited.author,
        after=earlier_review.run.id if earlier_review else None,
        excluded=args.exclude or inherited.excluded,
    )
    presets.level(asked.preset, asked.packs, [], is_diff=True)  # so that a typo is refused before anything is frozen
    if args.plan:
        asked.plan, asked.plan_text = subject.recorded_plan(args.plan)
    elif earlier_review and inherited.plan:
        kept_plan = earlier_review.run.path / (inherited.plan_file or "")
        asked.plan, asked.plan_text = inherited.plan, kept_plan.read_text("utf-8")
    return asked


def _locate_work(asked: Subject, args: Namespace, repo: Path, inherited: Review, needs_diff: bool) -> None:
    is_end_unnamed = args.diff is None and not args.staged
    if args.pr or (inherited.pull and (is_end_unnamed or args.diff)):
        _locate_pull(asked, args, repo, inherited)
    elif inherited.bases and not (inherited.pull or args.diff):
        asked.base, asked.end = inherited.base or "", inherited.end if is_end_unnamed else None
    elif not is_end_unnamed:
        asked.base, asked.end = subject.resolve(repo, args.diff or "")
    elif needs_diff:
        asked.base, asked.end = subject.usual(repo)
    else:
        return
    asked.is_diff = True
    if args.staged:
        _take_staged(asked, repo)


def _take_staged(asked: Subject, repo: Path) -> None:
    if asked.end or not (repo / ".git").exists():
        raise FusionError("--staged needs a git repo, and goes with no range or pull request. Leave one out.")
    asked.end = workspace.STAGED


def _locate_pull(asked: Subject, args: Namespace, repo: Path, inherited: Review) -> None:
    asked.pull = pulls.named(repo, args.pr) if args.pr else inherited.pull
    assert asked.pull
    asked.pull.branch = args.diff or asked.pull.branch
    asked.base, asked.end = pulls.fetch(repo, asked.pull)
    asked.store = str(pulls.store_of(repo))


def start(inputs: Inputs, folder: str | None, settings: Config) -> Run:
    run = brief.start(inputs.request, folder, inputs.repo, settings, inputs.packet)
    if inputs.request.subject:
        _describe(run, settings)
    return run


def _describe(run: Run, settings: Config) -> None:
    """What will and will not be seen or run, inherited any call is spent."""
    review = records.read(run.load()).review
    if only_named := [path for path in review.not_shown if path not in review.unseen]:
        note(f"Changed, but shown to nobody: {listed(only_named, 20)}")
    if review.unseen:
        causes = listed((f"{path} ({why})" for path, why in review.unseen.items()), 20)
        note(f"Changed, but not shown whole. These stand against ship until the operator waives them: {causes}")
    if review.staged:
        note(f"Staged, but different on disk; reviewers see both versions: {listed(review.staged, 20)}")
    if review.bases:
        _describe_tests(run, settings, review)
    needs = f"at least {counted(review.reviewers, 'reviewer')}, role {review.role}"
    needs += ", proofs required" if review.needs_proof else ""
    what = counted(len(review.files), "file") + " to review"
    what += ", shown as changed since the earlier review" if review.is_since_earlier else ""
    note(f"{what}. Preset {review.preset}: {needs}.")


def _describe_tests(run: Run, settings: Config, review: Review) -> None:
    with copies.frozen(run, shared=False) as copy:
        found = suites.required(run, copy, settings, list(review.files))
    if not found:
        note("No tests were found, so no proof can run. To name a command, set `checks:` in the configuration.")
        return
    note(f"Tests: {listed(map(str, found))}")
    if why := sandbox.why_none(settings):
        note(f"No proof can run: {why}.")
