from argparse import ArgumentParser, Namespace
from pathlib import Path

from fusion_pipe.commands import DECISIONS, add_run, repo_of, run_of
from fusion_pipe.errors import DONE, FAILED, FusionError
from fusion_pipe.review import packet, records
from fusion_pipe.run import Run, receipt
from fusion_pipe.util.git import repo_root
from fusion_pipe.util.text import say


def add_arguments(parser: ArgumentParser) -> None:
    meaning = "fail unless this was decided; for ship, also unless the repo here holds the reviewed work"
    parser.add_argument("--require", metavar="DECISION", choices=DECISIONS, help=meaning)
    add_run(parser)


def main(args: Namespace) -> int:
    run = run_of(args)
    kept = receipt.read(run)
    problems = receipt.problems(run, kept) + receipt.changed_reports(run, run.load())
    if not problems and args.require == kept.decision == "ship":
        problems = _changes(run, _repo_to_compare(run, args))
    if args.require not in (None, kept.decision):
        problems.append(f"the decision is {kept.decision}, not {args.require}")
    verified = f"verified: {kept.decision}"
    if kept.signature:
        verified += ", signed" if receipt.sign(kept.sha256) else ", signature not checked"
    facts = {"run": str(run.path), "decision": kept.decision, "verified": not problems, "problems": problems}
    say(args.json, facts, *([f"not verified: {line}" for line in problems] or [verified]))
    return FAILED if problems else DONE


def _repo_to_compare(run: Run, args: Namespace) -> Path:
    """The repo that the user is in or names. Outside any, the run's own, or the one that it lies in."""
    here, around = repo_of(args), repo_root(run.path.parent.parent)
    if args.dir != "." or (here / ".git").exists():
        return here
    if run.is_own:
        return run.repo
    return around if (around / ".git").exists() else here


def _changes(run: Run, repo: Path) -> list[str]:
    try:
        changed = packet.changed_since(run, records.read(run.load()).review, repo)
    except FusionError as error:
        return [str(error)]
    return [f"{path} has changed since it was reviewed" for path in changed]
