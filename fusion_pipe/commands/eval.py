import json
import sys
from argparse import ArgumentParser, Namespace
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path

import anyio

from fusion_pipe import config
from fusion_pipe.answer.panel import Choices, Panel, choose
from fusion_pipe.commands import _calling, add_repo, repo_of
from fusion_pipe.errors import DONE, FAILED, RUNNING, FusionError
from fusion_pipe.evals import datasets, harness, journal, summary, systems
from fusion_pipe.evals.datasets import Item
from fusion_pipe.evals.graders import Graders
from fusion_pipe.util import files
from fusion_pipe.util.text import counted, note, say, slug


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("dataset", metavar="DATASET", help="a file or folder; or gsm8k, humaneval, mmlu or gpqa from its hub")
    add("--limit", metavar="N", type=int, help="a seeded sample of the items")
    add("--seed", metavar="N", type=int, default=0, help="for the sample and every shuffle (default: 0)")
    add("--samples", metavar="N", type=int, help="also fuse N samples of the best member")
    add("--grader", metavar="NAME", help="for every item: a built-in one, or FILE.py:FUNCTION")
    add("--grade-by", metavar="PARTICIPANT", help="for the `model` grader; from outside the panel")
    add("--trust-graders", action="store_true", help="run the Python functions that the items name")
    add("--concurrency", metavar="N", type=int, default=4, help="items at once (default: 4)")
    add("--run", metavar="DIR", help="where it is saved and resumed (default: one for each dataset and panel)")
    add("--prepare", metavar="FILE", help="only write the items as JSONL")
    _calling.add_caps(parser, "each item's")
    _calling.add_panel(parser)
    add_repo(parser)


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
    settings.budget = config.overlaid(settings.budget, _calling.caps_of(args))
    choices = Choices(args.by, args.template, web_search=args.web_search)
    panel = harness.unaided(choose(settings, args.member, args.panel, choices))
    grading = Graders(settings, harness.outsider(args.grade_by, panel, settings), _functions_folder(args))
    with redirect_stdout(sys.stderr):  # a user's grader may print
        needed = anyio.run(harness.admit, items, panel, settings, grading, args.samples)
    calls = journal.Journal(folder := _folder(args, panel))
    saved = sum(calls.saved[item.id] for item in items)
    plan = f"{counted(len(items), 'item')}: at most {counted(needed, 'call')}"
    plan += f", less those of the {saved} saved ones that still apply" if saved else ""
    plan += f". Saving in {folder}"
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
            scores = anyio.run(
                harness.Harness(items, panel, grading, calls, args.seed, args.concurrency).run, args.samples
            )
        return _report(items, scores, panel, calls, args)


def _functions_folder(args: Namespace) -> Path | None:
    """The user's own function is found from here; a dataset's from its folder, and only if it is trusted."""
    if args.grader:
        return Path()
    dataset = Path(args.dataset)
    return (dataset if dataset.is_dir() else dataset.parent) if args.trust_graders else None


def _folder(args: Namespace, panel: Panel) -> Path:
    dataset = Path(args.dataset).resolve()
    identity = files.digest([str(dataset) if dataset.exists() else args.dataset, args.seed])[:8]
    folder = Path(args.run or files.state_dir() / "evals" / slug(f"{dataset.stem}-{panel.name or 'roster'}-{identity}"))
    if folder.exists() and any(folder.iterdir()) and not (folder / journal.NAME).exists():
        raise FusionError(f"{folder} is neither an eval nor empty. Give --run a new folder.")
    return folder


def _report(items: list[Item], scores: harness.Scores, panel: Panel, calls: journal.Journal, args: Namespace) -> int:
    folder, found = calls.path.parent, summary.summarise(items, scores, systems.fusion_name(panel))
    found |= {"dataset": args.dataset, "seed": args.seed, "calls": calls.made, "run": str(folder)}
    rows = ({"id": name, **{system: asdict(score) for system, score in row.items()}} for name, row in scores.items())
    files.write(folder / "scores.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    files.write(folder / "chart.svg", summary.chart(found))
    files.write_json(folder / "report.json", found)
    say(args.json, found, *summary.lines(found), f"Accuracy against cost: {folder / 'chart.svg'}")
    return FAILED if any(system["failed"] for system in found["systems"].values()) else DONE
