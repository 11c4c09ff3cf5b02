import importlib
from argparse import ArgumentParser, Namespace

from fusion_pipe.commands import add_run, run_of
from fusion_pipe.errors import DONE, FAILED, RUNNING, WRITE_LEAK, FusionError
from fusion_pipe.run import REPORTS, Run, receipt, report
from fusion_pipe.run.status import Status
from fusion_pipe.util import files
from fusion_pipe.util.text import listed, note, say

# By the report's key in the status, the module whose `render(view)` makes it.
_RENDERERS = {
    "aggregate": "fusion_pipe.run.report",
    "html": "fusion_pipe.html.report",
    "sarif": "fusion_pipe.review.sarif",
    "github": "fusion_pipe.review.github",
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--blind", action="store_true", help="hide who wrote what")
    formats = "md (default); or also html, or for a review sarif or github"
    parser.add_argument("--format", metavar="FORMAT", choices=["md", *list(_RENDERERS)[1:]], default="md", help=formats)
    add_run(parser)


def main(args: Namespace) -> int:
    run = run_of(args)
    status = run.load()
    if status.mode != "review" and args.format not in ("md", "html"):
        raise FusionError(f"--format {args.format} is for a review's findings. Run `review` first.")
    if not status.rounds and status.mode != "review":
        raise FusionError("this run has nothing to collect. Run `fan` first.")
    paths = write_reports(run, args.format, args.blind)
    status = run.load()
    view = report.View(run, status)
    note("\n".join(view.standing()))
    say(args.json, {"run": str(run.path), **paths, "coverage": status.coverage}, list(paths.values())[-1])
    if view.broken_seals:
        note(f"not verified: {listed(view.broken_seals)} was changed or deleted after it was sealed. Restore it.")
        return FAILED
    if receipt.is_contradicted(run):
        note("not verified: the run has changed since its decision was recorded. See how with: fusion-pipe verify")
    if status.running:
        note("The run is still going, so this is not all of it.")
        return RUNNING
    if not any(round_.answers() for round_ in status.rounds.values()):
        note("Nobody has answered. See why with: fusion-pipe status")
        return FAILED
    return WRITE_LEAK if status.write_leak else DONE


def write_reports(run: Run, form: str, blind: bool) -> dict[str, str]:
    """The aggregate, and the report of that form. Returns their paths."""
    status = run.load()
    kinds = ["aggregate"] if form == "md" else ["aggregate", form]
    try:
        if run.is_own and not status.running:
            report.mode_named(status.mode).before_collect(run)
    finally:  # an error must not leave an earlier page in place, with a decision that no longer holds
        _write(run, kinds, blind)
    return {kind: str(run.path / REPORTS[kind]) for kind in kinds}


def _write(run: Run, asked: list[str], blind: bool) -> None:
    with run.edit() as status:
        view = report.View(run, status, blind)
        kinds = dict.fromkeys([*asked, *_untrue_reports(run, status)])
        contents = {kind: importlib.import_module(_RENDERERS[kind]).render(view) for kind in kinds}
        for kind, content in contents.items():
            files.write(run.path / REPORTS[kind], content)
            setattr(status, kind, files.sha256(content))


def _untrue_reports(run: Run, status: Status) -> list[str]:
    """Those that were edited, and a page whose decision the files now contradict."""
    written = receipt.written_reports(run)
    edited = [kind for kind in _RENDERERS if kind in written and written[kind] != getattr(status, kind)]
    return [*edited, "html"] if "html" in written and receipt.is_contradicted(run) else edited
