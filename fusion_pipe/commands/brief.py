import os
from argparse import Namespace
from dataclasses import asdict
from functools import partial
from pathlib import Path

from fusion_pipe.base.errors import DONE, FusionError
from fusion_pipe.base.files import Json
from fusion_pipe.base.text import counted, listed, note, say
from fusion_pipe.commands import folder_of, named_file, repo_of, text_of
from fusion_pipe.frozen.drift import refresh_drift
from fusion_pipe.play import briefing
from fusion_pipe.play.brief import Request
from fusion_pipe.review import UNSETTLED, bar, changes, packet
from fusion_pipe.review.packet import Subject
from fusion_pipe.settings import config
from fusion_pipe.store import runs
from fusion_pipe.store.runs import Run


def main(args: Namespace) -> int:
    repo = runs.at(args.run).repo if runs.exists(args.run) else repo_of(args)
    named = dict(named_file(name, Path(args.dir), repo) for name in args.file)
    settings, earlier = config.load(repo), _earlier(args.after) if args.after else {}
    subject = _subject(args, repo, settings, earlier)
    for name in earlier.get("review", {}).get("artifacts", ()):
        named |= dict([named_file(name, repo, repo)]) if os.path.exists(repo / name) else {}
    implied = (subject or named) and args.task is None and not args.prompt
    task = (
        earlier.get("review", {}).get("task", "Review this work.")
        if implied
        else text_of("task", args.task, args.prompt)
    )
    request = Request(task, folder_of(args, repo), args.focus, named, subject=asdict(subject) if subject else None)
    build = partial(packet.build, subject=subject or Subject(), named=named) if subject or named else None
    end = changes.commit(repo, subject.end) if subject and subject.end else None
    run = briefing.start(request, args.run, repo, settings, build, end)
    if earlier:
        _carry(run, earlier, settings)
    status = run.load()
    if subject:
        review = status["review"]
        needs = (
            f"at least {counted(review['reviewers'], 'reviewer')}, role {review['role']}"
            + ", proofs required" * review["needs_proof"]
        )
        if review["not_shown"]:
            note(f"Changed, but shown to nobody: {listed(review['not_shown'])}")
        note(f"{counted(len(review['files']), 'file')} to review. Preset {review['preset']}: {needs}.")
    say(args.json, {"run": str(run.path), **{key: status.get(key) for key in ("brief", "review")}}, str(run.path))
    return DONE


def _subject(args: Namespace, repo: Path, settings: config.Config, earlier: Json) -> Subject | None:
    """What is not given again is as in the earlier review."""
    if args.diff is None and not (args.preset or args.pack or args.author or earlier):
        return None
    before = packet.facts(earlier)
    base, end = packet.base_of(before), before["end"]
    if args.diff or not before["bases"]:
        base, end = changes.resolve(repo, args.diff or "")
    packs = [*dict.fromkeys([*before["packs"], *(name.lower() for name in args.pack)])]
    preset = args.preset or (before["preset"] if earlier else None)
    bar.level(preset, packs, [], is_diff=True)  # a typo is refused before anything is frozen
    author = bar.author(args.author, settings) if args.author else before["author"]
    also = sorted({finding["file"] for finding in earlier.get("findings", [])})
    return Subject(
        args.diff is not None or bool(before["bases"]), base, end, preset, packs, author, earlier.get("id"), also
    )


def _earlier(folder: str) -> Json:
    from fusion_pipe.review import dispositions, findings

    run = runs.at(folder)
    run.require_own()
    run.require_idle()
    findings.gather(run)
    refresh_drift(run)
    status = run.load()
    status["drift"] += packet.stale(run, status)
    if not status.get("reviews") and not status.get("findings"):
        raise FusionError(f"{run.path} has no review to carry forward. Leave out --after.")
    if (run.path / dispositions.NAME).exists() and not run.is_recorded:
        dispositions.apply(status, dispositions.read(run.path / dispositions.NAME, status))
    return status


def _carry(run: Run, earlier: Json, settings: config.Config) -> None:
    from fusion_pipe.review import evidence, findings

    if "findings" not in run.load():
        findings.carry(run, earlier)
        unsettled = [name for name, check in earlier.get("checks", {}).items() if check["result"] in UNSETTLED]
        evidence.owe(run, unsettled, "it did not pass in the earlier review, and has not run again")
    if proven := [finding["id"] for finding in run.load()["findings"] if evidence.proof_indexes(finding)]:
        note(f"Running the earlier proofs again, in {run.path}.")
        evidence.collect(run, settings, [], proven)
    for line in [*run.load()["rounds"].get("check", {}).get("report", []), *findings.summary(run.load())]:
        note(line)
