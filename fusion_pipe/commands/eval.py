import json
import sys
import time
from argparse import Namespace
from collections.abc import Awaitable, Callable
from contextlib import redirect_stdout
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import anyio

from fusion_pipe.answer import fusing
from fusion_pipe.answer.panel import Panel, choose
from fusion_pipe.answer.question import Question
from fusion_pipe.base import files
from fusion_pipe.base.errors import DONE, FAILED, RUNNING, FusionError
from fusion_pipe.base.text import counted, note, say, slug
from fusion_pipe.calling import models
from fusion_pipe.calling.calls import Participant, Pool, Round, Seat
from fusion_pipe.commands import repo_of
from fusion_pipe.commands._playing import caps_of
from fusion_pipe.evals import datasets, journal, summary, systems
from fusion_pipe.evals.datasets import Item
from fusion_pipe.evals.graders import Graders
from fusion_pipe.evals.systems import Score
from fusion_pipe.play import admission
from fusion_pipe.settings import config, roster
from fusion_pipe.settings.config import Config

_PROGRESS_SECONDS = 5
Scores = dict[str, dict[str, Score]]  # by item, then by system


def main(args: Namespace) -> int:
    for flag, least in (("limit", 1), ("concurrency", 1), ("samples", 2)):
        if getattr(args, flag) is not None and getattr(args, flag) < least:
            raise FusionError(f"--{flag} must be at least {least}.")
    items = datasets.load(args.dataset, args.seed, args.limit, args.grader)
    if args.prepare:
        with open(args.prepare, "x", encoding="utf-8") as file:
            file.writelines(json.dumps(item.row) + "\n" for item in items)
        say(args.json, {"items": len(items), "file": args.prepare}, f"{counted(len(items), 'item')} in {args.prepare}")
        return DONE
    settings = config.load(repo_of(args), args.timeout)
    settings.budget |= caps_of(args)
    panel = _unaided(
        choose(settings, args.member, args.panel, judge=args.by, template=args.template, web_search=args.web_search)
    )
    dataset = Path(args.dataset).resolve()
    functions_in = (
        Path() if args.grader else (dataset if dataset.is_dir() else dataset.parent) if args.trust_graders else None
    )
    grading = Graders(settings, _examiner(args.grade_by, panel, settings), functions_in)
    with redirect_stdout(sys.stderr):  # a user's grader may print
        needed = anyio.run(_admit, items, panel, settings, grading, args.samples)
    identity = files.digest([str(dataset) if dataset.exists() else args.dataset, args.seed])[:8]
    folder = Path(args.run or files.state_dir() / "evals" / slug(f"{dataset.stem}-{panel.name or 'roster'}-{identity}"))
    if folder.exists() and any(folder.iterdir()) and not (folder / journal.NAME).exists():
        raise FusionError(f"{folder} is neither an eval nor empty. Give --run a new folder.")
    calls = journal.Journal(folder)
    saved = sum(calls.saved[item.id] for item in items)
    plan = f"{counted(len(items), 'item')}: at most {counted(needed, 'call')}"
    plan += f", less those of the {saved} saved ones that still apply" * bool(saved) + f". Saving in {folder}"
    if args.dry_run:
        say(args.json, {"items": len(items), "calls": needed, "saved": saved}, plan, "Nobody was called.")
        return DONE
    note(plan)
    with files.locked(folder, wait=False) as alone:
        if not alone:
            raise FusionError(f"another eval is running in {folder}. Wait for it, or give --run a new folder.", RUNNING)
        calls.path.touch(0o600)
        files.write(folder / ".gitignore", "*\n")
        with redirect_stdout(sys.stderr):
            scores = anyio.run(_score_all, items, panel, grading, calls, args)
        return _report(items, scores, panel, calls, args)


def _unaided(panel: Panel) -> Panel:
    """Each system is measured as itself: nobody has a stand-in, and nobody is left behind."""
    if len(panel.members) < 2:
        raise FusionError("there is nothing to fuse with one member. Name two, or the same one twice.")
    members = [replace(member, backup=None) for member in panel.members]
    return replace(panel, members=members, judge=replace(panel.judge, backup=None), quorum=None, any_judge=False)


def _examiner(name: str | None, panel: Panel, settings: Config) -> Participant | None:
    examiner = roster.participant(name, settings) if name else None
    for member in (*panel.members, panel.judge):
        if examiner and models.may_be_one(examiner, member.name, member.family, member.model):
            raise FusionError(
                f"{name} would grade its own answers, as {member.name}. Name a model from outside the panel."
            )
    return examiner


async def _admit(items: list[Item], panel: Panel, settings: Config, grading: Graders, samples: int | None) -> int:
    """Returns the most calls that it can take."""
    for item in items:
        await grading.prepare(item)
    each = [systems.calls_needed(panel, item, samples) for item in items]
    if max(each) > settings.budget["calls"]:
        raise FusionError(
            f"an item takes {max(each)} calls, over the cap of {settings.budget['calls']}. Raise --max-calls."
        )
    fusing.admit(Question(max((item.prompt for item in items), key=len)), panel, settings)
    others = [("answer", panel.judge), *([("grade", grading.examiner)] if grading.examiner else [])]
    for role, member in others:
        admission.admit([Seat(member, "")], Round(role, "", []), settings)
    return sum(each)


async def _score_all(
    items: list[Item], panel: Panel, grading: Graders, calls: journal.Journal, args: Namespace
) -> Scores:
    scores: Scores = {item.id: {} for item in items}

    async def each_item(
        label: str, score: Callable[[Item, Panel, fusing.Desk, Graders], Awaitable[dict[str, Score]]]
    ) -> None:
        waiting, done, shown, errors = iter(items), 0, time.monotonic(), list[Exception]()

        async def work() -> None:
            nonlocal done, shown
            try:
                while not errors and (item := next(waiting, None)):
                    desk = journal.Desk(grading.config, pool, calls, item, args.seed)
                    scores[item.id] |= await score(item, panel, desk, grading)
                    if (done := done + 1) == len(items) or time.monotonic() > shown + _PROGRESS_SECONDS:
                        note(f"{label}: {done} of {len(items)} items, {counted(calls.made, 'call')} made")
                        shown = time.monotonic()
            except (FusionError, OSError) as error:  # calls in flight are paid for, so they finish
                errors.append(error)

        async with anyio.create_task_group() as group:
            for _ in range(min(args.concurrency, len(items))):
                group.start_soon(work)
        if errors:
            raise errors[0]

    async with Pool() as pool:
        await each_item("eval", systems.usual)
        if args.samples:
            best = max(panel.members, key=lambda m: sum(row[f"single:{m.name}"].correct for row in scores.values()))
            await each_item(f"resampling {best.name}", partial(systems.resampled, best=best, samples=args.samples))
    return scores


def _report(items: list[Item], scores: Scores, panel: Panel, calls: journal.Journal, args: Namespace) -> int:
    folder, found = calls.path.parent, summary.summarise(items, scores, systems.fusion_name(panel))
    found |= {"dataset": args.dataset, "seed": args.seed, "calls": calls.made, "run": str(folder)}
    rows = ({"id": name, **{system: asdict(score) for system, score in row.items()}} for name, row in scores.items())
    files.write(folder / "scores.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    files.write(folder / "chart.svg", summary.chart(found))
    files.write_json(folder / "report.json", found)
    say(args.json, found, *summary.lines(found), f"Accuracy against cost: {folder / 'chart.svg'}")
    return FAILED if any(system["failed"] for system in found["systems"].values()) else DONE
