from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

from fusion_pipe import brief, config
from fusion_pipe.brief import Request
from fusion_pipe.commands import add_run, folder_of, named_file, repo_of, text_of
from fusion_pipe.config import Config
from fusion_pipe.errors import DONE, FusionError
from fusion_pipe.review import changes, dispositions, findings, packet, presets, records, suites
from fusion_pipe.review.packet import Subject
from fusion_pipe.review.records import Records, Review
from fusion_pipe.run import Run, is_run, run_at
from fusion_pipe.sandbox import tests as sandbox
from fusion_pipe.util.text import counted, listed, note, say
from fusion_pipe.workspace import copies


def add_arguments(parser: ArgumentParser) -> None:
    add_subject(parser)
    add_run(parser)


def add_subject(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("task", nargs="?", metavar="TASK", help="what is wanted, in the user's words")
    add("--prompt", metavar="FILE", help="read the task from a file, or - for stdin")
    add("--file", metavar="PATH", action="append", default=[], help="include this file whole; repeatable")
    add("--focus", metavar="TEXT", help="what to look at most closely")
    add("--diff", metavar="BASE", nargs="?", const="", help="review the uncommitted work, all since BASE, or A..B")
    add("--author", metavar="PARTICIPANT", help="who wrote the work, or `human`; that model does not review it")
    add("--preset", metavar="NAME", help="how hard to review: fast, budget, balanced, high, adaptive")
    add("--pack", metavar="NAME", action="append", default=[], help="expertise, such as security; repeatable")
    add("--after", metavar="RUN", help="tell reviewers what that review found, and what changed")


def main(args: Namespace) -> int:
    repo = run_at(args.run).repo if is_run(args.run) else repo_of(args)
    run = start(args, repo, config.load(repo))
    status = run.load()
    say(args.json, {"run": str(run.path), "brief": status.brief, "review": status.review}, str(run.path))
    return DONE


def start(args: Namespace, repo: Path, settings: Config) -> Run:
    earlier_run = run_at(args.after) if args.after else None
    earlier = _earlier(earlier_run, settings) if earlier_run else Records(Review(), {}, [], {})
    subject = _subject(args, repo, settings, earlier_run, earlier)
    named = dict(named_file(name, Path(args.dir), repo) for name in args.file)
    named |= dict(named_file(name, repo, repo) for name in earlier.review.artifacts if (repo / name).exists())
    task = _task(args, earlier.review, is_implied=bool(subject or named))
    request = Request(task, folder_of(args, repo), args.focus, named, subject=subject)
    build = partial(packet.build, subject, task, named, settings) if subject or named else None
    run = brief.start(request, args.run, repo, settings, build, subject.end if subject else None)
    if earlier_run and run.load().findings is None:
        findings.carry(run, earlier, has_changed=bool(packet.changed_since(earlier_run, earlier.review, repo)))
    if subject:
        _describe(run, settings)
    return run


def _task(args: Namespace, earlier: Review, is_implied: bool) -> str:
    if is_implied and args.task is None and not args.prompt:
        return earlier.task or "Review this work."
    return text_of("task", args.task, args.prompt)


def _subject(
    args: Namespace, repo: Path, settings: Config, earlier_run: Run | None, earlier: Records
) -> Subject | None:
    """What is not given again is as in the earlier review."""
    if args.diff is None and not any((args.preset, args.pack, args.author, earlier_run)):
        return None
    before = earlier.review
    base, end = (before.base, before.end) if before.bases and not args.diff else changes.resolve(repo, args.diff or "")
    packs = list(dict.fromkeys([*before.packs, *map(str.lower, args.pack)]))
    preset = args.preset or (before.preset if earlier_run else None)
    presets.level(preset, packs, [], is_diff=True)  # so that a typo is refused before anything is frozen
    return Subject(
        is_diff=args.diff is not None or bool(before.bases),
        base=base,
        end=end,
        preset=preset,
        packs=packs,
        author=presets.author_named(args.author, settings) if args.author else before.author,
        after=earlier_run.id if earlier_run else None,
        also=sorted({finding.file for finding in earlier.findings}),
    )


def _earlier(run: Run, settings: Config) -> Records:
    run.require_own()
    run.require_idle()
    findings.gather(run)
    kept = records.read(run.load())
    if not kept.reviews and not kept.findings:
        raise FusionError(f"{run.path} has no review to carry forward. Leave out --after.")
    if (run.path / dispositions.NAME).exists() and not run.is_recorded:
        dispositions.apply(run, kept, run.path / dispositions.NAME, settings.checks)
    return kept


def _describe(run: Run, settings: Config) -> None:
    """What will and will not be seen or run, before any call is spent."""
    status = run.load()
    review = records.read(status).review
    if review.not_shown:
        note(f"Changed, but shown to nobody: {listed(review.not_shown, 20)}")
    if review.unseen:
        causes = listed((f"{path} ({why})" for path, why in review.unseen.items()), 20)
        note(f"These stand against ship until the operator waives them: {causes}")
    if review.staged:
        note(f"Staged, but different on disk; reviewers see both versions: {listed(review.staged, 20)}")
    if review.bases:
        with copies.frozen(run, shared=False) as copy:
            found = suites.required(run, copy, settings, list(review.files))
        note(
            f"Tests: {listed(map(str, found))}" if found else "No tests were found, so no proof can run. See `checks:`."
        )
        if found and (why := sandbox.why_none(settings)):
            note(f"No proof can run: {why}.")
    needs = f"at least {counted(review.reviewers, 'reviewer')}, role {review.role}"
    needs += ", proofs required" if review.needs_proof else ""
    note(f"{counted(len(review.files), 'file')} to review. Preset {review.preset}: {needs}.")
